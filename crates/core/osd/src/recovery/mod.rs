//! Background work: filling learners, scrubbing, and repairing. The primary drives all of it.
//!
//! `schedule` picks the groups that most need a learner, or have heirs. A `feed` works through its
//! `backlog`, reading `chunk`s from its `source` and passing on the commits that the `tap` collects,
//! and the `learner` stores them. `scrub` compares the members, and gives `mend` what differs, as
//! `suspects` does with what reads found. They reach other OSDs through `remote`, and `server`
//! answers. `pace` makes all of them yield to clients, and `intake` bounds what fills one OSD.

mod backlog;
mod chunk;
mod feed;
mod intake;
mod learner;
mod mend;
mod message;
mod pace;
mod remote;
mod schedule;
mod scrub;
mod server;
mod source;
#[cfg(test)]
pub(crate) mod specimens;
mod suspects;
mod tap;

use std::rc::Rc;

use shoal_io::Task;

pub(crate) use chunk::{READ_ATTEMPTS, overwrite};
pub(crate) use intake::Intake;
pub(crate) use learner::Session;
pub(crate) use pace::Pace;
pub(crate) use remote::Remote;
pub(crate) use schedule::Ledger;
pub(crate) use server::serve;
pub(crate) use suspects::Suspects;
pub(crate) use tap::Tap;

use crate::osd::Osd;
use crate::service::Service;

pub(crate) fn start(service: &Rc<Service>, osd: &Rc<Osd>) -> [Task<()>; 3] {
    [
        service.host.spawn(schedule::run(service.clone(), osd.clone())),
        service.host.spawn(scrub::run(service.clone(), osd.clone())),
        service.host.spawn(suspects::run(service.clone(), osd.clone())),
    ]
}
