//! The drivers of one process, each on a thread of its own.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use shoal_client::Config;
use shoal_io::Reactor;
use tokio::sync::{mpsc, oneshot};

use crate::Error;
use crate::driver::{Driver, Order};
use crate::error::ensure;
use crate::job::{Dataset, THREADS_MAX};
use crate::tally::Tally;

type Errand = (Order, oneshot::Sender<Result<Tally, Error>>);

/// Dropping it ends the threads, and leaves their data. [`Order::Finish`] does not.
pub(crate) struct Crew {
    hands: Vec<(mpsc::Sender<Errand>, Reactor)>,
    halt: Arc<AtomicBool>,
}

impl Crew {
    /// The threads are numbered throughout a run. Each opens its target with its first order.
    pub fn start(
        config: Option<&Config>,
        dataset: &Dataset,
        threads: Range<u32>,
    ) -> Result<Self, Error> {
        dataset.check()?;
        ensure(threads.len() <= THREADS_MAX as usize, || format!("{} threads", threads.len()))?;
        let halt = Arc::<AtomicBool>::default();
        let start = |thread| {
            let (reactor, (errands, mut inbox)) =
                (Reactor::start("bench")?, mpsc::channel::<Errand>(1));
            let (config, dataset, halt) = (config.cloned(), dataset.clone(), halt.clone());
            drop(reactor.run(move |host| async move {
                let mut driver =
                    Driver::open(host, config, dataset, thread, halt).await.map_err(Some);
                while let Some((order, reply)) = inbox.recv().await {
                    let _ = reply.send(match &mut driver {
                        Ok(driver) => driver.obey(order).await,
                        // Said once: after that, there is nothing to finish.
                        Err(error) => error.take().map_or(Ok(Tally::default()), Err),
                    });
                }
            }));
            Ok((errands, reactor))
        };
        Ok(Self { hands: threads.map(start).collect::<Result<_, Error>>()?, halt })
    }

    /// If this is dropped, the drivers go on with the order.
    pub async fn obey(&self, order: Order) -> Result<Tally, Error> {
        if matches!(order, Order::Finish) {
            self.halt.store(true, Ordering::Relaxed);
        }
        let errands = self.hands.iter().map(async |(errands, _)| {
            let (reply, outcome) = oneshot::channel();
            let _ = errands.send((order, reply)).await;
            outcome.await.expect("a driver lives as long as its crew")
        });
        let tallies: Result<Vec<_>, _> = join_all(errands).await.into_iter().collect();
        Ok(Tally::sum(&tallies?))
    }
}
