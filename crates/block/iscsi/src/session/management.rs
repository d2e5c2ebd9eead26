//! Task management. It is answered only when the tasks that it aborts can change nothing more.

use std::rc::Rc;

use futures_util::future::try_join_all;

use super::{Parcel, Session};
use crate::pdu::{Header, field, flag, response};
use crate::tasks::{Abort, Task};
use crate::unit::{Path, Reset};

const ABORT_TASK: u8 = 1;
const ABORT_TASK_SET: u8 = 2;
/// The same, since each session has a task set of its own.
const CLEAR_TASK_SET: u8 = 4;
const UNIT_RESET: u8 = 5;
const WARM_RESET: u8 = 6;
const COLD_RESET: u8 = 7;
const REASSIGN: u8 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Complete = 0,
    NoSuchTask = 1,
    NoSuchUnit = 2,
    NoReassignment = 4,
    NotSupported = 5,
    Rejected = 255,
}

impl Session {
    pub(super) fn begin_management(self: &Rc<Self>, header: Header, parcel: Parcel) {
        let (session, function) = (self.clone(), header.flags() & 0x7f);
        // At once, so that commands which come after it are spared.
        let mut verdict = self.abort(function, &header);
        self.managing.borrow_mut().insert(header.tag());
        let life = async move {
            if verdict == Verdict::Complete {
                verdict = session.reset(function, &header).await;
                session.tasks.drain().await;
            }
            session.managing.borrow_mut().remove(&header.tag());
            let reply = header.answer(response::MANAGEMENT, flag::FINAL);
            session.post(vec![reply.with(field::RESPONSE, [verdict as u8]).bare()], parcel);
            if function == COLD_RESET {
                session.tasks.close();
            }
        };
        self.server.host.spawn(life).detach();
    }

    fn abort(&self, function: u8, header: &Header) -> Verdict {
        let abort = |is_meant: &dyn Fn(&Task) -> bool| self.tasks.abort(Abort::Silent, is_meant);
        let (tag, number) =
            (header.word(field::REFERENCED_TAG), header.word(field::REFERENCED_NUMBER));
        let overtaken = self.window.overtaken_by(header);
        match function {
            ABORT_TASK if self.managing.borrow().contains(&tag) => return Verdict::Rejected,
            ABORT_TASK if abort(&|task| task.tag == tag) => {}
            ABORT_TASK if overtaken.contains(&number) => self.window.plug(number),
            ABORT_TASK => return Verdict::NoSuchTask,
            ABORT_TASK_SET | CLEAR_TASK_SET | UNIT_RESET => {
                let (Some(lun), Some(_)) = (header.lun(), self.nexus().path(header.lun())) else {
                    return Verdict::NoSuchUnit;
                };
                abort(&|task| task.lun == Some(lun));
                self.window.doom(&overtaken, lun);
            }
            WARM_RESET | COLD_RESET => {
                abort(&|_| true);
                overtaken.iter().for_each(|number| self.window.plug(*number));
            }
            REASSIGN => return Verdict::NoReassignment,
            _ => return Verdict::NotSupported,
        }
        Verdict::Complete
    }

    async fn reset(&self, function: u8, header: &Header) -> Verdict {
        let nexus = self.nexus();
        let (paths, reset): (Vec<&Path>, _) = match function {
            UNIT_RESET => (nexus.path(header.lun()).into_iter().collect(), Reset::Unit),
            WARM_RESET => (nexus.paths().collect(), Reset::Warm),
            COLD_RESET => (nexus.paths().collect(), Reset::Cold),
            _ => return Verdict::Complete,
        };
        match try_join_all(paths.into_iter().map(|path| path.reset(reset))).await {
            Ok(_) => Verdict::Complete,
            Err(error) => {
                tracing::warn!("a reset of {} has failed: {error}", nexus.target);
                Verdict::Rejected
            }
        }
    }
}
