//! Choosing the page of a listing, of an account or of a container.

mod format;

use std::collections::VecDeque;

pub use format::{Field, Format};

use crate::error::{Error, Result};
use crate::limits::{LISTED_MAX, REVERSED_MAX};
use crate::request::{Query, is_true, number};

/// A name, with its item unless it is a common prefix.
pub type Entry<T> = (String, Option<T>);

/// Entries in order, and if there are more, the name after which to go on.
pub type Batch<T> = (Vec<Entry<T>>, Option<String>);

pub struct Window<'a> {
    pub prefix: String,
    /// Empty for none.
    pub delimiter: &'a str,
    /// It lists the objects in one folder, and no common prefixes.
    pub is_path: bool,
    /// The bounds are not listed. Either may be empty, for none.
    after: &'a str,
    before: &'a str,
    limit: usize,
    is_reversed: bool,
}

impl<'a> Window<'a> {
    pub fn parse(query: &'a Query) -> Result<Self> {
        let get = |name| query.get(name).unwrap_or_default();
        let limit = number(get("limit")).unwrap_or(LISTED_MAX as u64);
        if limit > LISTED_MAX as u64 {
            return Err(Error::precondition(format!("the limit is at most {LISTED_MAX}")));
        }
        let (prefix, delimiter) = match query.get("path") {
            None => (get("prefix").into(), get("delimiter")),
            Some("") => (String::new(), "/"),
            Some(path) => (format!("{}/", path.trim_end_matches('/')), "/"),
        };
        let is_reversed = is_true(get("reverse"));
        let (after, before) = (get("marker"), get("end_marker"));
        let (after, before) = if is_reversed { (before, after) } else { (after, before) };
        Ok(Self {
            prefix,
            delimiter,
            is_path: query.has("path"),
            after,
            before,
            limit: limit as usize,
            is_reversed,
        })
    }

    /// `read` is given a name to start after, and how many entries are of use.
    pub async fn page<T>(
        &self,
        mut read: impl AsyncFnMut(String, usize) -> Result<Batch<T>>,
    ) -> Result<Vec<Entry<T>>> {
        let (mut page, mut seen) = (VecDeque::new(), 0);
        let mut next = Some(self.after.to_owned()).filter(|_| self.limit > 0);
        let is_within = |name: &String| self.before.is_empty() || name.as_str() < self.before;
        while let Some(after) = next {
            let wanted = if self.is_reversed { LISTED_MAX } else { self.limit };
            let (entries, more) = read(after, wanted).await?;
            for entry in entries.into_iter().take_while(|(name, _)| is_within(name)) {
                page.push_back(entry);
                seen += 1;
                if !self.is_reversed && seen == self.limit {
                    return Ok(page.into());
                }
                if seen > self.limit {
                    page.pop_front();
                }
            }
            if seen > REVERSED_MAX {
                return Err(Error::bad(format!(
                    "a reversed listing spans at most {REVERSED_MAX} names; narrow it with prefix or end_marker"
                )));
            }
            next = more.filter(is_within);
        }
        Ok(if self.is_reversed { page.into_iter().rev().collect() } else { page.into() })
    }

    /// The entries after a name, from all the items in order.
    pub fn roll_up<T>(
        &self,
        items: impl Iterator<Item = (String, T)>,
        after: &str,
    ) -> Vec<Entry<T>> {
        let entry = |(name, item): (String, T)| {
            let rest = name.strip_prefix(&self.prefix)?;
            Some(match rest.find(self.delimiter).filter(|_| !self.delimiter.is_empty()) {
                Some(place) => {
                    (name[..self.prefix.len() + place + self.delimiter.len()].to_owned(), None)
                }
                None => (name, Some(item)),
            })
        };
        let mut entries: Vec<_> =
            items.filter_map(entry).filter(|(name, _)| name.as_str() > after).collect();
        entries.dedup_by(|one, other| one.0 == other.0);
        entries
    }
}
