//! Taking, naming and removing snapshots. None of it touches an object.

use crate::gate::Purpose;
use crate::header::{self, Chore, Header};
use crate::spec::check_name;
use crate::{Error, Image};

/// They are all in the header, which must stay small enough to be rewritten on a full OSD.
const SNAPSHOTS_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// It cannot be removed.
    Protected,
    Unprotected,
}

fn check_unused(header: &Header, name: &str) -> Result<(), Error> {
    check_name("a snapshot", name)?;
    header.find_snapshot(name).map_or(Ok(()), |_| {
        let spec = header.spec().at(name);
        Err(Error::Exists(format!("the snapshot {spec} exists already; choose another name")))
    })
}

impl Image {
    /// It holds every write that has returned, through any handle, and none that begins later.
    pub async fn create_snapshot(&self, name: &str) -> Result<(), Error> {
        let state = self.state();
        state.check_writable()?;
        check_unused(&state.refresh().await?.header, name)?;
        let create = |header: &mut Header| {
            check_unused(header, name)?;
            if header.snapshots.len() >= SNAPSHOTS_MAX {
                return Err(Error::Invalid(format!(
                    "{} has {SNAPSHOTS_MAX} snapshots, the most there can be; remove some",
                    header.spec()
                )));
            }
            header.last_snapshot += 1;
            header.snapshots.push(header::Snapshot {
                id: header.last_snapshot,
                name: name.into(),
                size: header.size,
                overlap: header.overlap,
                created_s: state.images.wall_s(),
                is_protected: false,
            });
            Ok(())
        };
        state.alone(Purpose::Upkeep, async |turn| turn.amend(create).await).await
    }

    /// Refuses one that has clones. [The collector](crate::Images::collect) frees the space.
    pub async fn remove_snapshot(&self, name: &str) -> Result<(), Error> {
        let state = self.state();
        state.check_writable()?;
        let remove = |header: &mut Header| {
            let (place, spec) = (header.find_snapshot(name)?, header.spec().at(name));
            let snapshot = &header.snapshots[place];
            if snapshot.is_protected {
                let remedy = format!("`shoal image snap unprotect {spec}` lifts that");
                return Err(Error::Busy(format!("{spec} is protected; {remedy}")));
            }
            let is_free = header.chore != Some(Chore::RollBack(snapshot.id));
            if is_free {
                header.retired = header.retired.max(header.snapshots.remove(place).id);
            }
            Ok(is_free)
        };
        while !state.amend(remove).await? {
            // Taking the lock finishes the rollback.
            state.alone(Purpose::Upkeep, async |_| Ok(())).await?;
        }
        Ok(())
    }

    pub async fn rename_snapshot(&self, name: &str, new_name: &str) -> Result<(), Error> {
        self.state().check_writable()?;
        let rename = |header: &mut Header| {
            let place = header.find_snapshot(name)?;
            check_unused(header, new_name).map(|()| header.snapshots[place].name = new_name.into())
        };
        self.state().amend(rename).await
    }

    /// Clones need no protection: a snapshot that has any is never removed.
    pub async fn protect_snapshot(&self, name: &str, protection: Protection) -> Result<(), Error> {
        self.state().check_writable()?;
        let protect = |header: &mut Header| {
            let place = header.find_snapshot(name)?;
            header.snapshots[place].is_protected = protection == Protection::Protected;
            Ok(())
        };
        self.state().amend(protect).await
    }
}
