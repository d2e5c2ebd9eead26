//! Asking a bucket's rules whether a request may go on, and telling them what conditions need to know.

use std::rc::Rc;
use std::time::SystemTime;

use http::HeaderMap;
use shoal_access::{Action, Request, Verdict};
use shoal_buckets::{
    Error as Refusal, Governance, Metadata, Need, Object, Profile, VersionId, Warden,
};
use shoal_http::Peer;

use crate::call::{Call, Visit};
use crate::error::{Code, DELETE_MARKER, Error, Result, VERSION_ID};
use crate::request::{Headers, decode_path};
use crate::response::ascii;
use crate::{conditions, lock, time};

/// What an action is about.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub key: &'a str,
    pub version: Option<VersionId>,
    /// As it is stored.
    pub existing: Option<&'a Metadata>,
    /// As the request would have it.
    pub proposed: Option<&'a Metadata>,
    /// Values of condition keys that stand before the request's own. `None` says that there is none.
    pub facts: &'a [(&'a str, Option<&'a str>)],
}

/// Who asks and how, apart from what for. It outlives the request, for a reader of segments.
struct Caller {
    peer: Peer,
    now: SystemTime,
    /// The version and the place of the signature, and its time.
    signature: Option<(&'static str, &'static str, Option<i64>)>,
}

impl Caller {
    fn of(call: &Call<'_>) -> Self {
        let signature =
            call.signer.map(|signer| (signer.version, signer.place, signer.signed_at_s));
        Self { peer: call.peer, now: call.gateway.host.wall(), signature }
    }

    fn fact(&self, key: &str, headers: &HeaderMap) -> Option<String> {
        let header =
            |name: &str| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
        match key {
            "aws:sourceip" => Some(self.peer.address.to_string()),
            "aws:securetransport" => Some(self.peer.is_secure.to_string()),
            "aws:currenttime" => Some(time::iso(self.now).to_string()),
            "aws:epochtime" => Some(time::seconds(self.now).to_string()),
            "aws:referer" => header("referer"),
            "aws:useragent" => header("user-agent"),
            "s3:signatureversion" => Some(self.signature?.0.into()),
            "s3:authtype" => Some(self.signature?.1.into()),
            "s3:signatureage" => {
                Some(((time::seconds(self.now) - self.signature?.2?) * 1000).to_string())
            }
            "s3:if-match" => header("if-match"),
            // Policies ask for it to keep objects from being replaced, which no ETag does.
            "s3:if-none-match" => header("if-none-match").filter(|it| conditions::bare(it) == "*"),
            // In one spelling, or another would get past a denial.
            "s3:x-amz-copy-source" => {
                let sent = header("x-amz-copy-source")?;
                let path = decode_path(&sent).ok()?;
                Some(path.strip_prefix('/').unwrap_or(&path).into())
            }
            "s3:x-amz-server-side-encryption-customer-key" => None,
            _ => header(key.strip_prefix("s3:").filter(|name| name.starts_with("x-amz-"))?),
        }
    }
}

impl Subject<'_> {
    fn facts(&self, key: &str, now: SystemTime) -> Option<Vec<String>> {
        let tag = |of: Option<&Metadata>, name| of.map_or(Vec::new(), |it| it.tags_named(name));
        let lock = self.proposed.or(self.existing).map(|it| it.lock).unwrap_or_default();
        let one = match key.split_once('/') {
            Some(("s3:existingobjecttag", name)) => return Some(tag(self.existing, name)),
            Some(("s3:requestobjecttag", name)) => return Some(tag(self.proposed, name)),
            _ if key == "s3:requestobjecttagkeys" => {
                return Some(self.proposed?.tags.iter().map(|tag| tag.key.clone()).collect());
            }
            _ => match key {
                "s3:versionid" => self.version?.to_string(),
                "s3:object-lock-mode" => lock::mode_name(lock.retention?.mode()).into(),
                "s3:object-lock-retain-until-date" => time::iso_exact(lock.retention?.until()),
                "s3:object-lock-legal-hold" => lock::hold_name(lock.legal_hold?).into(),
                "s3:object-lock-remaining-retention-days" => {
                    let left = lock.retention?.until().duration_since(now).unwrap_or_default();
                    left.as_secs().div_ceil(24 * 3600).to_string()
                }
                _ => {
                    let (_, value) = self.facts.iter().find(|(name, _)| *name == key)?;
                    return Some(Vec::from_iter(value.map(String::from)));
                }
            },
        };
        Some(vec![one])
    }

    fn decide(
        &self,
        profile: &Profile,
        user: Option<&str>,
        action: Action,
        now: SystemTime,
        other_fact: impl Fn(&str) -> Option<String>,
    ) -> Verdict {
        let facts = |key: &str| match key {
            "aws:resourceaccount" | "s3:resourceaccount" => vec![profile.rules.owner.clone()],
            _ => self.facts(key, now).unwrap_or_else(|| Vec::from_iter(other_fact(key))),
        };
        let action = if self.version.is_some() { action.of_version() } else { action };
        let object = self.existing.map(|it| (profile.owner_of(&it.owner), it.acl.as_ref()));
        profile.rules.decide(&Request { user, action, key: self.key, object, facts: &facts })
    }
}

impl Visit<'_> {
    /// The request's own key.
    pub fn subject(&self) -> Subject<'_> {
        Subject { key: self.target.key(), ..Subject::default() }
    }

    pub fn verdict(&self, action: Action, subject: Subject<'_>) -> Verdict {
        let caller = Caller::of(self);
        subject.decide(&self.profile, self.user(), action, caller.now, |key| match key {
            "s3:prefix" | "s3:delimiter" | "s3:max-keys" => {
                self.target.query.get(&key[3..]).map(String::from)
            }
            "s3:objectcreationoperation" if action == Action::PutObject => {
                let only_prepares =
                    ["uploads", "partNumber"].iter().any(|it| self.target.query.has(it));
                Some((!only_prepares).to_string())
            }
            _ => caller.fact(key, self.headers),
        })
    }

    pub fn permit_on(&self, action: Action, subject: Subject<'_>) -> Result<()> {
        if self.verdict(action, subject) == Verdict::Allowed {
            Ok(())
        } else {
            Err(Error::denied())
        }
    }

    /// For the request's bucket or key, whatever is stored there.
    pub fn permit(&self, action: Action) -> Result<()> {
        self.permit_on(action, self.subject())
    }

    /// The object of the request, if the action is allowed on it.
    pub async fn admit(
        &self,
        action: Action,
        version: Option<VersionId>,
        found: impl Future<Output = Result<Object, Refusal>>,
    ) -> Result<Object> {
        let object = found.await.map_err(|refusal| self.conceal(action, version, refusal))?;
        self.permit_on(
            action,
            Subject { version, existing: Some(&object.metadata), ..self.subject() },
        )?;
        Ok(object)
    }

    /// Only somebody who may list a key learns that it is absent.
    pub fn conceal(&self, action: Action, version: Option<VersionId>, refusal: Refusal) -> Error {
        if !matches!(
            refusal,
            Refusal::NoSuchKey | Refusal::NoSuchVersion | Refusal::DeleteMarker(..)
        ) {
            return refusal.into();
        }
        let listing =
            Subject { facts: &[("s3:prefix", Some(self.target.key()))], ..Subject::default() };
        if self.verdict(action, Subject { version, ..self.subject() }) == Verdict::Denied
            || self.verdict(Action::ListBucket, listing) != Verdict::Allowed
        {
            return Error::denied();
        }
        match (&refusal, version) {
            (Refusal::DeleteMarker(_, made), Some(version)) => Code::MethodNotAllowed
                .because("the version is a delete marker")
                .header(DELETE_MARKER, ascii("true".into()))
                .header(VERSION_ID, ascii(version.to_string()))
                .header(http::header::LAST_MODIFIED, time::http(*made))
                .header(http::header::ALLOW, ascii("DELETE".into())),
            _ => refusal.into(),
        }
    }

    pub fn governance(&self, subject: Subject<'_>) -> Governance {
        let is_bypassed = self.headers.is_true("x-amz-bypass-governance-retention")
            && self.verdict(Action::BypassGovernanceRetention, subject) == Verdict::Allowed;
        if is_bypassed { Governance::Bypassed } else { Governance::Heeded }
    }

    /// Holds the segments of a large object to the same rules as the object.
    pub fn warden(&self) -> Warden {
        let (caller, user, headers) =
            (Caller::of(self), self.user().map(String::from), self.headers.clone());
        Rc::new(move |profile: &Profile, need: Need<'_>| {
            let decide = |action, subject: Subject<'_>| {
                let fact = |key: &str| caller.fact(key, &headers);
                subject.decide(profile, user.as_deref(), action, caller.now, fact)
                    == Verdict::Allowed
            };
            match need {
                Need::List { prefix } => {
                    let prefix = String::from_utf8_lossy(prefix);
                    let facts = &[("s3:prefix", Some(&*prefix))];
                    decide(Action::ListBucket, Subject { facts, ..Subject::default() })
                }
                Need::Read { key, object } => {
                    let (key, existing) = (&*String::from_utf8_lossy(key), Some(&object.metadata));
                    decide(Action::GetObject, Subject { key, existing, ..Subject::default() })
                }
            }
        })
    }
}
