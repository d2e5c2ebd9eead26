//! The protocol's three spellings of the time of day.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use shoal_http::time::since_1970;
pub use shoal_http::time::{http, parse_http, seconds};

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::from_millisecond(since_1970(time).as_millis() as i64).expect("clamped to its range")
}

/// `2013-05-24T00:00:00.000Z`. It drops the fraction, so that listings agree with headers.
pub fn iso(time: SystemTime) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| {
        write!(f, "{:.3}", Timestamp::from_second(seconds(time)).expect("clamped to its range"))
    })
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

/// The same as [`iso`], with its milliseconds.
pub fn iso_exact(time: SystemTime) -> String {
    format!("{:.3}", timestamp(time))
}

/// An ISO 8601 time with its zone, from 1970 on.
pub fn parse_iso(text: &str) -> Option<SystemTime> {
    let time: Timestamp = text.trim_ascii().parse().ok()?;
    (time >= Timestamp::UNIX_EPOCH).then(|| time.into())
}
