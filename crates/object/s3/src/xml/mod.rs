//! The XML of requests and answers.

mod read;
mod write;

pub use read::{Element, malformed};
pub use write::{DECLARATION, Document, escaped};
