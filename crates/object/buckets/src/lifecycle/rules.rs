//! The rules, and when they fall due. These are also the stored records.

use std::time::{Duration, SystemTime};

use prost::Message;

use crate::format::{milliseconds, time};
use crate::{Bucket, Tag};

/// A rule that is turned off is not among the bucket's.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Rule {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub filter: Filter,
    /// For the latest version, from when it was written.
    #[prost(message, repeated, tag = "3")]
    pub current: Vec<Step>,
    /// For the others, from when the next was written.
    #[prost(message, repeated, tag = "4")]
    pub noncurrent: Vec<Step>,
    /// A delete marker that hides nothing goes at once.
    #[prost(bool, tag = "5")]
    pub drops_lone_markers: bool,
    #[prost(uint32, optional, tag = "6")]
    pub abort_uploads_after_days: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Filter {
    #[prost(string, tag = "1")]
    pub prefix: String,
    #[prost(message, repeated, tag = "2")]
    pub tags: Vec<Tag>,
    #[prost(uint64, optional, tag = "3")]
    pub size_above: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    pub size_below: Option<u64>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Step {
    /// Without one it is never due.
    #[prost(oneof = "Deadline", tags = "1, 2")]
    pub deadline: Option<Deadline>,
    /// The storage class to move to. Without one, the version is deleted.
    #[prost(string, optional, tag = "3")]
    pub class: Option<String>,
    /// So many of the newest noncurrent versions are spared.
    #[prost(uint32, tag = "4")]
    pub spared: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Oneof)]
pub enum Deadline {
    #[prost(uint32, tag = "1")]
    Days(u32),
    /// Milliseconds since 1970.
    #[prost(uint64, tag = "2")]
    Date(u64),
}

impl Deadline {
    /// As on AWS, an age runs out at the midnight after.
    pub(super) fn due_ms(self, since: SystemTime, day: Duration) -> u64 {
        let day_ms = (day.as_millis() as u64).max(1);
        match self {
            Self::Days(days) => {
                let end_ms = milliseconds(since).saturating_add(u64::from(days) * day_ms);
                end_ms.checked_next_multiple_of(day_ms).unwrap_or(u64::MAX)
            }
            Self::Date(ms) => ms,
        }
    }
}

impl Filter {
    /// Apart from its tags.
    pub(super) fn may_take(&self, key: &[u8], size: u64) -> bool {
        key.starts_with(self.prefix.as_bytes())
            && self.size_above.is_none_or(|bound| size > bound)
            && self.size_below.is_none_or(|bound| size < bound)
    }

    pub(super) fn takes_tags(&self, tags: &[Tag]) -> bool {
        self.tags.iter().all(|tag| tags.contains(tag))
    }
}

impl Bucket {
    /// When a rule will delete the latest version of a key, and which rule.
    pub fn expiry(
        &self,
        key: &[u8],
        size: u64,
        modified: SystemTime,
        tags: &[Tag],
    ) -> Option<(SystemTime, String)> {
        let (profile, day) = (self.profile(), self.gateway().settings.day);
        let rules = profile.configuration().lifecycle.iter();
        let rules =
            rules.filter(|rule| rule.filter.may_take(key, size) && rule.filter.takes_tags(tags));
        let ends = rules.flat_map(|rule| {
            let deletions = rule.current.iter().filter(|step| step.class.is_none());
            deletions.filter_map(move |step| Some((step.deadline?.due_ms(modified, day), &rule.id)))
        });
        ends.min().map(|(ms, id)| (time(ms), id.clone()))
    }
}
