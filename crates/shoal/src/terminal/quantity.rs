//! Sizes, times and counts, as people type and read them.

use std::time::Duration;

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// `4096`, `4k`, `64KB`, `2G` or `1.5 TiB`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let scale = |unit: &str| {
        let (letter, rest) = unit.split_at_checked(unit.len().min(1))?;
        match (letter, rest) {
            ("" | "b", "") => Some(1),
            (_, "" | "b" | "i" | "ib") => Some(1 << (10 * ("kmgtpe".find(letter)? + 1))),
            _ => None,
        }
    };
    scaled(text, scale).ok_or_else(|| {
        format!("{text:?} is not a size below 16 EiB: write it as 4096, 4k, 64KB, 2G or 1.5 TiB")
    })
}

/// Seconds, or `500ms`, `90s`, `10m`, `1.5h` or `7d`. Zero is refused.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let scale = |unit: &str| match unit {
        "ms" => Some(1),
        "" | "s" => Some(1000),
        "m" | "min" => Some(60_000),
        "h" => Some(3_600_000),
        "d" => Some(86_400_000),
        _ => None,
    };
    scaled(text, scale).filter(|ms| *ms > 0).map(Duration::from_millis).ok_or_else(|| {
        format!("{text:?} is not a time above zero: write seconds, or 500ms, 10m, 1.5h or 7d")
    })
}

/// A decimal number times its unit, rounded down. In integers, so that large ones stay exact.
fn scaled(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, scale) = (&text[..end], u128::from(scale(text[end..].trim_start())?));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // `4.096` is more likely a thousands mark than four bytes.
    if scale == 1 && number.contains('.') {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale)? / divisor).try_into().ok()
}

/// Three or four digits, and a unit.
pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog2().unwrap_or(0) / 10;
    let (value, unit) = (bytes as f64 / (1u64 << (10 * power)) as f64, UNITS[power as usize]);
    let decimals = if value.fract() == 0.0 { 0 } else { 2usize.saturating_sub(value.log10() as _) };
    format!("{value:.decimals$} {unit}")
}

/// The two largest units of a time: `45s`, `10m`, `1h 30m` or `7d`.
pub fn span(seconds: u64) -> String {
    let parts = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let first = parts.iter().position(|(count, _)| *count > 0).unwrap_or(3);
    match parts[first..] {
        [(count, unit), (rest @ 1.., lesser), ..] => format!("{count}{unit} {rest}{lesser}"),
        _ => format!("{}{}", parts[first].0, parts[first].1),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// `1 pool`, or `2 pools`.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        let cases = [
            ("0", 0),
            ("4096", 4096),
            ("512B", 512),
            ("4k", 4096),
            ("64KB", 64 << 10),
            (" 4 Mi ", 4 << 20),
            ("2G", 2 << 30),
            (".5g", 1 << 29),
            ("1.5 TiB", 3 << 39),
            ("1.5\u{a0}TiB", 3 << 39),
            ("18446744073709551615", u64::MAX),
        ];
        for (text, bytes) in cases {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_doubtful_size_is_refused() {
        let texts =
            ["", "k", ".", "-1", "1,5G", "4.096", "1.2.3M", "4kk", "4bb", "1e3", "16E", "4é"];
        for text in texts {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_is_in_seconds_unless_it_has_a_unit() {
        for (text, ms) in [("10", 10_000), ("0.5", 500), ("250ms", 250), ("1.5 h", 5_400_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["0", "-1", "soon", "1w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_print_with_two_units() {
        let printed = [0, 45, 600, 5401, 604_800].map(span);
        assert_eq!(printed, ["0s", "45s", "10m", "1h 30m", "7d"]);
    }

    #[test]
    fn sizes_print_with_three_digits() {
        let printed = [0, 1023, 4096, 1536, 12_900_000, 500 << 30 | 1, u64::MAX].map(size);
        let expected = ["0 B", "1023 B", "4 KiB", "1.50 KiB", "12.3 MiB", "500 GiB", "16 EiB"];
        assert_eq!(printed, expected);
    }
}
