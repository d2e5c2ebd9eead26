//! An open image, and its copy of the header.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use shoal_io::{Host, Instant};
use tokio::sync::Notify;

use crate::catalog::{Commit, Conflict};
use crate::gate::Gate;
use crate::header::Header;
use crate::timing::LEASE;
use crate::view::View;
use crate::{Error, Images, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// An open image or snapshot. Clones share it, and dropping the last one closes it.
///
/// Any number of calls may be in flight. As on a disk, those that overlap in time have no order, and
/// a write that spans objects is not atomic. A write is durable when it returns. One that fails or
/// is dropped may have happened in part, but never lands after a later write.
#[derive(Clone)]
pub struct Image(Rc<Handle>);

struct Handle(Rc<State>);

type Progress = Box<dyn Fn(u64, u64)>;

pub(crate) struct State {
    pub images: Images,
    pub id: u64,
    pub snapshot: Option<u64>,
    pub access: Access,
    view: RefCell<Rc<View>>,
    /// Until then, nothing that the view needs can have been freed.
    pub lease_end: Cell<Instant>,
    pub gate: Gate,
    pub is_closed: Cell<bool>,
    /// The header has changed, or the image has been closed.
    pub changed: Notify,
    progress: RefCell<Option<Progress>>,
}

impl Images {
    /// A snapshot opens only for reading. The lock is not taken before the first write.
    pub async fn open(&self, spec: &Spec, access: Access) -> Result<Image, Error> {
        let header = self.find(spec).await?;
        let snapshot = spec.snapshot.as_ref().map(|name| header.snapshot_named(name));
        let snapshot = snapshot.transpose()?.map(|snapshot| snapshot.id);
        if snapshot.is_some() && access == Access::Write {
            return Err(Error::ReadOnly(format!("the snapshot {spec}")));
        }
        let state = State::new(self, header, snapshot, access)?;
        let watch = state.watch().await;
        state.refresh().await?;
        self.host.spawn(state.clone().keep(watch)).detach();
        Ok(Image(Rc::new(Handle(state))))
    }

    /// Closes the image however `work` ends, so that the next writer need not wait to fence us.
    pub async fn visit<T, E: From<Error>>(
        &self,
        spec: &Spec,
        access: Access,
        work: impl AsyncFnOnce(&Image) -> Result<T, E>,
    ) -> Result<T, E> {
        let image = self.open(spec, access).await?;
        let outcome = work(&image).await;
        if let (Err(error), Ok(_)) = (image.close().await, &outcome) {
            tracing::warn!("{spec} is not closed, so its next writer may have to wait: {error}");
        }
        outcome
    }
}

impl Image {
    pub(crate) fn state(&self) -> &State {
        &self.0.0
    }

    /// As last seen. Another handle's resize shows here before it returns, or else within seconds.
    pub fn size(&self) -> u64 {
        self.state().view().size
    }

    pub fn object_bytes(&self) -> u64 {
        self.state().view().header.object_bytes
    }

    pub fn access(&self) -> Access {
        self.state().access
    }

    /// It follows renames.
    pub fn spec(&self) -> Spec {
        self.state().spec()
    }

    /// Catches up with what other handles have done.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.state().check_open()?;
        self.state().refresh().await.map(drop)
    }

    /// Has shrinking, rolling back and flattening report the objects done, and their total.
    pub fn on_progress(&self, report: impl Fn(u64, u64) + 'static) {
        self.state().progress.replace(Some(Box::new(report)));
    }

    /// Has nothing to wait for: every write that has returned, through any handle, is durable.
    pub async fn flush(&self) -> Result<(), Error> {
        self.state().check_open()
    }

    /// Waits for the writes in flight, and gives up the lock. Later calls on any clone fail.
    pub async fn close(&self) -> Result<(), Error> {
        self.state().mark_closed();
        self.state().release().await
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.mark_closed();
    }
}

impl State {
    pub fn new(
        images: &Images,
        header: Header,
        snapshot: Option<u64>,
        access: Access,
    ) -> Result<Rc<Self>, Error> {
        let (lease_end, is_closed, changed, progress) = Default::default();
        Ok(Rc::new(Self {
            images: images.clone(),
            id: header.id,
            snapshot,
            access,
            view: RefCell::new(Rc::new(View::new(&images.client, header, snapshot)?)),
            lease_end,
            gate: Gate::new(&images.host),
            is_closed,
            changed,
            progress,
        }))
    }

    pub fn host(&self) -> &Host {
        &self.images.host
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    pub fn spec(&self) -> Spec {
        let header = &self.view().header;
        let snapshot = self.snapshot.and_then(|id| header.snapshot(id));
        Spec { snapshot: snapshot.map(|snapshot| snapshot.name.clone()), ..header.spec() }
    }

    pub fn has_lease(&self) -> bool {
        self.host().now() < self.lease_end.get()
    }

    pub fn check_open(&self) -> Result<(), Error> {
        if self.is_closed.get() { Err(Error::Closed) } else { Ok(()) }
    }

    pub fn check_writable(&self) -> Result<(), Error> {
        match self.access {
            Access::Read => Err(Error::ReadOnly(self.spec().to_string())),
            Access::Write => self.check_open(),
        }
    }

    fn mark_closed(&self) {
        self.is_closed.set(true);
        self.changed.notify_waiters();
    }

    /// Counts the objects of a long task as they are done.
    pub fn meter(&self, total: usize) -> impl Fn() {
        let done = Cell::new(0);
        move || {
            done.update(|done| done + 1);
            self.progress.borrow().iter().for_each(|report| report(done.get(), total as u64));
        }
    }

    /// A view that is no older than this call.
    pub async fn refresh(&self) -> Result<Rc<View>, Error> {
        let (catalog, asked) = (&self.images.catalog, self.host().now());
        let revision = catalog.revision(self.id).await?;
        if revision.is_none_or(|revision| revision > self.view().header.revision) {
            let header = catalog.header(self.id).await?;
            let removed =
                || Header { is_removed: true, revision: u64::MAX, ..self.view().header.clone() };
            self.adopt(header.unwrap_or_else(removed))?;
        }
        self.lease_end.update(|end| end.max(asked + LEASE));
        Ok(self.view())
    }

    fn adopt(&self, header: Header) -> Result<(), Error> {
        if header.revision > self.view().header.revision {
            let view = View::new(&self.images.client, header, self.snapshot);
            let view = view.inspect_err(|_| self.lease_end.set(Instant::ZERO))?;
            self.view.replace(Rc::new(view));
            self.changed.notify_waiters();
        }
        Ok(())
    }

    /// Changes the header, atomically. `change` may run again, on a newer one.
    pub async fn amend<T>(
        &self,
        change: impl Fn(&mut Header) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            let view = self.refresh().await?;
            let (old, mut new) = (&view.header, view.header.clone());
            let value = change(&mut new)?;
            if new == *old {
                return Ok(value);
            }
            new.revision += 1;
            match self.images.catalog.commit(Commit::default().replace(old, &new)).await? {
                Ok(()) if new.is_removed => return Ok(value),
                Ok(()) => return self.adopt(new).map(|()| value),
                Err(Conflict::Children(snapshot)) => self.check_childless(old, snapshot).await?,
                Err(Conflict::Stale | Conflict::NameTaken) => {}
            }
        }
    }

    async fn check_childless(&self, header: &Header, id: u64) -> Result<(), Error> {
        let children = self.images.children_of(self.id, id).await?;
        let (Some(first), Some(snapshot)) = (children.first(), header.snapshot(id)) else {
            return Ok(());
        };
        let more = match children.len() {
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        Err(Error::Busy(format!(
            "{} has clones: {first}{more}; remove them, or flatten them and remove the snapshots \
             that they had before",
            header.spec().at(&snapshot.name)
        )))
    }
}
