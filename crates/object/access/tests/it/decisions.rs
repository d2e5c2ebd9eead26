//! How the policy, the lists, the public block and the ownership combine.

use shoal_access::Action::{self, *};
use shoal_access::Verdict::{self, Allowed, Denied, Unmentioned};
use shoal_access::{
    Acl, Grant, Grantee, Ownership, Permission, Policy, PublicBlock, Request, Rules,
};

const OWNER: Option<&str> = Some("ann");
const OTHER: Option<&str> = Some("bob");

pub fn rules(statements: &str) -> Rules {
    let text = format!(r#"{{"Version": "2012-10-17", "Statement": [{statements}]}}"#);
    Rules {
        bucket: "pail".into(),
        owner: "ann".into(),
        acl: None,
        policy: (!statements.is_empty()).then(|| Policy::parse(&text).unwrap()),
        block: PublicBlock::default(),
        ownership: Ownership::Unset,
    }
}

fn to_all(effect: &str) -> String {
    format!(r#"{{"Effect": "{effect}", "Principal": "*", "Action": "s3:*", "Resource": "*"}}"#)
}

fn ask(rules: &Rules, user: Option<&str>, action: Action, object: (&str, Option<&Acl>)) -> Verdict {
    rules.decide(&Request { user, action, key: "k", object: Some(object), facts: &|_| Vec::new() })
}

fn list(grantee: Grantee, permission: Permission) -> Acl {
    Acl { grants: vec![Grant::new(grantee, permission)] }
}

#[test]
fn a_grant_gives_its_own_permission_to_its_own_grantee() {
    let mut rules = rules("");
    rules.acl = Some(list(Grantee::SignedIn(()), Permission::Write));
    let readable = list(Grantee::User("bob".into()), Permission::Read);
    for (user, action, verdict) in [
        (OTHER, PutObject, Allowed),
        (None, PutObject, Unmentioned),
        (OTHER, ListBucket, Unmentioned),
        (OTHER, DeleteObjectVersion, Unmentioned),
        (OTHER, GetObject, Allowed),
        (Some("cy"), GetObject, Unmentioned),
        (OTHER, GetObjectAcl, Unmentioned),
        (OTHER, GetObjectTagging, Unmentioned),
        (OWNER, PutObjectAcl, Allowed),
    ] {
        assert_eq!(
            ask(&rules, user, action, ("ann", Some(&readable))),
            verdict,
            "{user:?} {action:?}"
        );
    }
}

#[test]
fn a_denial_beats_everything_but_the_owners_hold_on_the_policy() {
    let rules = rules(&[to_all("Allow"), to_all("Deny")].join(","));
    assert_eq!(ask(&rules, OWNER, GetObject, ("ann", None)), Denied);
    assert_eq!(ask(&rules, OTHER, DeleteBucketPolicy, ("ann", None)), Denied);
    assert_eq!(ask(&rules, OWNER, DeleteBucketPolicy, ("ann", None)), Allowed);
}

#[test]
fn anothers_object_is_closed_to_the_buckets_owner_until_ownership_is_enforced() {
    let mut rules = rules(&to_all("Allow"));
    assert_eq!(ask(&rules, OWNER, GetObject, ("bob", None)), Unmentioned);
    assert_eq!(ask(&rules, None, GetObject, ("bob", None)), Unmentioned);
    assert_eq!(ask(&rules, OWNER, DeleteObject, ("bob", None)), Allowed);
    (rules.ownership, rules.policy) = (Ownership::BucketOwnerEnforced, None);
    let open = list(Grantee::Everyone(()), Permission::FullControl);
    assert_eq!(ask(&rules, OWNER, GetObject, ("bob", Some(&open))), Allowed);
    assert_eq!(ask(&rules, OTHER, GetObject, ("bob", Some(&open))), Unmentioned);
}

#[test]
fn the_public_block_shuts_public_grants_and_policies_and_no_others() {
    let mut rules = rules(&to_all("Allow"));
    let open = list(Grantee::Everyone(()), Permission::Read);
    assert!(rules.is_public());
    rules.block.restrict_policy = true;
    assert!(!rules.is_public());
    assert_eq!(ask(&rules, OTHER, GetObject, ("ann", None)), Unmentioned);
    assert_eq!(ask(&rules, OTHER, GetObject, ("ann", Some(&open))), Allowed);
    rules.block.ignore_acls = true;
    assert_eq!(ask(&rules, OTHER, GetObject, ("ann", Some(&open))), Unmentioned);
    assert_eq!(ask(&rules, OTHER, GetObject, ("ann", Some(&Acl::private("bob")))), Allowed);
}
