//! Dates in headers.

use std::time::{Duration, SystemTime};

use http::HeaderValue;

/// In the year 9999, beyond which no format reaches.
const LATEST: Duration = Duration::from_secs(253_400_000_000);

pub fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().min(LATEST)
}

/// Whole seconds since 1970.
pub fn seconds(time: SystemTime) -> i64 {
    since_1970(time).as_secs() as i64
}

/// `Fri, 24 May 2013 00:00:00 GMT`
pub fn http(time: SystemTime) -> HeaderValue {
    let text = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + since_1970(time));
    HeaderValue::try_from(text).expect("a date is printable")
}

/// Also takes a numeric zone, as mail dates have.
pub fn parse_http(text: &str) -> Option<SystemTime> {
    let mail =
        || Some(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?.into());
    httpdate::parse_http_date(text).ok().or_else(mail)
}
