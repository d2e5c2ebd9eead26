//! Bucket policies, in AWS's policy language.

mod condition;
mod inquiry;
mod json;
mod parse;
mod pattern;

use crate::{Request, Verdict};
use condition::Condition;
use inquiry::Inquiry;
use pattern::Pattern;

const POLICY_BYTES_MAX: usize = 20 << 10;

/// Gives the values of a condition key, such as `aws:sourceip`, for one request. The key is in lower
/// case, also where it names a tag. The keys that follow from the user alone are not asked for.
pub type Facts<'a> = &'a dyn Fn(&str) -> Vec<String>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the policy is malformed: {0}")]
pub struct Malformed(String);

#[derive(Debug)]
pub struct Policy {
    statements: Vec<Statement>,
    is_public: bool,
}

#[derive(Debug)]
struct Statement {
    effect: Verdict,
    principals: Choice<Principal>,
    /// In lower case.
    actions: Choice<Pattern>,
    resources: Choice<Pattern>,
    conditions: Vec<Condition>,
}

/// An element such as `Action`, or its opposite `NotAction`.
#[derive(Debug)]
enum Choice<T> {
    AnyOf(Vec<T>),
    NoneOf(Vec<T>),
}

#[derive(Debug, PartialEq, Eq)]
enum Principal {
    Anyone,
    User(String),
    /// One of AWS's own. No request comes from it.
    Service,
}

impl<T> Choice<T> {
    fn takes(&self, matches: impl Fn(&T) -> bool) -> bool {
        match self {
            Self::AnyOf(all) => all.iter().any(matches),
            Self::NoneOf(all) => !all.iter().any(matches),
        }
    }
}

impl Policy {
    /// Whether it allows anything to people whom it does not name or confine to a network.
    pub fn is_public(&self) -> bool {
        self.is_public
    }

    pub(crate) fn decide(&self, bucket: &str, request: &Request<'_>) -> Verdict {
        let facts = |key: &str| match (key, request.user) {
            ("aws:principaltype", user) => vec![user.map_or("Anonymous", |_| "Account").into()],
            ("aws:userid", user) => vec![user.unwrap_or("anonymous").into()],
            ("aws:username" | "aws:principalaccount", Some(user)) => vec![user.into()],
            ("aws:principalarn", Some(user)) => vec![format!("arn:aws:iam::{user}:root")],
            ("aws:principalisawsservice" | "aws:viaawsservice", Some(_)) => vec!["false".into()],
            _ => (request.facts)(key),
        };
        let inquiry = Inquiry::new(&facts);
        let action = format!("s3:{}", request.action.name().to_ascii_lowercase());
        let slash = if request.key.is_empty() { "" } else { "/" };
        let resource = format!("arn:aws:s3:::{bucket}{slash}{}", request.key);
        let applies = |statement: &&Statement| {
            statement.principals.takes(|principal| match principal {
                Principal::Anyone => true,
                Principal::User(id) => request.user == Some(id),
                Principal::Service => false,
            }) && statement.actions.takes(|pattern| pattern.matches(&action, &inquiry))
                && statement.resources.takes(|pattern| pattern.matches(&resource, &inquiry))
                && statement.conditions.iter().all(|condition| condition.holds(&inquiry))
        };
        let mut verdict = Verdict::Unmentioned;
        for statement in self.statements.iter().filter(applies) {
            if statement.effect == Verdict::Denied {
                return Verdict::Denied;
            }
            verdict = Verdict::Allowed;
        }
        // A `Deny` may have been missed, or a negation met.
        if inquiry.is_exhausted() { Verdict::Denied } else { verdict }
    }
}

impl Statement {
    fn is_public(&self) -> bool {
        self.effect == Verdict::Allowed
            && self.principals.takes(|principal| *principal == Principal::Anyone)
            && !self.conditions.iter().any(Condition::confines)
    }
}
