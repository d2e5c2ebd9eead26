//! From queued messages to the socket: one task for each connection.
//!
//! The first message of a burst wakes the task, which runs after the tasks that were ready
//! already. All that they queued then leaves in one write.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Buffer, Host};

use crate::frame::Batch;
use crate::link::{Side, Taker, weight};
use crate::record::{Sealer, sealed_len};
use crate::socket::Socket;
use crate::{Error, Mode};

/// A batch takes no further message once it weighs this much.
const BATCH_BYTES: usize = 1 << 20;
/// The most that is sealed for one write, so that the kernel finds it in the cache.
const SEALED_WRITE_BYTES: usize = 256 << 10;
/// How long a closed connection keeps trying to deliver what was sent before.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) struct Outbound {
    pub(crate) socket: Rc<Socket>,
    /// Absent in [`Mode::Crc`].
    pub(crate) sealer: Option<Sealer>,
}

impl Outbound {
    pub(crate) async fn run(mut self, host: Host, taker: Taker) {
        let side = &taker.0;
        let work = async {
            match self.pump(side).await {
                Ok(()) => self.socket.finish().await,
                Err(error) => side.end(error),
            }
        };
        let patience = async {
            side.ended().await;
            host.sleep(LINGER).await;
        };
        tokio::select! {
            biased;
            () = work => {}
            () = patience => {}
        }
    }

    /// Writes until the link has ended and its queue is empty.
    async fn pump(&mut self, side: &Side) -> Result<(), Error> {
        let mode = if self.sealer.is_some() { Mode::Secure } else { Mode::Crc };
        let (mut taken, mut batch) = (VecDeque::new(), Batch::default());
        while poll_fn(|cx| side.poll_take(cx, &mut taken)).await.is_ok() {
            while !taken.is_empty() {
                let mut batch_weight = 0;
                while let Some(message) = taken.pop_front_if(|_| batch_weight < BATCH_BYTES) {
                    batch_weight += weight(&message);
                    batch.push(message, mode);
                }
                self.write(&batch).await?;
                batch.clear();
                side.release(batch_weight);
            }
        }
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), Error> {
        let mut slices = &mut batch.slices()[..];
        let Some(sealer) = &mut self.sealer else {
            return self.socket.write_vectored(slices).await;
        };
        let len = slices.iter().map(|slice| slice.len()).sum();
        let mut sealed = Buffer::new(sealed_len(len).min(SEALED_WRITE_BYTES));
        while !slices.is_empty() {
            let len = sealer.seal(&mut slices, &mut sealed)?;
            self.socket.write(&sealed[..len]).await?;
        }
        Ok(())
    }
}
