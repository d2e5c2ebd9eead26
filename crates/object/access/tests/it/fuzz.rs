//! Any bytes as a policy or as a stored list, and the decisions that follow from them.

use prost::Message;
use shoal_access::Action::{GetObject, ListBucket, PutBucketAcl, PutBucketPolicy};
use shoal_access::{Acl, Grant, Grantee, Permission, Policy, Request, Rules, Verdict};
use shoal_fuzz::Inputs;

use crate::decisions::rules;

const ROUNDS: usize = 20_000;
/// A key, a zero, the value of every fact, a zero, and a policy.
const POLICY: u8 = 0;
const LIST: u8 = 1;

/// Each with a value that meets it.
const CONDITIONS: [(&str, &str); 8] = [
    (r#""DateLessThan": {"aws:CurrentTime": "2030-01-01"}"#, "2020-01-01T00:00:00Z"),
    (r#""StringLike": {"s3:prefix": ["a?*${s3:delimiter, 'x'}", "*é${*}"]}"#, "é*"),
    (r#""ForAllValues:StringNotEqualsIgnoreCase": {"s3:x": "${aws:username}"}"#, "É"),
    (r#""NumericGreaterThanEqualsIfExists": {"s3:max-keys": [10, 0.5]}"#, "1e3"),
    (r#""IpAddress": {"aws:SourceIp": ["10.0.0.0/8", "fd00::1"]}"#, "::ffff:10.1.2.3"),
    (r#""ForAnyValue:BinaryEquals": {"s3:x": "YWJj"}"#, "abc"),
    (r#""Bool": {"aws:SecureTransport": true}, "Null": {"s3:x": "false"}"#, "true"),
    (r#""ArnLike": {"s3:x-amz-copy-source": "/pail/*"}"#, "pail/k"),
];

fn policy(condition: &str) -> String {
    format!(
        r#"{{"Version": "2012-10-17", "Statement": [{{"Effect": "Allow", "Principal": {{"AWS": ["*"]}},
        "Action": "s3:Get*", "Resource": "arn:aws:s3:::pail/${{aws:userid}}/*", "Condition": {{{condition}}}}},
        {{"Effect": "Deny", "NotPrincipal": {{"AWS": "arn:aws:iam::bob:root"}}, "NotAction": "s3:Get*",
        "NotResource": "arn:aws:s3:::pail/?"}}]}}"#
    )
}

fn samples() -> Vec<Vec<u8>> {
    let of_policy = |(condition, value)| {
        [&[POLICY], format!("bob/é\0{value}\0{}", policy(condition)).as_bytes()].concat()
    };
    let public = Grant::new(Grantee::Everyone(()), Permission::Read);
    let list = Acl { grants: vec![Grant::full_control("bob"), public] };
    let of_list = [vec![LIST], list.encode_to_vec()].concat();
    CONDITIONS.map(of_policy).into_iter().chain([of_list]).collect()
}

/// Gives the verdict on Bob's reading of `key`.
fn decide(rules: &Rules, key: &str, value: &str) -> Verdict {
    let (facts, object) = (&|_: &str| vec![value.to_owned()], Some(("ann", rules.acl.as_ref())));
    let ask = |user, action| rules.decide(&Request { user, action, key, object, facts });
    assert_eq!(ask(Some("ann"), PutBucketPolicy), Verdict::Allowed, "the owner is locked out");
    let strangers = [GetObject, ListBucket, PutBucketAcl].map(|action| ask(None, action));
    if rules.policy.is_none() && !rules.is_public() {
        assert_eq!(strangers, [Verdict::Unmentioned; 3], "a private list admits a stranger");
    }
    ask(Some("bob"), GetObject)
}

/// `None` if it is refused.
fn try_input(input: &[u8]) -> Option<Verdict> {
    let (format, rest) = input.split_first()?;
    if format % 2 == LIST {
        let list = Acl::decode(rest).ok()?;
        assert_eq!(Acl::decode(&list.encode_to_vec()[..]).unwrap(), list);
        return Some(decide(&Rules { acl: Some(list), ..rules("") }, "k", ""));
    }
    let text = String::from_utf8_lossy(rest);
    let mut parts = text.splitn(3, '\0');
    let (key, value, policy) = (parts.next()?, parts.next()?, Policy::parse(parts.next()?).ok()?);
    Some(decide(&Rules { policy: Some(policy), ..rules("") }, key, value))
}

#[test]
fn any_policy_or_list_is_refused_or_decides() {
    for sample in samples() {
        assert_eq!(try_input(&sample), Some(Verdict::Allowed), "{}", sample.escape_ascii());
    }
    for input in Inputs::new(samples(), ROUNDS) {
        try_input(&input);
    }
}
