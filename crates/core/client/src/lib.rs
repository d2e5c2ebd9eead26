//! The async client library.

mod backend;
mod client;
mod error;
pub mod model;
mod namespace;

pub use client::Client;
pub use error::Error;
pub use namespace::{Listing, Namespace};
pub use shoal_ops::{Answer, Change, Check, Edit, KeyRange, Page, Query, Refusal, Stat};
pub use shoal_ops::{Transaction, Version, limits};
pub use shoal_placement::PoolId;
