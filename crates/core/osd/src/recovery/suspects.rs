//! The objects in which reads met damage. A primary repairs them, and other members tell it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use shoal_ops::ObjectName;
use shoal_pg::{Seat, State};
use shoal_placement::PoolId;
use tokio::sync::Notify;

use super::mend::mend;
use super::message::Ask;
use super::remote::Remote;
use crate::osd::Osd;
use crate::service::Service;
use crate::tenure::{Setback, Tenure};

/// More than this are left for the next read, or scrub, to find.
const SUSPECTS_MAX: usize = 1024;

#[derive(Default)]
pub(crate) struct Suspects {
    /// The first is being dealt with.
    queue: RefCell<VecDeque<(PoolId, ObjectName)>>,
    added: Notify,
}

impl Suspects {
    pub fn add(&self, pool: PoolId, object: &ObjectName) {
        let (mut queue, suspect) = (self.queue.borrow_mut(), (pool, object.clone()));
        // The first may have changed since its check began.
        if queue.len() < SUSPECTS_MAX && !queue.iter().skip(1).any(|queued| *queued == suspect) {
            queue.push_back(suspect);
            self.added.notify_one();
        }
    }

    /// Adds an object, and gives its repair a moment.
    pub async fn mend(&self, service: &Service, pool: PoolId, object: &ObjectName) {
        tracing::trace!(target: "rare", "a request meets a damaged block");
        self.add(pool, object);
        let is_queued =
            || self.queue.borrow().iter().any(|queued| queued.0 == pool && queued.1 == *object);
        service.wait_for(|| (!is_queued()).then_some(())).await;
    }
}

pub(super) async fn run(service: Rc<Service>, osd: Rc<Osd>) {
    let suspects = &osd.suspects;
    loop {
        let first = suspects.queue.borrow().front().cloned();
        let Some((pool, object)) = first else {
            suspects.added.notified().await;
            continue;
        };
        if let Err(setback) = deal_with(&service, &osd, pool, &object).await {
            tracing::debug!("osd.{} cannot repair {object} now: {setback}", osd.id);
        }
        suspects.queue.borrow_mut().pop_front();
        service.changed.notify_waiters();
    }
}

async fn deal_with(
    service: &Rc<Service>,
    osd: &Rc<Osd>,
    pool: PoolId,
    object: &ObjectName,
) -> Result<(), Setback> {
    let map = service.map();
    let (pg, record) = map.locate(pool, object.name_hash()).ok_or(Setback::Ended)?;
    let tenure = Tenure::new(service, osd, pg)?;
    if tenure.inspect(|replica| replica.group.state())? != State::Active {
        return Err(Setback::Ended);
    }
    let primary = Seat { osd: record.primary_osd(), position: record.primary };
    match primary == tenure.seat() {
        true => mend(&tenure, object).await.map(drop),
        false => Remote::member(&tenure, primary).ask(Ask::Suspect(object.into())).await.map(drop),
    }
}
