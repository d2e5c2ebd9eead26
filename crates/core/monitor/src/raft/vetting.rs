//! Keeps from a monitor's Raft whatever it would panic at, or could not apply as the others do.

use std::cmp::Ordering;
use std::io;

use openraft::EntryPayload;
use shoal_placement::{Change, Delta, Release};

use super::store::{damaged, unsupported};
use super::{Entry, LogId, State, Vote};

/// No term or index gets so far, and Raft can count on from it.
const NUMBER_MAX: u64 = 1 << 62;

/// For a vote and the places in a log that come with it.
pub fn numbers(vote: Vote, ids: &[Option<LogId>]) -> io::Result<()> {
    let of_ids = ids.iter().flatten().flat_map(|id| [id.leader_id.term, id.index]);
    if of_ids.chain([vote.leader_id.term]).any(|number| number > NUMBER_MAX) {
        return Err(damaged("a term or an index is larger than any can be"));
    }
    Ok(())
}

/// How two places in one log compare. Raft goes now by their terms, and now by their indexes.
pub fn order(one: Option<LogId>, other: Option<LogId>) -> io::Result<Ordering> {
    let by_index = one.map(|id| id.index).cmp(&other.map(|id| id.index));
    if one.cmp(&other) != by_index {
        return Err(damaged("two entries cannot be of the same log"));
    }
    Ok(by_index)
}

/// `part` is a place in the log that ends at `last`.
pub fn contained(part: Option<LogId>, last: Option<LogId>) -> io::Result<()> {
    if order(part, last)?.is_gt() {
        return Err(damaged("an entry lies beyond the end of its log"));
    }
    Ok(())
}

/// Only an elected leader sends entries or a snapshot, and none that a later leader wrote.
pub fn sender(vote: Vote, last: Option<LogId>) -> io::Result<()> {
    if !vote.committed {
        return Err(damaged("the sender of a log has not been elected"));
    }
    if last.is_some_and(|last| last.leader_id > vote.leader_id) {
        return Err(damaged("a log is of a later term than its sender"));
    }
    Ok(())
}

pub fn state(release: &Release, state: &State) -> io::Result<()> {
    release.reaches(&state.map.levels().nodes).map_err(unsupported)
}

/// A later format can only follow the entry that raises the level, so this never meets one.
pub fn entries(release: &Release, entries: &[Entry]) -> io::Result<()> {
    for entry in entries {
        let EntryPayload::Normal(update) = &entry.payload else { continue };
        let Some(delta) = &update.delta else { continue };
        for change in Delta::decode(delta).map_err(unsupported)?.changes {
            if let Change::SetLevels(levels) = change {
                release.reaches(&levels.nodes).map_err(unsupported)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::Leader;

    #[test]
    fn a_log_is_taken_only_from_an_elected_leader_of_its_term_or_a_later_one() {
        let leader = |term| Leader { term, node_id: 2 };
        let last = |term| Some(LogId::new(leader(term), 7));
        let elected = Vote { leader_id: leader(5), committed: true };
        for sound in [None, last(4), last(5)] {
            sender(elected, sound).unwrap();
        }
        assert!(sender(elected, last(6)).is_err());
        assert!(sender(Vote { committed: false, ..elected }, last(4)).is_err());
    }
}
