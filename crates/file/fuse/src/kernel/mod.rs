//! What the kernel has cached, and taking that back when a lease is lost.
//!
//! Without attributes the kernel asks for them before any read, and drops a file's pages itself if its
//! time has changed. A notice about pages serves mappings, and writers that put the time back.
//!
//! Any notice makes the kernel ignore an answer about attributes that is on its way, and go on with the
//! size that it had. That does no harm if that size was right when the lease went. So notices go at once
//! only for a *calm* inode, whose attributes have long been known. The kernel may keep no others, and
//! their pages are taken back when they are next opened or locked, or have been left alone. Such a late
//! notice waits for any answer that is known to be on its way.
//!
//! A notice about an inode that the kernel has yet to make is lost, and nothing says so. So the answer to
//! a lookup may be kept only once the kernel has asked about the inode itself.
//!
//! It keeps only the names of directories. It asks for a file's each time, and gets the answer from this
//! process's cache.

#[cfg(test)]
mod tests;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fuser::INodeNo;
use shoal_fs::{Attributes, Found, Ino, Inode, Kind, Name};
use shoal_io::{Host, Instant};
use tokio::sync::Notify;

use crate::notices::{Notices, Progress};

const CALM_AFTER: Duration = Duration::from_secs(1);
/// For the program that has asked to wake, and take an answer.
const LANDING_TIME: Duration = Duration::from_millis(250);
/// How often, and how many times, a program that catches up looks for an answer to be given.
const ANSWER_POLL: Duration = Duration::from_millis(1);
const ANSWER_POLLS_MAX: u32 = 500;

#[derive(Default)]
pub struct Kernel {
    link: OnceCell<Link>,
    known: RefCell<BTreeMap<Ino, Known>>,
    /// The files whose pages are yet to be taken back, and when.
    suspects: RefCell<BTreeMap<Ino, Instant>>,
    suspected: Notify,
}

struct Link {
    host: Host,
    notices: Box<dyn Notices>,
    root: Ino,
}

#[derive(Default)]
struct Known {
    lookups: u64,
    /// The kernel has asked for its attributes, and not been heard to drop it since.
    is_made: bool,
    /// Those for its attributes that have no answer yet.
    questions: u32,
    subdirectories: BTreeSet<Bytes>,
    calm: Calm,
    may_have_pages: bool,
    notice: Option<Arc<Progress>>,
    /// Of one that programs can hold without our hearing of it, such as a pipe.
    last_seen: Option<Box<Inode>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Calm {
    /// The kernel's attributes are right, and it asks for them each time.
    #[default]
    Known,
    /// It may keep them.
    Kept,
    /// They may be old.
    Lost,
    /// It was told the right ones then.
    Told(Instant),
}

/// The kernel waits for an inode's attributes until this is dropped.
pub(crate) struct Question<'a>(&'a Kernel, Ino);

impl Drop for Question<'_> {
    fn drop(&mut self) {
        if let Some(known) = self.0.known.borrow_mut().get_mut(&self.1) {
            known.questions = known.questions.saturating_sub(1);
        }
    }
}

impl Kernel {
    pub(crate) fn attach(&self, host: Host, notices: Box<dyn Notices>, root: Ino) {
        self.known.borrow_mut().insert(root, Known { lookups: 1, ..Known::default() });
        let _ = self.link.set(Link { host, notices, root });
    }

    /// For what only the kernel's requests lead to.
    fn link(&self) -> &Link {
        self.link.get().expect("it is mounted")
    }

    fn root(&self) -> Ino {
        self.link.get().map_or(shoal_fs::ROOT, |link| link.root)
    }

    /// The mounted directory has the kernel's first number.
    pub(crate) fn ino(&self, node: INodeNo) -> Ino {
        if node == INodeNo::ROOT { self.root() } else { node.0 }
    }

    pub(crate) fn node(&self, ino: Ino) -> INodeNo {
        if ino == self.root() { INodeNo::ROOT } else { INodeNo(ino) }
    }

    /// For `Options::on_loss` of the file system.
    pub fn take_back(&self, ino: Ino) {
        let mut all = self.known.borrow_mut();
        let Some((link, known)) = self.link.get().zip(all.get_mut(&ino)) else { return };
        let was_kept = std::mem::replace(&mut known.calm, Calm::Lost) == Calm::Kept;
        if was_kept {
            link.notices.drop_attributes(self.node(ino));
        }
        for name in std::mem::take(&mut known.subdirectories) {
            link.notices.drop_name(self.node(ino), name);
        }
        if known.may_have_pages && was_kept {
            drop(all);
            self.drop_pages(ino);
        } else if known.may_have_pages {
            self.suspect(ino);
        }
    }

    fn suspect(&self, ino: Ino) {
        self.suspects.borrow_mut().insert(ino, self.link().host.now() + CALM_AFTER);
        self.suspected.notify_one();
    }

    pub(crate) fn question(&self, ino: Ino) -> Question<'_> {
        if let Some(known) = self.known.borrow_mut().get_mut(&ino) {
            (known.is_made, known.questions) = (true, known.questions + 1);
        }
        Question(self, ino)
    }

    fn owes_answer(&self, ino: Ino) -> bool {
        self.known.borrow().get(&ino).is_some_and(|known| known.questions > 0)
    }

    pub(crate) fn drop_pages(&self, ino: Ino) {
        self.suspects.borrow_mut().remove(&ino);
        if let Some(known) = self.known.borrow_mut().get_mut(&ino)
            && known.notice.as_ref().is_none_or(|notice| notice.has_begun())
        {
            known.notice = Some(self.link().notices.drop_pages(self.node(ino)));
        }
    }

    /// For `Options::before_release`.
    pub fn until_told(self: &Rc<Self>, ino: Ino) -> impl Future<Output = ()> + use<> {
        let (kernel, notice) =
            (self.clone(), self.known.borrow().get(&ino).and_then(|it| it.notice.clone()));
        async move {
            if let Some(notice) = notice {
                notice.wait(&kernel.link().host).await;
            }
        }
    }

    /// Takes back a file's pages now, if that has been put off.
    pub(crate) async fn catch_up(self: &Rc<Self>, ino: Ino) {
        let (is_suspect, mut polls) =
            (|| self.suspects.borrow().contains_key(&ino), 0..ANSWER_POLLS_MAX);
        while is_suspect() && self.owes_answer(ino) && polls.next().is_some() {
            self.link().host.sleep(ANSWER_POLL).await;
        }
        if is_suspect() {
            self.drop_pages(ino);
        }
        self.until_told(ino).await;
    }

    pub(crate) async fn watch_suspects(&self) -> Infallible {
        let host = &self.link().host;
        loop {
            while self.suspects.borrow().is_empty() {
                self.suspected.notified().await;
            }
            host.sleep(CALM_AFTER / 4).await;
            let is_due = |ino: &Ino, at: &mut Instant| *at <= host.now() && !self.owes_answer(*ino);
            let due = Vec::from_iter(self.suspects.borrow_mut().extract_if(.., is_due));
            due.into_iter().for_each(|(ino, _)| self.drop_pages(ino));
        }
    }

    /// Notes that a file is opened. False if the kernel must then drop its pages.
    pub(crate) fn open(&self, ino: Ino) -> bool {
        let mut all = self.known.borrow_mut();
        let Some(known) = all.get_mut(&ino) else { return true };
        known.may_have_pages = known.last_seen.is_none();
        let was_suspect = self.suspects.borrow_mut().remove(&ino).is_some();
        if was_suspect && !known.is_made {
            self.link().notices.drop_attributes(self.node(ino));
        }
        !was_suspect && known.notice.as_ref().is_none_or(|it| it.has_ended())
    }

    /// Notes that the kernel is told of attributes. Returns how long it may keep them.
    pub(crate) fn show(&self, Attributes { ino, inode, good_for }: &Attributes) -> Duration {
        let (mut all, now) = (self.known.borrow_mut(), self.link().host.now());
        let Some(known) = all.get_mut(ino) else { return Duration::ZERO };
        if inode.kind() != Kind::File {
            known.last_seen =
                Some(Box::new(Inode { xattrs: BTreeMap::new(), links: 0, ..inode.clone() }));
        }
        if known.calm == Calm::Lost
            && let Some(due) = self.suspects.borrow_mut().get_mut(ino)
        {
            *due = (*due).max(now + LANDING_TIME);
        }
        known.calm = match known.calm {
            _ if good_for.is_zero() && known.calm != Calm::Kept => Calm::Lost,
            Calm::Lost => Calm::Told(now),
            Calm::Told(then) if now - then < CALM_AFTER => Calm::Told(then),
            Calm::Known | Calm::Kept | Calm::Told(_) => Calm::Kept,
        };
        if known.calm == Calm::Kept { *good_for } else { Duration::ZERO }
    }

    /// What is left of an inode that has been deleted.
    pub(crate) fn remains(&self, ino: Ino) -> Option<Attributes> {
        let inode = *self.known.borrow().get(&ino)?.last_seen.clone()?;
        Some(Attributes { ino, inode, good_for: Duration::ZERO })
    }

    /// Notes that the kernel is told of a name. Returns how long it may keep the attributes and the name.
    pub(crate) fn tell(&self, name: &Name, found: &Found) -> (Duration, Duration) {
        let ino = found.attributes.ino;
        self.known.borrow_mut().entry(ino).or_default().lookups += 1;
        let mut attributes = self.show(&found.attributes);
        let mut all = self.known.borrow_mut();
        if let Some(new) = all.get_mut(&ino).filter(|it| !it.is_made && it.calm == Calm::Kept) {
            (new.calm, attributes) = (Calm::Known, Duration::ZERO);
        }
        let is_kept = found.attributes.inode.is_directory() && !found.good_for.is_zero();
        let Some(directory) = all.get_mut(&name.directory).filter(|_| is_kept) else {
            return (attributes, Duration::ZERO);
        };
        directory.subdirectories.insert(name.name.clone());
        (attributes, found.good_for)
    }

    /// The kernel has dropped a name, or moved it along with its lifetime. True if it was a directory's.
    pub(crate) fn unname(&self, name: &Name) -> bool {
        self.known
            .borrow_mut()
            .get_mut(&name.directory)
            .is_some_and(|it| it.subdirectories.remove(&name.name))
    }

    pub(crate) fn expire(&self, name: &Name) {
        self.link().notices.drop_name(self.node(name.directory), name.name.clone());
    }

    pub(crate) fn forget(&self, ino: Ino, lookups: u64) {
        let mut all = self.known.borrow_mut();
        let Some(known) = all.get_mut(&ino) else { return };
        known.lookups = known.lookups.saturating_sub(lookups);
        if known.lookups == 0 {
            all.remove(&ino);
        } else if std::mem::take(&mut known.is_made) {
            // A lookup has crossed this, so the kernel makes the inode anew, with attributes that it may
            // keep. A notice may have come too early for that, and this one still may.
            known.calm = Calm::Lost;
            self.link().notices.drop_attributes(self.node(ino));
            self.suspect(ino);
        }
    }
}
