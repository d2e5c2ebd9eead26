//! The names of an account, a container in it, and an object in that.

use shoal_buckets::limits::{KEY_BYTES_MAX, NAME_BYTES_MAX};

use crate::error::{Error, Result};
use crate::request::{decode, encode_path};

pub const ACCOUNT_PREFIX: &str = "AUTH_";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// The user's id.
    pub account: String,
    /// Empty for the account itself.
    pub container: String,
    /// Empty for the container itself.
    pub key: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Account,
    Container,
    Object,
}

impl Address {
    /// From `/v1/AUTH_account/container/object`, percent-encoded.
    pub fn parse(path: &str) -> Result<Self> {
        let rest = path.strip_prefix("/v1/").unwrap_or_default();
        let (account, rest) = rest.split_once('/').unwrap_or((rest, ""));
        Self::within(&parse_account(account)?, &decode(rest)?)
    }

    /// From `container/object`, already decoded.
    pub fn within(account: &str, path: &str) -> Result<Self> {
        let (container, key) = path.split_once('/').unwrap_or((path, ""));
        if container.is_empty() && !key.is_empty() {
            return Err(Error::precondition("the container's name is empty"));
        }
        if container.len() > NAME_BYTES_MAX || key.len() > KEY_BYTES_MAX {
            return Err(Error::bad(format!(
                "a container's name has at most {NAME_BYTES_MAX} bytes, and an object's {KEY_BYTES_MAX}"
            )));
        }
        Ok(Self { account: account.into(), container: container.into(), key: key.into() })
    }

    /// From `container/object` or `/container/object`, already decoded.
    pub fn of_object(account: &str, path: &str) -> Result<Self> {
        let address = Self::within(account, path.strip_prefix('/').unwrap_or(path))?;
        if address.level() != Level::Object {
            return Err(Error::precondition(format!("{path:?} must be CONTAINER/OBJECT")));
        }
        Ok(address)
    }

    pub fn level(&self) -> Level {
        match (self.container.is_empty(), self.key.is_empty()) {
            (true, _) => Level::Account,
            (false, true) => Level::Container,
            (false, false) => Level::Object,
        }
    }

    /// `container/object`, percent-encoded.
    pub fn encoded(&self) -> String {
        let slash = if self.key.is_empty() { "" } else { "/" };
        encode_path(&format!("{}{slash}{}", self.container, self.key))
    }
}

/// The user's id in `AUTH_id`, percent-encoded.
pub fn parse_account(name: &str) -> Result<String> {
    match decode(name)?.strip_prefix(ACCOUNT_PREFIX) {
        Some(id) if (1..=NAME_BYTES_MAX).contains(&id.len()) => Ok(id.into()),
        _ => Err(Error::precondition(format!(
            "an account's name is {ACCOUNT_PREFIX} and a user's id"
        ))),
    }
}
