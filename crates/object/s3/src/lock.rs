//! Object lock, as headers and as XML.

use std::time::SystemTime;

use http::{HeaderMap, HeaderValue};
use shoal_buckets::{DefaultRetention, Lock, LockSettings, Mode, Retention};

use crate::error::{Code, Result};
use crate::limits::RETENTION_YEARS_MAX;
use crate::request::Headers;
use crate::response::{self, Response, ascii};
use crate::time;
use crate::xml::{Document, Element, malformed};

const MODE: &str = "x-amz-object-lock-mode";
const UNTIL: &str = "x-amz-object-lock-retain-until-date";
const HOLD: &str = "x-amz-object-lock-legal-hold";
const MODES: [(&str, Mode); 2] =
    [("COMPLIANCE", Mode::Compliance), ("GOVERNANCE", Mode::Governance)];
const HOLDS: [(&str, bool); 2] = [("OFF", false), ("ON", true)];

pub fn mode_name(mode: Mode) -> &'static str {
    MODES[mode as usize].0
}

pub fn hold_name(is_on: bool) -> &'static str {
    HOLDS[usize::from(is_on)].0
}

fn retention(mode: Mode, until: &str, now: SystemTime) -> Result<Retention> {
    let until = time::parse_iso(until).filter(|until| *until > now).ok_or_else(|| {
        Code::InvalidArgument.because("a retention must end in the future, at a time in ISO 8601")
    })?;
    Ok(Retention::new(mode, until))
}

pub fn in_headers(headers: &HeaderMap, now: SystemTime) -> Result<Lock> {
    fn word<T: Copy>(name: &str, text: &str, words: [(&str, T); 2]) -> Result<T> {
        let unknown = || {
            Code::InvalidArgument
                .because(format!("{name} must be {} or {}", words[0].0, words[1].0))
        };
        words
            .iter()
            .find(|(word, _)| *word == text)
            .map(|(_, meaning)| *meaning)
            .ok_or_else(unknown)
    }
    let retention = match (headers.text(MODE)?, headers.text(UNTIL)?) {
        (None, None) => None,
        (Some(mode), Some(until)) => Some(retention(word(MODE, mode, MODES)?, until, now)?),
        _ => return Err(Code::InvalidArgument.because(format!("{MODE} and {UNTIL} go together"))),
    };
    let legal_hold = headers.text(HOLD)?.map(|text| word(HOLD, text, HOLDS)).transpose()?;
    Ok(Lock { retention, legal_hold })
}

pub fn put_retention_headers(headers: &mut HeaderMap, retention: Retention) {
    headers.insert(MODE, HeaderValue::from_static(mode_name(retention.mode())));
    headers.insert(UNTIL, ascii(time::iso_exact(retention.until())));
}

pub fn put_hold_header(headers: &mut HeaderMap, is_on: bool) {
    headers.insert(HOLD, HeaderValue::from_static(hold_name(is_on)));
}

/// An empty one takes the retention away.
pub fn parse_retention(body: &[u8], now: SystemTime) -> Result<Option<Retention>> {
    let element = Element::parse(body, "Retention")?;
    element.among(&["Mode", "RetainUntilDate"])?;
    match (element.word("Mode", &MODES)?, element.field("RetainUntilDate")?) {
        (None, None) => Ok(None),
        (Some(mode), Some(until)) => retention(mode, until, now).map(Some),
        _ => Err(malformed("<Mode> and <RetainUntilDate> go together")),
    }
}

pub fn parse_hold(body: &[u8]) -> Result<bool> {
    let element = Element::parse(body, "LegalHold")?;
    element.word("Status", &HOLDS)?.ok_or_else(|| element.lacks("Status"))
}

pub fn show_retention(lock: Lock) -> Result<Response> {
    let absent = || Code::NoSuchObjectLockConfiguration.because("the object has no retention");
    let (retention, mut document) =
        (lock.retention.ok_or_else(absent)?, Document::new("Retention"));
    document
        .text("Mode", mode_name(retention.mode()))
        .text("RetainUntilDate", time::iso_exact(retention.until()));
    Ok(response::xml(document))
}

pub fn show_hold(lock: Lock) -> Result<Response> {
    let absent =
        || Code::NoSuchObjectLockConfiguration.because("the object has never had a legal hold");
    let mut document = Document::new("LegalHold");
    document.text("Status", hold_name(lock.legal_hold.ok_or_else(absent)?));
    Ok(response::xml(document))
}

pub fn parse_settings(body: &[u8]) -> Result<LockSettings> {
    let root = Element::parse(body, "ObjectLockConfiguration")?;
    root.among(&["ObjectLockEnabled", "Rule"])?;
    root.word("ObjectLockEnabled", &[("Enabled", ())])?
        .ok_or_else(|| root.lacks("ObjectLockEnabled"))?;
    let Some(rule) = root.child("Rule")? else { return Ok(LockSettings::default()) };
    let default = rule.child("DefaultRetention")?.ok_or_else(|| rule.lacks("DefaultRetention"))?;
    default.among(&["Mode", "Days", "Years"])?;
    let mode = default.word("Mode", &MODES)?.ok_or_else(|| default.lacks("Mode"))?.into();
    let within = |count: i32, most: u32| {
        u32::try_from(count).ok().filter(|count| (1..=most).contains(count)).ok_or_else(|| {
            Code::InvalidRetentionPeriod
                .because(format!("a retention lasts from a day to {RETENTION_YEARS_MAX} years"))
        })
    };
    let (days, years) = match (default.number("Days")?, default.number("Years")?) {
        (Some(days), None) => (within(days, RETENTION_YEARS_MAX * 365)?, 0),
        (None, Some(years)) => (0, within(years, RETENTION_YEARS_MAX)?),
        _ => return Err(malformed("a default retention has either <Days> or <Years>")),
    };
    Ok(LockSettings { default: Some(DefaultRetention { mode, days, years }) })
}

pub fn show_settings(settings: LockSettings) -> Response {
    let mut document = Document::new("ObjectLockConfiguration");
    document.text("ObjectLockEnabled", "Enabled");
    if let Some(default) = settings.default {
        document.element("Rule", |rule| {
            rule.element("DefaultRetention", |it| {
                it.text("Mode", mode_name(default.mode()))
                    .optional("Days", Some(default.days).filter(|days| *days > 0))
                    .optional("Years", Some(default.years).filter(|years| *years > 0));
            });
        });
    }
    response::xml(document)
}
