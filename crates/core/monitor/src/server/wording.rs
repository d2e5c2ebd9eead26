//! The pieces from which messages for people are made. Each is bounded in length.

use std::fmt;

use shoal_placement::{OsdId, PgId};

/// A message names this many, and counts the rest.
const NAMES_MAX: usize = 8;
const QUOTE_CHARS_MAX: usize = 256;

/// `None` if there are no names.
pub fn list(mut names: impl Iterator<Item = String>) -> Option<String> {
    let shown: Vec<String> = names.by_ref().take(NAMES_MAX).collect();
    match names.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        rest => Some(format!("{} and {rest} more", shown.join(", "))),
    }
}

pub fn osd_list(osds: impl IntoIterator<Item = OsdId>) -> String {
    list(osds.into_iter().map(|osd| format!("osd.{osd}"))).unwrap_or_else(|| "no OSD".into())
}

pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(QUOTE_CHARS_MAX).collect::<String>())
}

pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let tenths = (u128::from(bytes) * 10) >> (power * 10);
    match power {
        0 => format!("{bytes} B"),
        _ => {
            format!("{}.{} {}iB", tenths / 10, tenths % 10, char::from(b" KMGTPE"[power as usize]))
        }
    }
}

pub fn span(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds.div_ceil(60)),
        _ => format!("{} h", seconds.div_ceil(3600)),
    }
}

/// Counts placement groups, and keeps one to show.
#[derive(Default)]
pub struct Tally {
    pub count: u64,
    first: Option<PgId>,
}

impl Tally {
    pub fn add(&mut self, pg: PgId) {
        self.count += 1;
        self.first.get_or_insert(pg);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.count, self.first) {
            (_, None) => f.write_str("no placement group"),
            (1, Some(pg)) => write!(f, "placement group {pg}"),
            (count, Some(pg)) => write!(f, "{count} placement groups (such as {pg})"),
        }
    }
}
