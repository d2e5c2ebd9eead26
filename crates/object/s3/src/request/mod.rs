//! What a request asks for: its target, its operation, and its headers.

mod headers;
mod host;
mod route;
mod target;

pub use headers::{Headers, check_headers, lift_headers};
pub use host::Hosting;
pub use route::{Facet, Operation, Setting, is_selector, route};
pub use target::{PATH_ESCAPED, QUERY_ESCAPED, Query, Target, decode_path};

/// Decimal digits and nothing else. One that is too large saturates.
pub fn number(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX))
}
