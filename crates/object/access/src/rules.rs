//! The decision on one request.

use crate::action::Key;
use crate::{Acl, Action, Facts, Permission, Policy};

/// This is also the stored record.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct PublicBlock {
    /// No public list may be set.
    #[prost(bool, tag = "1")]
    pub block_acls: bool,
    /// Public grants have no effect.
    #[prost(bool, tag = "2")]
    pub ignore_acls: bool,
    /// No public policy may be set.
    #[prost(bool, tag = "3")]
    pub block_policy: bool,
    /// A public policy lets only the owner in.
    #[prost(bool, tag = "4")]
    pub restrict_policy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Ownership {
    /// As [`Self::ObjectWriter`].
    Unset = 0,
    ObjectWriter = 1,
    /// An object is the bucket owner's if its writer offers full control.
    BucketOwnerPreferred = 2,
    /// Every object is the bucket owner's, and lists have no effect.
    BucketOwnerEnforced = 3,
}

/// All that a bucket says about access.
#[derive(Debug)]
pub struct Rules {
    pub bucket: String,
    pub owner: String,
    /// `None` is [`Acl::private`].
    pub acl: Option<Acl>,
    pub policy: Option<Policy>,
    pub block: PublicBlock,
    pub ownership: Ownership,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// `None` is anonymous.
    pub user: Option<&'a str>,
    pub action: Action,
    /// Empty for an action on the bucket.
    pub key: &'a str,
    /// The owner and the list of the object or upload, if there is one.
    pub object: Option<(&'a str, Option<&'a Acl>)>,
    pub facts: Facts<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    /// Nothing allows it. A protocol with grants of its own may yet.
    Unmentioned,
    /// The policy forbids it, or takes too long to say.
    Denied,
}

impl Rules {
    pub fn decide(&self, request: &Request<'_>) -> Verdict {
        let Request { user, action, .. } = *request;
        let is_owner = user == Some(&self.owner);
        // Or a mistake in a policy could never be put right.
        let of_policy =
            [Action::GetBucketPolicy, Action::PutBucketPolicy, Action::DeleteBucketPolicy];
        if is_owner && of_policy.contains(&action) {
            return Verdict::Allowed;
        }
        let (object_owner, object_acl) =
            request.object.filter(|_| self.heeds_lists()).unwrap_or((&self.owner, None));
        if let Some(policy) = &self.policy {
            // The bucket's owner cannot give away what is another's.
            let is_foreign =
                matches!(action.key(), Key::ObjectGrant(_)) && object_owner != self.owner;
            let is_restricted = self.block.restrict_policy && policy.is_public() && !is_owner;
            match policy.decide(&self.bucket, request) {
                Verdict::Allowed if is_foreign || is_restricted => {}
                Verdict::Unmentioned => {}
                verdict => return verdict,
            }
        }
        let is_allowed = match action.key() {
            Key::BucketOwner => is_owner,
            Key::EitherOwner => is_owner || user == Some(object_owner),
            Key::BucketGrant(wanted) => is_owner || self.grants(self.acl.as_ref(), user, wanted),
            Key::ObjectGrant(wanted) => {
                user == Some(object_owner) || self.grants(object_acl, user, wanted)
            }
        };
        if is_allowed { Verdict::Allowed } else { Verdict::Unmentioned }
    }

    pub fn heeds_lists(&self) -> bool {
        self.ownership != Ownership::BucketOwnerEnforced
    }

    /// Whether its policy or its list lets in people whom it does not name.
    pub fn is_public(&self) -> bool {
        let by_list = self.acl.as_ref().is_some_and(Acl::is_public);
        by_list && self.heeds_lists() && !self.block.ignore_acls
            || self.policy.as_ref().is_some_and(Policy::is_public) && !self.block.restrict_policy
    }

    fn grants(&self, acl: Option<&Acl>, user: Option<&str>, wanted: Permission) -> bool {
        let grants = acl.into_iter().flat_map(|acl| &acl.grants);
        let mut heeded = grants.filter(|grant| !(self.block.ignore_acls && grant.is_public()));
        self.heeds_lists() && heeded.any(|grant| grant.gives(user, wanted))
    }
}
