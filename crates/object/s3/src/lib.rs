//! The S3 gateway: AWS's protocol, on top of [`shoal_buckets`].
//!
//! A request passes through `auth` (who signed it), `request` (which operation it is, and whether all
//! that it asks for is built), and `operations` or `settings`, which ask `access` before they act.
//! `payload` decodes and checks its body. `docs/s3.md` has what a user sees.

mod access;
mod acl;
mod auth;
mod bucket_name;
mod call;
mod checksum;
mod conditions;
mod cors;
mod encryption;
mod error;
mod form;
mod gateway;
mod limits;
mod lock;
mod metadata;
mod operations;
mod payload;
mod range;
mod request;
mod response;
mod settings;
mod tags;
mod time;
mod website;
mod xml;

pub use bucket_name::{BUCKET_NAME_RULE, is_bucket_name};
pub use gateway::Gateway;
pub use limits::Limits;

/// AWS's first region, which its protocol treats specially.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Debug)]
pub struct Options {
    /// What the gateway calls its region. Requests may be signed for any.
    pub region: String,
    /// A host name directly under one of these names a bucket.
    pub domains: Vec<String>,
    /// Under one of these, it names a bucket's website.
    pub website_domains: Vec<String>,
    pub limits: Limits,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            region: DEFAULT_REGION.into(),
            domains: vec!["localhost".into()],
            website_domains: vec!["web.localhost".into()],
            limits: Limits::default(),
        }
    }
}
