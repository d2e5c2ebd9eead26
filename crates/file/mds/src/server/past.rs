//! Answering the sessions that read a snapshot. Nothing in it changes, so their leases need no record.

use std::rc::Rc;

use super::Server;
use super::requests::{describe_entries, read_entries, unreadable};
use crate::leases::Leases;
use crate::protocol::{Lease, Level, Op, Reply, Sighting};
use crate::rules::{Attempt, Plan, Stop};
use crate::store::{Source, View};
use crate::{Fault, Time};

impl Server {
    pub(super) fn view_of(&self, session: u128) -> Option<Rc<View>> {
        self.sessions.borrow().get(&session)?.view.clone()
    }

    pub(super) async fn read_past(&self, view: &View, op: &Op) -> Result<Reply, Fault> {
        if !op.only_reads() {
            return Err(Fault::ReadOnly);
        }
        let (rows, leases, snapshots) =
            (Source::Past(view), &Leases::default(), &Default::default());
        let mut plan = loop {
            let (now, plan) = (Time::default(), Plan::default());
            let attempt = Attempt {
                rows,
                leases,
                snapshots,
                seed: self.id,
                session: 0,
                ticket: 0,
                now,
                plan,
            };
            match attempt.run(op) {
                Ok(plan) => break plan,
                Err(Stop::Refused(fault)) => return Err(fault),
                Err(Stop::Failed(error)) => return Err(unreadable(error)),
                Err(Stop::Missing(key)) => drop(rows.load(&key).await.map_err(unreadable)?),
            }
        };
        if let Op::List(list) = op {
            describe_entries(rows, read_entries(rows, list).await?, &mut plan.reply)?;
        }
        let sighting = |(ino, inode, _)| {
            let lease = Lease { ino, level: Level::Shared.into(), ..Lease::default() };
            Sighting { ino, inode, lease: Some(lease) }
        };
        Ok(Reply { inodes: plan.shown.into_iter().map(sighting).collect(), ..plan.reply })
    }
}
