//! The reactors of a process, and the parts of nodes that run on them.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU16;
use std::rc::Rc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use shoal_io::{Host, Reactor};
use tokio::sync::oneshot;

/// At most one for each core, and one apart for monitors. A thread starts only when it is first
/// given work. Clones share them.
#[derive(Clone)]
pub struct Reactors {
    started: Rc<RefCell<Vec<Reactor>>>,
    apart: Rc<RefCell<Option<Reactor>>>,
    count_max: usize,
    turn: Rc<Cell<usize>>,
}

/// Something that runs on a reactor. Dropping this tells it to stop, and does not wait.
pub struct Part {
    stop: oneshot::Sender<()>,
    end: BoxFuture<'static, Result<()>>,
}

/// Resolves when a part should stop.
pub type Stop = oneshot::Receiver<()>;

impl Reactors {
    pub fn new(cores: Option<NonZeroU16>) -> Self {
        let cores = cores.unwrap_or(NonZeroU16::MAX).get();
        Self {
            started: Rc::default(),
            apart: Rc::default(),
            count_max: shoal_io::cores().min(cores.into()),
            turn: Rc::default(),
        }
    }

    pub fn count_max(&self) -> usize {
        self.count_max
    }

    /// Calls `start` on the next reactor in turn, and leaves it running the future that gives.
    pub async fn start<S, F>(&self, start: S) -> Result<Part>
    where
        S: FnOnce(Host, Stop) -> Result<F> + Send + 'static,
        F: Future<Output = Result<()>> + 'static,
    {
        let index = self.turn.get() % self.count_max;
        if index == self.started.borrow().len() {
            self.started.borrow_mut().push(Reactor::start(&format!("reactor-{index}"))?);
        }
        self.turn.update(|turn| turn + 1);
        let starting = Part::start(&self.started.borrow()[index], start);
        starting.await
    }

    /// Like [`start`](Self::start), on the reactor that carries no data, and so is never kept from
    /// its timers.
    pub async fn start_apart<S, F>(&self, start: S) -> Result<Part>
    where
        S: FnOnce(Host, Stop) -> Result<F> + Send + 'static,
        F: Future<Output = Result<()>> + 'static,
    {
        let reactor = self.apart.take().map_or_else(|| Reactor::start("monitor"), Ok)?;
        let starting = Part::start(self.apart.borrow_mut().insert(reactor), start);
        starting.await
    }
}

impl Part {
    fn start<S, F>(reactor: &Reactor, start: S) -> impl Future<Output = Result<Self>> + use<S, F>
    where
        S: FnOnce(Host, Stop) -> Result<F> + Send + 'static,
        F: Future<Output = Result<()>> + 'static,
    {
        let ((stop, stopped), (started, has_started)) = (oneshot::channel(), oneshot::channel());
        let end = reactor.run(async move |host| {
            let life = start(host, stopped)?;
            let _ = started.send(());
            life.await
        });
        async move {
            match has_started.await {
                Ok(()) => Ok(Self { stop, end }),
                Err(_) => Err(end.await.expect_err("only a failure comes before the start")),
            }
        }
    }

    /// Tells it at once, and resolves when it has ended.
    pub fn stop(self) -> impl Future<Output = Result<()>> {
        drop(self.stop);
        self.end
    }
}
