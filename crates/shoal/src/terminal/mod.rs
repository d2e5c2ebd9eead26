//! Talking to people and scripts: output, questions, progress, tables and quantities.

mod consent;
mod output;
pub mod progress;
mod quantity;
mod table;

pub use consent::Consent;
pub use output::{Closed, Text, announce, print, printable, remark, shell_word};
pub use quantity::{counted, parse_duration, parse_size, percent, size, span};
pub use table::{Table, labelled};
