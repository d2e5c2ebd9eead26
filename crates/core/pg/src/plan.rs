//! Deciding, from every member's report, where the log stands at the start of a term.

use std::fmt;

use shoal_placement::Term;

use crate::{EntryId, Index, Report, Seat};

/// Why a group cannot go on with these members. Nothing has been changed or dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Halt {
    /// This member has lost entries that others have already applied, or its copy is not whole.
    Behind(Seat),
    /// This member has committed entries that the newest log does not hold.
    Diverged(Seat),
    /// Fewer than k members hold an entry that one of them has committed.
    CutBelowCommit { cut: Index, committed: Index },
    /// The disk has promised a later term than the map knows.
    StaleMap { promised: Term },
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Behind(seat) => write!(f, "{seat} has lost committed writes"),
            Self::Diverged(seat) => {
                write!(f, "{seat} has another history than the rest")
            }
            Self::CutBelowCommit { cut, committed } => {
                write!(
                    f,
                    "write {committed} is committed, but too few shards hold those after {cut}"
                )
            }
            Self::StaleMap { promised } => {
                write!(f, "the disk has seen epoch {promised}, which the monitors have lost")
            }
        }
    }
}

pub(crate) struct Plan {
    /// The end of the longest prefix that k members hold. It is committed; the rest is dropped.
    pub cut: Index,
    /// The latest entry that any of them has committed.
    pub committed: Index,
    /// How much of its own log each member keeps, in the order of the reports.
    pub keep: Vec<Index>,
    /// Each entry that must be made for somebody, with the k or more members that hold it.
    pub sources: Vec<(EntryId, Vec<Seat>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Aim {
    /// Entries are made for the members that lack them.
    Begin,
    /// Nothing is decided. All that is undecided is made for learners.
    Freeze,
}

impl Report {
    fn last(&self) -> EntryId {
        let index = Index(self.committed.index.0 + self.prepared.len() as u64);
        EntryId { term: self.prepared.last().copied().unwrap_or(self.committed.term), index }
    }

    fn term_at(&self, index: Index) -> Option<Term> {
        match index.0.checked_sub(self.committed.index.0)? {
            0 => Some(self.committed.term),
            after => self.prepared.get(after as usize - 1).copied(),
        }
    }

    /// The last index that both logs hold alike. Logs that agree on an entry agree on all before it.
    fn agreement(&self, other: &Self) -> Option<Index> {
        let mut own = (self.committed.index.0..=self.last().index.0).rev().map(Index);
        own.find(|index| self.term_at(*index) == other.term_at(*index))
    }
}

/// Takes the first disputed entry, and all that follow it, out of the reports, and returns it.
/// Whoever disputes an entry has not acknowledged it, so no client has been told of these.
pub(crate) fn strike_disputed(all: &mut [(Seat, Option<Report>)]) -> Option<EntryId> {
    let reports = || all.iter().filter_map(|(_, report)| report.as_ref());
    let committed = reports().map(|report| report.committed.index).max()?;
    let disputed = |report: &Report| {
        let index = report.disputed.filter(|index| *index > committed)?;
        Some(EntryId { term: report.term_at(index)?, index })
    };
    let first = reports().filter_map(disputed).min_by_key(|id| id.index)?;
    for report in all.iter_mut().filter_map(|(_, report)| report.as_mut()) {
        if report.term_at(first.index) == Some(first.term) {
            report.prepared.truncate((first.index.0 - report.committed.index.0 - 1) as usize);
        }
    }
    Some(first)
}

/// The member whose log holds all that any other does. The first in `reports` wins a tie.
pub(crate) fn newest<'a>(reports: &[(Seat, &'a Report)]) -> Option<(Seat, &'a Report)> {
    reports.iter().rev().copied().max_by_key(|(_, report)| report.last())
}

/// Sources are taken in the order of `reports`, so the primary's own should come first.
pub(crate) fn plan(k: usize, reports: &[(Seat, &Report)], aim: Aim) -> Result<Plan, Halt> {
    let (_, newest) = newest(reports).expect("the primary is a member");
    let agreement = |(seat, report): &(Seat, &Report)| {
        report.agreement(newest).ok_or(match report.last().index < newest.committed.index {
            true => Halt::Behind(*seat),
            false => Halt::Diverged(*seat),
        })
    };
    let held = reports.iter().map(agreement).collect::<Result<Vec<_>, _>>()?;

    // Not the prefix that all hold: one rotten tail would then erase an acknowledged write everywhere.
    let mut longest_first = held.clone();
    longest_first.sort_by(|a, b| b.cmp(a));
    let (cut, shortest) = (longest_first[k - 1], longest_first[held.len() - 1]);
    let committed =
        reports.iter().map(|(_, report)| report.committed.index).max().unwrap_or_default();
    if cut < committed {
        return Err(Halt::CutBelowCommit { cut, committed });
    }

    let members = || reports.iter().zip(&held);
    let behind = || {
        let shortest = members().find(|(_, held)| **held == shortest).expect("it is one of them");
        Halt::Behind(shortest.0.0)
    };
    let after = match aim {
        Aim::Begin => shortest,
        Aim::Freeze if shortest < committed => return Err(behind()),
        Aim::Freeze => committed,
    };
    let mut sources = Vec::new();
    for index in (after.0 + 1..=cut.0).map(Index) {
        let holders = members()
            .filter(|((_, report), held)| report.committed.index < index && index <= **held);
        let holders: Vec<Seat> = holders.map(|((seat, _), _)| *seat).collect();
        if holders.len() < k {
            return Err(behind());
        }
        let term = newest.term_at(index).expect("the newest log holds all that others agree with");
        sources.push((EntryId { term, index }, holders));
    }
    Ok(Plan { cut, committed, keep: held.iter().map(|held| cut.min(*held)).collect(), sources })
}

#[cfg(test)]
mod tests {
    use shoal_placement::{OsdId, Position};

    use super::*;

    /// Both logs end at 5, and the second disputes 4.
    fn cut(committed_by_first: u64) -> Index {
        let member = |position: u8, committed: u64, disputed| {
            let prepared = vec![Term(1); 5 - committed as usize];
            let committed = EntryId { term: Term(1), index: Index(committed) };
            let seat = Seat { osd: OsdId(position.into()), position: Position(position) };
            (seat, Some(Report { committed, prepared, disputed }))
        };
        let mut all = [member(0, committed_by_first, None), member(1, 2, Some(Index(4)))];
        strike_disputed(&mut all);
        let reports = all.each_ref().map(|(seat, report)| (*seat, report.as_ref().unwrap()));
        plan(1, &reports, Aim::Begin).unwrap().cut
    }

    #[test]
    fn a_term_begins_before_a_disputed_entry_unless_that_is_committed() {
        assert_eq!([2, 3, 4].map(cut), [3, 3, 5].map(Index));
    }
}
