//! Reading a policy. What is not understood is refused, since to skip it could let somebody in.

use std::collections::BTreeMap;

use super::condition::Condition;
use super::json::Json;
use super::pattern::{Dialect, Pattern};
use super::{Choice, Malformed, POLICY_BYTES_MAX, Policy, Principal, Statement};
use crate::Verdict;

type Result<T> = std::result::Result<T, Malformed>;
type Fields = BTreeMap<String, Json>;

pub(super) fn malformed<T>(why: impl Into<String>) -> Result<T> {
    Err(Malformed(why.into()))
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > POLICY_BYTES_MAX {
            return malformed(format!("it is larger than {POLICY_BYTES_MAX} bytes"));
        }
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let mut top = fields("the policy", json.map_err(|error| Malformed(error.to_string()))?)?;
        let dialect = match top.remove("Version") {
            Some(Json::Text(version)) if version == "2012-10-17" => Dialect::Variables,
            Some(Json::Text(version)) if version == "2008-10-17" => Dialect::Plain,
            None => Dialect::Plain,
            Some(_) => return malformed("Version must be 2012-10-17 or 2008-10-17"),
        };
        top.remove("Id");
        let statements = top.remove("Statement").map_or(Vec::new(), Json::items);
        no_more(&top)?;
        if statements.is_empty() {
            return malformed("it has no Statement");
        }
        let statements = statements.into_iter().map(|json| statement(json, dialect));
        let statements: Vec<_> = statements.collect::<Result<_>>()?;
        Ok(Self { is_public: statements.iter().any(Statement::is_public), statements })
    }
}

fn statement(json: Json, dialect: Dialect) -> Result<Statement> {
    let mut all = fields("a statement", json)?;
    all.remove("Sid");
    let effect = match all.remove("Effect") {
        Some(Json::Text(effect)) if effect == "Allow" => Verdict::Allowed,
        Some(Json::Text(effect)) if effect == "Deny" => Verdict::Denied,
        _ => return malformed("Effect must be Allow or Deny"),
    };
    let principals = choice(&mut all, "Principal", principals)?;
    if effect == Verdict::Allowed && matches!(principals, Choice::NoneOf(_)) {
        return malformed("NotPrincipal goes only with Deny");
    }
    let actions = choice(&mut all, "Action", |json| {
        let lower = texts("Action", json)?.into_iter().map(|text| text.to_ascii_lowercase());
        lower.map(|text| pattern(&text, "s3:", Dialect::Plain)).collect()
    })?;
    let resources = choice(&mut all, "Resource", |json| {
        texts("Resource", json)?.iter().map(|it| pattern(it, "arn:aws:s3:::", dialect)).collect()
    })?;
    let mut conditions = Vec::new();
    for (operator, tests) in
        all.remove("Condition").map_or(Ok(Fields::new()), |json| fields("Condition", json))?
    {
        for (key, values) in fields(&operator, tests)? {
            conditions.push(Condition::parse(&operator, &key, &texts(&key, values)?, dialect)?);
        }
    }
    no_more(&all)?;
    Ok(Statement { effect, principals, actions, resources, conditions })
}

fn choice<T>(
    all: &mut Fields,
    name: &str,
    parse: impl Fn(Json) -> Result<Vec<T>>,
) -> Result<Choice<T>> {
    match (all.remove(name), all.remove(&format!("Not{name}"))) {
        (Some(json), None) => parse(json).map(Choice::AnyOf),
        (None, Some(json)) => parse(json).map(Choice::NoneOf),
        _ => malformed(format!("a statement needs either {name} or Not{name}")),
    }
}

fn pattern(text: &str, start: &str, dialect: Dialect) -> Result<Pattern> {
    if text != "*" && text.strip_prefix(start).is_none_or(str::is_empty) {
        return malformed(format!("{text:?} must be * or start with {start}"));
    }
    Pattern::wild(text, dialect)
}

fn principals(json: Json) -> Result<Vec<Principal>> {
    if matches!(&json, Json::Text(text) if text == "*") {
        return Ok(vec![Principal::Anyone]);
    }
    let mut all = Vec::new();
    for (kind, names) in fields("a Principal other than *", json)? {
        for name in texts(&kind, names)? {
            all.push(match (kind.as_str(), name.as_str()) {
                ("AWS" | "CanonicalUser", "*") => Principal::Anyone,
                ("AWS", arn) if arn.starts_with("arn:") => user_in(arn)?,
                ("AWS" | "CanonicalUser", _) => Principal::User(name),
                ("Service", _) => Principal::Service,
                _ => return malformed(format!("there are no principals of the kind {kind:?}")),
            });
        }
    }
    if all.is_empty() { malformed("a Principal is empty") } else { Ok(all) }
}

/// Each user is an account of its own. The second form is Ceph's.
fn user_in(arn: &str) -> Result<Principal> {
    let rest = arn.strip_prefix("arn:aws:iam::").unwrap_or_default();
    match rest.strip_prefix(":user/").or(rest.strip_suffix(":root")) {
        Some(user) if !user.is_empty() && !user.contains('*') => Ok(Principal::User(user.into())),
        _ => {
            malformed(format!("{arn:?} must be arn:aws:iam::USER:root or arn:aws:iam:::user/USER"))
        }
    }
}

fn fields(what: &str, json: Json) -> Result<Fields> {
    match json {
        Json::Map(fields) => Ok(fields),
        _ => malformed(format!("{what} must be an object")),
    }
}

fn no_more(fields: &Fields) -> Result<()> {
    fields.keys().next().map_or(Ok(()), |name| malformed(format!("the field {name:?} is unknown")))
}

fn texts(what: &str, json: Json) -> Result<Vec<String>> {
    let text = |json| if let Json::Text(text) = json { Some(text) } else { None };
    match json.items().into_iter().map(text).collect::<Option<Vec<_>>>() {
        Some(texts) if !texts.is_empty() => Ok(texts),
        _ => malformed(format!("{what} must be a string or a list of strings")),
    }
}
