//! The `Range` header of a read, and the stricter range of a part's copy.

use std::ops::Range;

use http::header::CONTENT_RANGE;

use crate::error::{Code, Error, Result};
use crate::request::number;
use crate::response::ascii;

fn bounds(header: &str) -> Option<(&str, &str)> {
    let (unit, range) = header.split_once('=')?;
    range.trim_ascii().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))
}

fn unsatisfiable(header: &str, size: u64) -> Error {
    Code::InvalidRange
        .because(format!("the range lies beyond the object's {size} bytes"))
        .detail("RangeRequested", header)
        .detail("ActualObjectSize", size)
        .header(CONTENT_RANGE, ascii(format!("bytes */{size}")))
}

/// `None` means the whole object. As on AWS, that is the answer to bad syntax and to several ranges.
pub fn of_read(header: &str, size: u64) -> Result<Option<Range<u64>>> {
    let Some((first, last)) = bounds(header) else { return Ok(None) };
    let range = match (number(first), number(last)) {
        (Some(first), Some(last)) if first <= last => first..size.min(last.saturating_add(1)),
        (Some(first), None) if last.is_empty() => first..size,
        // The tail of an empty object is all of it, which no Content-Range can say.
        (None, Some(1..)) if first.is_empty() && size == 0 => return Ok(None),
        (None, Some(count)) if first.is_empty() => size.saturating_sub(count)..size,
        _ => return Ok(None),
    };
    if range.is_empty() { Err(unsatisfiable(header, size)) } else { Ok(Some(range)) }
}

pub fn of_copy(header: &str, size: u64) -> Result<Range<u64>> {
    match bounds(header).map(|(first, last)| (number(first), number(last))) {
        Some((Some(first), Some(last))) if first <= last && last < size => Ok(first..last + 1),
        Some((Some(first), Some(last))) if first <= last => Err(unsatisfiable(header, size)),
        _ => Err(Code::InvalidArgument.because("x-amz-copy-source-range must be bytes=FIRST-LAST")),
    }
}
