//! Users and their access keys.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use shoal_client::{Check, KeyRange, Transaction};
use shoal_io::{Host, Instant};

use crate::catalog::{self, is};
use crate::format::{Reference, decode, encode};
use crate::limits::{ATTEMPTS_MAX, NAME_BYTES_MAX};
use crate::{Buckets, Error};

const KNOWN_KEY_LIFETIME: Duration = Duration::from_secs(3);
const UNKNOWN_KEY_LIFETIME: Duration = Duration::from_secs(1);
const CACHED_KEYS_MAX: usize = 20_000;

/// This is also the stored record.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct User {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub display_name: String,
    #[prost(string, tag = "3")]
    pub email: String,
    #[prost(message, repeated, tag = "4")]
    pub keys: Vec<AccessKey>,
}

/// Its `Debug` form leaves the secret out.
#[derive(Clone, PartialEq, Eq, prost::Message)]
#[prost(skip_debug)]
pub struct AccessKey {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub secret: String,
}

#[derive(Clone, Debug, Default)]
pub struct NewUser {
    pub id: String,
    /// The id, if empty.
    pub display_name: String,
    pub email: String,
    /// Generated, if `None`.
    pub key: Option<AccessKey>,
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessKey").field("id", &self.id).finish_non_exhaustive()
    }
}

impl User {
    pub fn secret(&self, access_key: &str) -> Option<&str> {
        self.keys.iter().find(|key| key.id == access_key).map(|key| key.secret.as_str())
    }
}

impl AccessKey {
    /// 100 and 200 random bits, in characters that no shell or URL treats specially.
    fn generate(host: &Host) -> Self {
        let text = |length, alphabet: &[u8; 32]| {
            let mut bytes = vec![0; length];
            host.fill_random(&mut bytes);
            bytes.into_iter().map(|byte| char::from(alphabet[usize::from(byte % 32)])).collect()
        };
        Self {
            id: text(20, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"),
            secret: text(40, b"abcdefghijklmnopqrstuvwxyz234567"),
        }
    }

    fn check(&self) -> Result<(), Error> {
        check_name("the access key", &self.id)?;
        check_name("the secret key", &self.secret)?;
        // These delimit it in a signed request.
        if self.id.bytes().any(|byte| !byte.is_ascii_graphic() || b"/,:".contains(&byte)) {
            let why = "the access key must be ASCII, without spaces, slashes, commas or colons";
            return Err(Error::Invalid(why.into()));
        }
        Ok(())
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "{what} must have 1 to {NAME_BYTES_MAX} bytes, and no control characters"
        )));
    }
    Ok(())
}

/// Recent look-ups and when they expire. Unknown keys are apart, so a flood of them evicts no user.
#[derive(Default)]
pub(crate) struct KeyCache {
    known: BTreeMap<String, (Instant, Option<Rc<User>>)>,
    unknown: BTreeMap<String, (Instant, Option<Rc<User>>)>,
}

impl KeyCache {
    fn get(&self, key: &str, now: Instant) -> Option<Option<Rc<User>>> {
        let mut entries = [&self.known, &self.unknown].into_iter().filter_map(|map| map.get(key));
        entries.find(|(expiry, _)| now < *expiry).map(|(_, user)| user.clone())
    }

    fn insert(&mut self, key: &str, asked: Instant, user: Option<Rc<User>>) {
        let (map, lifetime) = match user {
            Some(_) => (&mut self.known, KNOWN_KEY_LIFETIME),
            None => (&mut self.unknown, UNKNOWN_KEY_LIFETIME),
        };
        if map.len() >= CACHED_KEYS_MAX {
            map.clear();
        }
        map.insert(key.into(), (asked + lifetime, user));
    }
}

impl Buckets {
    pub async fn create_user(&self, new: NewUser) -> Result<User, Error> {
        let NewUser { id, display_name, email, key } = new;
        let display_name = if display_name.is_empty() { id.clone() } else { display_name };
        let key = key.unwrap_or_else(|| AccessKey::generate(&self.0.host));
        check_name("the user's id", &id)?;
        check_name("the display name", &display_name)?;
        if !email.is_empty() {
            check_name("the email address", &email)?;
        }
        key.check()?;
        let (user_row, key_row) = (catalog::user(&id), catalog::access_key(&key.id));
        let user = User { id, display_name, email, keys: vec![key] };
        let create = Transaction::new()
            .check(is(user_row.clone(), None))
            .check(is(key_row.clone(), None))
            .set_pair(user_row, encode(&user))
            .set_pair(key_row, encode(&Reference { name: user.id.clone() }));
        match self.0.catalog.change(create).await? {
            Some(0) => Err(Error::UserExists),
            Some(_) => Err(Error::AccessKeyInUse),
            None => {
                self.0.keys.borrow_mut().unknown.clear();
                Ok(user)
            }
        }
    }

    pub async fn user(&self, id: &str) -> Result<User, Error> {
        decode(&self.0.catalog.get(catalog::user(id)).await?.ok_or(Error::NoSuchUser)?)
    }

    /// All users, in the order of their ids.
    pub async fn users(&self) -> Result<Vec<User>, Error> {
        let pairs = self.0.catalog.list(KeyRange::prefix(catalog::USERS), usize::MAX).await?;
        pairs.iter().map(|(_, stored)| decode(stored)).collect()
    }

    /// Other gateways may go on accepting the user's keys for a few seconds.
    pub async fn remove_user(&self, id: &str) -> Result<(), Error> {
        for _ in 0..ATTEMPTS_MAX {
            let stored = self.0.catalog.get(catalog::user(id)).await?.ok_or(Error::NoSuchUser)?;
            let user: User = decode(&stored)?;
            let remove = Transaction::new()
                .check(is(catalog::user(id), stored))
                .check(Check::NoPairs(KeyRange::prefix(&catalog::owned(id, ""))))
                .remove_pair(catalog::user(id));
            let keys = user.keys.iter().map(|key| catalog::access_key(&key.id));
            match self.0.catalog.change(keys.fold(remove, Transaction::remove_pair)).await? {
                Some(0) => {}
                Some(_) => return Err(Error::UserOwnsBuckets),
                None => {
                    self.0.keys.borrow_mut().known.clear();
                    return Ok(());
                }
            }
        }
        Err(Error::contended())
    }

    /// The answer may be a few seconds old.
    pub async fn user_by_access_key(&self, access_key: &str) -> Result<Option<Rc<User>>, Error> {
        let asked = self.0.host.now();
        if access_key.len() > NAME_BYTES_MAX {
            return Ok(None);
        }
        if let Some(cached) = self.0.keys.borrow().get(access_key, asked) {
            return Ok(cached);
        }
        let mut user = None;
        if let Some(stored) = self.0.catalog.get(catalog::access_key(access_key)).await? {
            user = match self.user(&decode::<Reference>(&stored)?.name).await {
                Err(Error::NoSuchUser) => None,
                found => Some(Rc::new(found?)).filter(|user| user.secret(access_key).is_some()),
            };
        }
        self.0.keys.borrow_mut().insert(access_key, asked, user.clone());
        Ok(user)
    }
}
