//! Version 1 authentication.
//!
//! A token is a signature, its expiry and the id of an access key. That key's secret signs it, so every
//! gateway can check it, and it dies with the key.

use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::StatusCode;
use http::request::Parts;
use ring::{digest, hmac};
use shoal_buckets::limits::NAME_BYTES_MAX;
use shoal_buckets::{AccessKey, User};
use shoal_http::{Peer, Response, time};
use subtle::ConstantTimeEq;

use crate::Gateway;
use crate::address::ACCOUNT_PREFIX;
use crate::error::{Error, Result};
use crate::limits::TOKEN_LIFETIME;
use crate::request::{Headers, encode_name};
use crate::response::{self, set};

pub const USER_HEADERS: [&str; 2] = ["x-auth-user", "x-storage-user"];
const KEY_HEADERS: [&str; 2] = ["x-auth-key", "x-storage-pass"];
const TOKEN_HEADERS: [&str; 2] = ["x-auth-token", "x-storage-token"];
const TOKEN_PREFIX: &str = "AUTH_tk";

fn either<'a>(head: &'a Parts, [one, other]: [&str; 2]) -> Result<Option<&'a str>> {
    Ok(head.headers.filled(one)?.or(head.headers.filled(other)?))
}

fn sign(user: &User, key: &AccessKey, expiry: i64) -> hmac::Tag {
    let text = format!("Swift token\n{}\n{}\n{expiry}", user.id, key.id);
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.secret.as_bytes()), text.as_bytes())
}

/// Digests are compared, so that the time does not even tell the length.
fn is_same(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|text| digest::digest(&digest::SHA256, text.as_bytes()));
    one.as_ref().ct_eq(other.as_ref()).into()
}

pub fn check_active(user: &User) -> Result<()> {
    if user.is_suspended { Err(Error::forbidden("the account is suspended")) } else { Ok(()) }
}

impl Gateway {
    pub(crate) async fn sign_in(&self, head: &Parts, peer: Peer) -> Result<Response> {
        let name = either(head, USER_HEADERS)?.unwrap_or_default();
        let (user, key) = self.holder(name, either(head, KEY_HEADERS)?.unwrap_or_default()).await?;
        check_active(&user)?;
        let host = head.headers.filled("host")?.ok_or_else(|| Error::bad("Host is missing"))?;
        // A proxy may have ended TLS. A client that lies about it misleads only itself.
        let is_proxied = head.headers.text("x-forwarded-proto")? == Some("https");
        let scheme = if is_proxied { "https" } else { peer.scheme() };

        let expiry = time::seconds(self.host.wall() + TOKEN_LIFETIME);
        let signature = sign(&user, &key, expiry);
        let token = [signature.as_ref(), &expiry.to_be_bytes(), key.id.as_bytes()].concat();
        let token = format!("{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(token));
        let mut response = response::empty(StatusCode::OK);
        for name in TOKEN_HEADERS {
            set(&mut response, name, &token);
        }
        set(&mut response, "x-auth-token-expires", TOKEN_LIFETIME.as_secs().to_string());
        let url = format!("{scheme}://{host}/v1/{ACCOUNT_PREFIX}{}", encode_name(&user.id));
        set(&mut response, "x-storage-url", url);
        set(&mut response, "cache-control", "no-store");
        Ok(response)
    }

    /// Many clients insist on `account:user`. An id may have a colon of its own.
    async fn holder(&self, name: &str, secret: &str) -> Result<(User, AccessKey)> {
        let ids = [Some(name), name.rsplit_once(':').map(|(id, _)| id)].into_iter().flatten();
        for id in ids.filter(|id| id.len() <= NAME_BYTES_MAX) {
            let user = match self.buckets.user(id).await {
                Err(shoal_buckets::Error::NoSuchUser) => continue,
                user => user?,
            };
            if let Some(key) = user.keys.iter().find(|key| is_same(&key.secret, secret)).cloned() {
                return Ok((user, key));
            }
        }
        Err(Error::unauthorized("the user or the key is wrong"))
    }

    /// `None` if the request has no token.
    pub(crate) async fn bearer(&self, head: &Parts) -> Result<Option<Rc<User>>> {
        let Some(token) = either(head, TOKEN_HEADERS)? else { return Ok(None) };
        let invalid = || Error::unauthorized("the token is not valid, or has expired");
        let bytes = token.strip_prefix(TOKEN_PREFIX).and_then(|it| URL_SAFE_NO_PAD.decode(it).ok());
        let bytes = bytes.ok_or_else(invalid)?;
        let (signature, rest) = bytes.split_first_chunk::<32>().ok_or_else(invalid)?;
        let (expiry, key_id) = rest.split_first_chunk().ok_or_else(invalid)?;
        let (expiry, key_id) = (i64::from_be_bytes(*expiry), str::from_utf8(key_id));
        let key_id =
            key_id.ok().filter(|_| time::seconds(self.host.wall()) < expiry).ok_or_else(invalid)?;
        let user = self.buckets.user_by_access_key(key_id).await?.ok_or_else(invalid)?;
        let key = user.keys.iter().find(|key| key.id == key_id).ok_or_else(invalid)?;
        if !bool::from(sign(&user, key, expiry).as_ref().ct_eq(signature)) {
            return Err(invalid());
        }
        check_active(&user)?;
        Ok(Some(user))
    }
}
