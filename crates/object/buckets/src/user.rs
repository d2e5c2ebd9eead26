//! Users and their access keys.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use prost::Message;
use shoal_client::{Check, KeyRange, Transaction};
use shoal_io::Host;

use crate::catalog::{self, is};
use crate::format::{Reference, decode, encode};
use crate::limits::{ATTEMPTS_MAX, CONFIGURATION_BYTES_MAX, NAME_BYTES_MAX, USER_KEYS_MAX};
use crate::{Buckets, Error, Quota};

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
    /// Its keys are refused, and its buckets are closed to everybody.
    #[prost(bool, tag = "5")]
    pub is_suspended: bool,
    /// For all its buckets together.
    #[prost(message, required, tag = "6")]
    pub quota: Quota,
    #[prost(uint32, optional, tag = "7")]
    pub buckets_max: Option<u32>,
    /// What only one protocol reads, under names that start with the protocol's.
    #[prost(btree_map = "string, bytes", tag = "8")]
    pub documents: BTreeMap<String, Bytes>,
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

    fn check(&self) -> Result<(), Error> {
        check_name("the user's id", &self.id)?;
        check_name("the display name", &self.display_name)?;
        if !self.email.is_empty() {
            check_name("the email address", &self.email)?;
        }
        if self.keys.len() > USER_KEYS_MAX || self.encoded_len() > CONFIGURATION_BYTES_MAX {
            return Err(Error::Invalid(format!(
                "a user has at most {USER_KEYS_MAX} keys, and {CONFIGURATION_BYTES_MAX} bytes of settings"
            )));
        }
        for (place, key) in self.keys.iter().enumerate() {
            key.check()?;
            if self.keys[..place].iter().any(|other| other.id == key.id) {
                return Err(Error::Invalid("the user has this access key already".into()));
            }
        }
        Ok(())
    }

    /// The pairs of the catalog that lead to it.
    fn references(&self) -> Vec<Bytes> {
        let email = (!self.email.is_empty()).then(|| catalog::email(&self.email, &self.id));
        self.keys.iter().map(|key| catalog::access_key(&key.id)).chain(email).collect()
    }
}

impl AccessKey {
    /// 100 and 200 random bits, in characters that no shell or URL treats specially.
    pub fn generate(host: &Host) -> Self {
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

impl Buckets {
    pub async fn create_user(&self, new: NewUser) -> Result<User, Error> {
        let NewUser { id, display_name, email, key } = new;
        let display_name = if display_name.is_empty() { id.clone() } else { display_name };
        let key = key.unwrap_or_else(|| AccessKey::generate(&self.0.host));
        let user = User { id, display_name, email, keys: vec![key], ..User::default() };
        if self.replace_user(None, &user).await? { Ok(user) } else { Err(Error::UserExists) }
    }

    /// Changes anything but the id. Other gateways see it within a few seconds.
    pub async fn change_user<E: From<Error>>(
        &self,
        id: &str,
        mut change: impl FnMut(&mut User) -> Result<(), E>,
    ) -> Result<User, E> {
        for _ in 0..ATTEMPTS_MAX {
            let stored = self.0.catalog.get(catalog::user(id)).await?.ok_or(Error::NoSuchUser)?;
            let mut user: User = decode(&stored)?;
            change(&mut user)?;
            user.id = id.into();
            if self.replace_user(Some(stored), &user).await? {
                return Ok(user);
            }
        }
        Err(Error::contended().into())
    }

    /// False if the record is no longer `stored`.
    async fn replace_user(&self, stored: Option<Bytes>, user: &User) -> Result<bool, Error> {
        user.check()?;
        let old = stored.as_ref().map(decode::<User>).transpose()?.unwrap_or_default().references();
        let (row, new) = (catalog::user(&user.id), user.references());
        let mut change =
            Transaction::new().check(is(row.clone(), stored)).set_pair(row, encode(user));
        for key in new.iter().filter(|key| !old.contains(key)) {
            let reference = encode(&Reference { name: user.id.clone() });
            change = change.check(is(key.clone(), None)).set_pair(key.clone(), reference);
        }
        let gone = old.into_iter().filter(|key| !new.contains(key));
        // Also on a full cluster, where the user who filled it may have to be stopped.
        let failed =
            self.0.catalog.change(gone.fold(change, Transaction::remove_pair).freeing()).await?;
        self.forget_users();
        if failed > Some(0) { Err(Error::AccessKeyInUse) } else { Ok(failed.is_none()) }
    }

    fn forget_users(&self) {
        self.0.users_by_key.clear();
        self.0.users_by_id.clear();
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
            let keys = user.references().into_iter();
            match self.0.catalog.change(keys.fold(remove, Transaction::remove_pair)).await? {
                Some(0) => {}
                Some(_) => return Err(Error::UserOwnsBuckets),
                None => {
                    self.forget_users();
                    return Ok(());
                }
            }
        }
        Err(Error::contended())
    }

    /// The ids of up to two users that have this address, in any case.
    pub async fn users_with_email(&self, address: &str) -> Result<Vec<String>, Error> {
        if address.len() > NAME_BYTES_MAX {
            return Ok(Vec::new());
        }
        let pairs = self.0.catalog.list(KeyRange::prefix(&catalog::email(address, "")), 2).await?;
        pairs.iter().map(|(_, stored)| Ok(decode::<Reference>(stored)?.name)).collect()
    }

    /// The answer may be a few seconds old.
    pub async fn recent_user(&self, id: &str) -> Result<Option<Rc<User>>, Error> {
        self.0.users_by_id.get(&self.0.host, id, async || self.find_user(id).await).await
    }

    /// The answer may be a few seconds old. The user may be suspended.
    pub async fn user_by_access_key(&self, access_key: &str) -> Result<Option<Rc<User>>, Error> {
        let look_up = async || {
            let Some(stored) = self.0.catalog.get(catalog::access_key(access_key)).await? else {
                return Ok(None);
            };
            let user = self.find_user(&decode::<Reference>(&stored)?.name).await?;
            Ok(user.filter(|user| user.secret(access_key).is_some()))
        };
        self.0.users_by_key.get(&self.0.host, access_key, look_up).await
    }

    async fn find_user(&self, id: &str) -> Result<Option<Rc<User>>, Error> {
        self.0.catalog.get(catalog::user(id)).await?.map(|it| decode(&it).map(Rc::new)).transpose()
    }
}
