//! The policy language: what it matches, what counts as public, and what is refused.

use shoal_access::{Action, Policy, Request, Verdict};

use crate::decisions::rules;

fn statement(resource: &str, condition: &str) -> String {
    format!(
        r#"{{"Effect": "Allow", "Principal": {{"AWS": ["*"]}}, "Action": "S3:get*",
            "Resource": "arn:aws:s3:::pail/{resource}", "Condition": {{{condition}}}}}"#
    )
}

fn allows(statement: &str, user: &str, key: &str, values: &[&str]) -> bool {
    let facts = |key: &str| match key {
        "s3:fact/tag" => values.iter().map(|value| value.to_string()).collect(),
        _ => Vec::new(),
    };
    let (user, action) = (Some(user), Action::GetObject);
    rules(statement).decide(&Request { user, action, key, object: None, facts: &facts })
        == Verdict::Allowed
}

#[test]
fn resources_match_by_wildcards_and_variables() {
    for (pattern, user, key, expected) in [
        ("*", "bob", "a/b", true),
        ("a*b*c", "bob", "abxbcxc", true),
        ("a*b*c", "bob", "abxbcx", false),
        ("?", "bob", "é", true),
        ("?", "bob", "ab", false),
        ("A", "bob", "a", false),
        ("${aws:UserName}/*", "bob", "bob/x", true),
        ("${aws:username}/*", "*", "bob/x", false),
        ("${aws:absent}*", "bob", "x", false),
        ("${aws:absent, 'x'}", "bob", "x", true),
        ("${*}", "bob", "x", false),
        ("${*}", "bob", "*", true),
    ] {
        assert_eq!(allows(&statement(pattern, ""), user, key, &[]), expected, "{pattern} {key}");
    }
}

#[test]
fn each_operator_treats_present_absent_and_several_values_as_aws_documents() {
    for (operator, bound, values, expected) in [
        ("StringEquals", r#"["a", "b"]"#, &["b"][..], true),
        ("StringEquals", r#""a*""#, &["ab"], false),
        ("StringEquals", r#""a""#, &[], false),
        ("StringEqualsIfExists", r#""a""#, &[], true),
        ("StringEqualsIfExists", r#""a""#, &["b"], false),
        ("StringNotEquals", r#"["a", "b"]"#, &["b"], false),
        ("StringNotEquals", r#""a""#, &[], true),
        ("StringNotEqualsIgnoreCase", r#""É""#, &["é"], false),
        ("StringNotLike", r#""a*""#, &["ba"], true),
        ("ForAllValues:StringEquals", r#"["a", "b"]"#, &["a", "c"], false),
        ("ForAllValues:StringEquals", r#""a""#, &[], true),
        ("ForAnyValue:StringNotEquals", r#""a""#, &["a", "c"], true),
        ("ForAnyValue:StringNotEquals", r#""a""#, &[], false),
        ("NumericLessThanEquals", "10", &["10"], true),
        ("NumericLessThan", "10", &["9.5"], true),
        ("NumericGreaterThan", "10", &["many"], false),
        ("DateGreaterThan", r#""2020-01-01""#, &["2020-01-01T00:00:01Z"], true),
        ("DateLessThan", r#""2020-01-01T01:00:00+02:00""#, &["1577836800"], false),
        ("BinaryEquals", r#""YWJj""#, &["abc"], true),
        ("BinaryEquals", r#""YWJj""#, &["YWJj"], false),
        ("Bool", "true", &["true"], true),
        ("Bool", r#""false""#, &[], false),
        ("Null", r#""true""#, &[], true),
        ("Null", "false", &[], false),
        ("IpAddress", r#""10.1.0.0/16""#, &["::ffff:10.1.2.3"], true),
        ("NotIpAddress", r#"["10.1.2.3", "fd00::/8"]"#, &["fd00::1"], false),
    ] {
        let condition = format!(r#""{operator}": {{"S3:Fact/Tag": {bound}}}"#);
        let found = allows(&statement("*", &condition), "bob", "k", values);
        assert_eq!(found, expected, "{condition} of {values:?}");
    }
}

#[test]
fn only_a_condition_that_strangers_cannot_meet_makes_a_policy_private() {
    for (condition, is_public) in [
        ("", true),
        (r#""IpAddress": {"aws:SourceIp": "10.0.0.0/8"}"#, false),
        (r#""IpAddress": {"aws:SourceIp": ["10.0.0.0/8", "0.0.0.0/1"]}"#, true),
        (r#""NotIpAddress": {"aws:SourceIp": "10.0.0.0/8"}"#, true),
        (r#""StringLike": {"aws:SourceVpc": "vpc-*"}"#, true),
        (r#""StringEquals": {"aws:userid": "bob"}"#, false),
        (r#""StringEquals": {"aws:userid": "anonymous"}"#, true),
        (r#""StringEqualsIfExists": {"aws:username": "bob"}"#, true),
        (r#""StringEquals": {"aws:Referer": "x"}"#, true),
    ] {
        assert_eq!(rules(&statement("*", condition)).is_public(), is_public, "{condition}");
    }
}

fn policy() -> String {
    let condition = r#""DateLessThan": {"aws:CurrentTime": "2030-01-01"}"#;
    format!(
        r#"{{"Version": "2012-10-17", "Statement": {}}}"#,
        statement("${aws:userid}", condition)
    )
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    assert!(Policy::parse(&format!("\u{feff}{}\r\n", policy())).is_ok());
    for (good, bad, named) in [
        ("2012", "2013", "Version"),
        (r#""Effect": "Allow""#, r#""Effect": "Deny", "Effect": "Allow""#, "twice"),
        ("Condition", "Conditions", "Conditions"),
        ("Principal", "NotPrincipal", "only with Deny"),
        (r#"["*"]"#, r#""arn:aws:iam::1:role/x""#, "role/x"),
        ("S3:get*", "ec2:Run", "ec2:run"),
        ("arn:aws:s3:::", "", "arn:aws:s3:::"),
        ("userid}", "userid", "not closed"),
        ("DateLessThan", "DateNotLessThan", "DateNotLessThan"),
        ("DateLessThan", "BinaryEquals", "2030-01-01"),
        ("2030-01-01", "soon", "soon"),
        (r#"["*"]"#, &"[".repeat(5000), "recursion"),
        ("pail", &"p".repeat(21_000), "larger"),
    ] {
        let error = Policy::parse(&policy().replacen(good, bad, 1)).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn a_request_that_takes_too_many_steps_is_denied() {
    let (pattern, user) = (format!("*{}b", "a".repeat(1000)), Some("bob"));
    let rules = rules(&statement("*", &format!(r#""StringNotLike": {{"s3:x": "{pattern}"}}"#)));
    for (length, verdict) in [(1500, Verdict::Allowed), (60_000, Verdict::Denied)] {
        let facts = &|_: &str| vec!["a".repeat(length)];
        let request = Request { user, action: Action::GetObject, key: "k", object: None, facts };
        assert_eq!(rules.decide(&request), verdict);
    }
}

#[test]
fn a_full_policy_of_ordinary_patterns_is_decided_for_the_longest_key() {
    let resources = Vec::from_iter((0..700).map(|number| format!("*.{number}")));
    let statement = statement(&resources.join(r#"","arn:aws:s3:::pail/"#), "")
        .replace(r#""Resource": "#, r#""Resource": ["#)
        .replace(r#", "Condition""#, r#"], "Condition""#);
    assert!(allows(&statement, "bob", &format!("{}.699", "k".repeat(1020)), &[]));
}
