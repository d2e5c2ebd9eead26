//! Reading a lifecycle configuration. Rules delete data, so whatever is unclear is refused.

use std::collections::BTreeSet;

use shoal_buckets::{Deadline, Filter, Rule, STANDARD_CLASS, Step};

use crate::error::{Code, Error, Result};
use crate::limits::{LIFECYCLE_RULES_MAX, OBJECT_TAGS_MAX, RULE_ID_CHARS_MAX};
use crate::xml::{Element, malformed};
use crate::{tags, time};

pub const ROOT: &str = "LifecycleConfiguration";
pub const DOCUMENT: &str = "s3.lifecycle";
/// The header that says whether small objects move, and the document that keeps its value.
pub const MINIMUM_HEADER: &str = "x-amz-transition-default-minimum-object-size";
pub const MINIMUM: &str = "s3.lifecycle.minimum";
pub const ANY_SIZE: &str = "varies_by_storage_class";
const MOVED_BYTES_MIN: u64 = 128 << 10;
const SPARED_MAX: u32 = 100;
const ACTIONS: [&str; 5] = [
    "AbortIncompleteMultipartUpload",
    "Expiration",
    "NoncurrentVersionExpiration",
    "NoncurrentVersionTransition",
    "Transition",
];

fn invalid(why: impl Into<String>) -> Error {
    Code::InvalidArgument.because(why.into())
}

/// The rules that are enabled. Each rule without an id is given one.
pub fn parse(root: &mut Element, new_id: impl Fn() -> String) -> Result<Vec<Rule>> {
    root.among(&["Rule"])?;
    if !(1..=LIFECYCLE_RULES_MAX).contains(&root.all("Rule").count()) {
        return Err(malformed(format_args!("it must have 1 to {LIFECYCLE_RULES_MAX} rules")));
    }
    let (mut rules, mut ids) = (Vec::new(), BTreeSet::new());
    for element in root.children.iter_mut().filter(|child| child.name == "Rule") {
        if element.field("ID")?.is_none_or(str::is_empty) {
            element.children.retain(|child| child.name != "ID");
            element
                .children
                .insert(0, Element { name: "ID".into(), text: new_id(), children: Vec::new() });
        }
        let is_enabled = element.word("Status", &[("Enabled", true), ("Disabled", false)])?;
        let (is_enabled, rule) =
            (is_enabled.ok_or_else(|| element.lacks("Status"))?, rule(element)?);
        if rule.id.chars().count() > RULE_ID_CHARS_MAX || !ids.insert(rule.id.clone()) {
            return Err(invalid(format!(
                "each rule needs an ID of its own, of up to {RULE_ID_CHARS_MAX} characters"
            )));
        }
        rules.extend(is_enabled.then_some(rule));
    }
    Ok(rules)
}

/// If the client asks for it, moves the transitions of each rule that names no size to a rule that does.
pub fn spare_small_objects(rules: &mut Vec<Rule>, minimum: &str) -> Result<()> {
    match minimum {
        ANY_SIZE => return Ok(()),
        "all_storage_classes_128K" => {}
        _ => {
            return Err(invalid(format!(
                "{MINIMUM_HEADER} must be all_storage_classes_128K or {ANY_SIZE}"
            )));
        }
    }
    let mut moving = Vec::new();
    for rule in
        rules.iter_mut().filter(|it| it.filter.size_above.or(it.filter.size_below).is_none())
    {
        let moves =
            |steps: &mut Vec<Step>| steps.extract_if(.., |step| step.class.is_some()).collect();
        let (current, noncurrent) = (moves(&mut rule.current), moves(&mut rule.noncurrent));
        let filter = Filter { size_above: Some(MOVED_BYTES_MIN - 1), ..rule.filter.clone() };
        moving.push(Rule { id: rule.id.clone(), filter, current, noncurrent, ..Rule::default() });
    }
    rules.extend(
        moving.into_iter().filter(|rule| !(rule.current.is_empty() && rule.noncurrent.is_empty())),
    );
    Ok(())
}

fn rule(element: &Element) -> Result<Rule> {
    element.only(|name| {
        ACTIONS.contains(&name) || ["Filter", "ID", "Prefix", "Status"].contains(&name)
    })?;
    let filter = match (element.child("Filter")?, element.field("Prefix")?) {
        (Some(filter), None) => self::filter(filter)?,
        (None, prefix) => Filter { prefix: prefix.unwrap_or_default().into(), ..Filter::default() },
        (Some(_), Some(_)) => return Err(malformed("a rule has either <Filter> or <Prefix>")),
    };
    let mut rule = Rule { id: element.required("ID")?.into(), filter, ..Rule::default() };
    if let Some(expiration) = element.child("Expiration")? {
        expiration.among(&["Date", "Days", "ExpiredObjectDeleteMarker"])?;
        match (deadline(expiration, "Days", 1)?, expiration.flag("ExpiredObjectDeleteMarker")?) {
            (Some(deadline), None | Some(false)) => {
                rule.current.push(Step { deadline: Some(deadline), ..Step::default() })
            }
            (None, Some(drops)) => rule.drops_lone_markers = drops,
            _ => {
                return Err(malformed(
                    "<Expiration> has one of <Date>, <Days> and <ExpiredObjectDeleteMarker>",
                ));
            }
        }
    }
    for transition in element.all("Transition") {
        transition.among(&["Date", "Days", "StorageClass"])?;
        rule.current.push(step(transition, "Days", Some(transition.required("StorageClass")?))?);
    }
    if let Some(expiration) = element.child("NoncurrentVersionExpiration")? {
        expiration.among(&["NewerNoncurrentVersions", "NoncurrentDays"])?;
        rule.noncurrent.push(step(expiration, "NoncurrentDays", None)?);
    }
    for transition in element.all("NoncurrentVersionTransition") {
        transition.among(&["NewerNoncurrentVersions", "NoncurrentDays", "StorageClass"])?;
        rule.noncurrent.push(step(
            transition,
            "NoncurrentDays",
            Some(transition.required("StorageClass")?),
        )?);
    }
    if let Some(abort) = element.child("AbortIncompleteMultipartUpload")? {
        abort.among(&["DaysAfterInitiation"])?;
        rule.abort_uploads_after_days = Some(
            days(abort, "DaysAfterInitiation", 1)?
                .ok_or_else(|| abort.lacks("DaysAfterInitiation"))?,
        );
    }
    let Filter { tags, size_above, size_below, .. } = &rule.filter;
    let is_narrowed = !tags.is_empty() || size_above.is_some() || size_below.is_some();
    if is_narrowed && (rule.drops_lone_markers || rule.abort_uploads_after_days.is_some()) {
        return Err(Code::InvalidRequest
            .because("uploads and delete markers have no tags or size to filter by"));
    }
    if !element.children.iter().any(|child| ACTIONS.contains(&child.name.as_str())) {
        return Err(Code::InvalidRequest.because("a rule needs at least one action"));
    }
    Ok(rule)
}

fn filter(element: &Element) -> Result<Filter> {
    if element.children.len() > 1 {
        return Err(malformed("a <Filter> with several conditions needs <And>"));
    }
    element.only(|_| true)?;
    let all = element.child("And")?.unwrap_or(element);
    all.among(&["ObjectSizeGreaterThan", "ObjectSizeLessThan", "Prefix", "Tag"])?;
    let (size_above, size_below) =
        (all.number("ObjectSizeGreaterThan")?, all.number("ObjectSizeLessThan")?);
    if size_above.zip(size_below).is_some_and(|(above, below)| above >= below) {
        return Err(invalid("ObjectSizeGreaterThan must be below ObjectSizeLessThan"));
    }
    let tags =
        tags::checked(all.all("Tag").map(tags::of).collect::<Result<_>>()?, OBJECT_TAGS_MAX)?;
    Ok(Filter {
        prefix: all.field("Prefix")?.unwrap_or_default().into(),
        tags,
        size_above,
        size_below,
    })
}

fn step(element: &Element, days_name: &str, class: Option<&str>) -> Result<Step> {
    let deadline = deadline(element, days_name, u32::from(class.is_none()))?;
    let class = class.map(str::trim_ascii);
    if class.is_some_and(|class| class.is_empty() || class == STANDARD_CLASS) {
        return Err(
            Code::InvalidStorageClass.because("a transition needs a class other than STANDARD")
        );
    }
    let spared = element.number("NewerNoncurrentVersions")?.unwrap_or(0);
    if spared > SPARED_MAX {
        return Err(invalid(format!("NewerNoncurrentVersions is at most {SPARED_MAX}")));
    }
    Ok(Step {
        deadline: Some(deadline.ok_or_else(|| element.lacks(days_name))?),
        class: class.map(String::from),
        spared,
    })
}

fn deadline(element: &Element, days_name: &str, days_min: u32) -> Result<Option<Deadline>> {
    match (days(element, days_name, days_min)?, element.field("Date")?) {
        (days, None) => Ok(days.map(Deadline::Days)),
        (None, Some(date)) => {
            let midnight =
                time::parse_iso(date).map(time::seconds).filter(|it| it % (24 * 3600) == 0);
            let midnight =
                midnight.ok_or_else(|| invalid("Date must be a midnight in UTC, in ISO 8601"))?;
            Ok(Some(Deadline::Date(midnight as u64 * 1000)))
        }
        (Some(_), Some(_)) => Err(malformed("give either <Days> or <Date>")),
    }
}

fn days(element: &Element, name: &str, least: u32) -> Result<Option<u32>> {
    let check = |days: i32| {
        let days = u32::try_from(days).ok().filter(|days| *days >= least);
        days.ok_or_else(|| invalid(format!("{name} must be at least {least}")))
    };
    element.number(name)?.map(check).transpose()
}
