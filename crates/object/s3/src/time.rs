//! The protocol's three spellings of the time of day.

use std::time::{Duration, SystemTime};

use http::HeaderValue;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::response::ascii;

/// In the year 9999, beyond which no format here reaches.
const LATEST: Duration = Duration::from_secs(253_400_000_000);

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().min(LATEST)
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::from_millisecond(since_1970(time).as_millis() as i64).expect("clamped to its range")
}

/// Whole seconds since 1970.
pub fn seconds(time: SystemTime) -> i64 {
    since_1970(time).as_secs() as i64
}

/// `2013-05-24T00:00:00.000Z`. It drops the fraction, so that listings agree with headers.
pub fn iso(time: SystemTime) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| {
        write!(f, "{:.3}", Timestamp::from_second(seconds(time)).expect("clamped to its range"))
    })
}

/// `Fri, 24 May 2013 00:00:00 GMT`
pub fn http(time: SystemTime) -> HeaderValue {
    ascii(httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + since_1970(time)))
}

/// Also takes a numeric zone, as mail dates have.
pub fn parse_http(text: &str) -> Option<SystemTime> {
    let mail =
        || Some(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?.into());
    httpdate::parse_http_date(text).ok().or_else(mail)
}

/// `20130524T000000Z`
pub fn basic(time: SystemTime) -> String {
    timestamp(time).strftime("%Y%m%dT%H%M%SZ").to_string()
}

/// Gives seconds since 1970.
pub fn parse_basic(text: &str) -> Option<i64> {
    let (date, time) = text.strip_suffix('Z')?.split_once('T')?;
    let digits = |text: &str, count| {
        crate::request::number(text).filter(|_| text.len() == count).map(|number| number as u32)
    };
    let (date, time) = (digits(date, 8)?, digits(time, 6)?);
    let pair = |number: u32| (number % 100) as i8;
    let year = (date / 10_000) as i16;
    let (hour, minute, second) = (pair(time / 10_000), pair(time / 100), pair(time));
    let civil = DateTime::new(year, pair(date / 100), pair(date), hour, minute, second, 0).ok()?;
    Some(Offset::UTC.to_timestamp(civil).ok()?.as_second())
}
