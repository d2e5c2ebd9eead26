//! A connection at work: many calls at a time, within a bounded memory.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use shoal_io::Instant;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::dispatch;
use crate::presence::{Presence, SILENCE_MAX};
use crate::record::{Mark, SHORT_BYTES_MAX, violation};
use crate::rpc::{Call, Reply};
use crate::server::Gateway;

/// What a call is taken to cost beyond its data. It bounds the number of small ones.
const OVERHEAD_BYTES: usize = 2 * SHORT_BYTES_MAX;
/// Small calls are fetched many at a time. The rest of a large one goes straight to its buffer.
const READ_AHEAD_BYTES: usize = 32 << 10;
/// Three slices each, within the kernel's 1024.
const BATCH_REPLIES_MAX: usize = 256;
/// For a client to send the rest of a call, or to take any of its replies. Between calls it may
/// rest for ever.
const STALL_TIME_MAX: Duration = Duration::from_secs(30);

/// Memory of the connection and of the gateway. It is held until the reply has left.
type Grant = [OwnedSemaphorePermit; 2];

pub struct Connection {
    pub gateway: Rc<Gateway>,
    pub peer: SocketAddr,
    pub presence: Rc<Presence>,
    memory: Arc<Semaphore>,
    began: Instant,
    /// When the socket last took any of a reply.
    sent: Cell<Instant>,
}

impl Connection {
    pub fn new(
        gateway: Rc<Gateway>,
        peer: SocketAddr,
        memory: Arc<Semaphore>,
        began: Instant,
    ) -> Rc<Self> {
        let presence = Rc::new(Presence::new(&gateway.host));
        Rc::new(Self { gateway, peer, presence, memory, began, sent: Cell::new(began) })
    }

    pub async fn run(self: &Rc<Self>, socket: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (input, output) = tokio::io::split(socket);
        let (outbox, replies) = mpsc::unbounded_channel();
        let receiving = async {
            tokio::select! {
                biased;
                () = self.gateway.stopped() => Ok(()),
                ended = self.receive(BufReader::with_capacity(READ_AHEAD_BYTES, input), outbox) => ended,
            }
        };
        let outcome = tokio::try_join!(biased; receiving, self.send(output, replies));
        self.presence.end();
        outcome.map(drop)
    }

    async fn receive(
        self: &Rc<Self>,
        mut input: BufReader<impl AsyncRead + Unpin>,
        outbox: mpsc::UnboundedSender<(Option<Reply>, Grant)>,
    ) -> io::Result<()> {
        let (host, midway) = (&self.gateway.host, |_| stalled("in the middle of a call"));
        while !input.fill_buf().await?.is_empty() {
            let mark =
                host.timeout(STALL_TIME_MAX, Mark::read(&mut input)).await.map_err(midway)??;
            // Asking twice for one call could deadlock. A long one has no long reply.
            let early = match mark.record_bytes_max() {
                ..=SHORT_BYTES_MAX => None,
                bytes => Some(self.grant(bytes).await?),
            };
            let record =
                host.timeout(STALL_TIME_MAX, mark.record(&mut input)).await.map_err(midway)??;
            let call = Call::decode(record).map_err(|_| violation("a record is no RPC call"))?;
            let grant = match early {
                Some(grant) => grant,
                None => self.grant(call.reply_bytes_max()).await?,
            };
            if !self.gateway.pulse.is_steady_since(self.began) {
                return Err(io::Error::other("the gateway was frozen, so its calls may be old"));
            }
            self.presence.hear();
            // It outlives a connection that breaks, so that a retry finds its reply.
            let (connection, outbox) = (self.clone(), outbox.clone());
            let work = async move {
                let reply = dispatch::answer(&connection, call, grant[0].num_permits()).await;
                drop(outbox.send((reply, grant)));
            };
            host.spawn(work).detach();
        }
        self.presence.end();
        Ok(())
    }

    /// Calls grow old in the socket meanwhile, so it waits long only while the client takes replies.
    async fn grant(&self, bytes: usize) -> io::Result<Grant> {
        let take = async |from: &Arc<Semaphore>| {
            let taken = from.clone().acquire_many_owned((OVERHEAD_BYTES + bytes) as u32);
            taken.await.expect("it is never closed")
        };
        let host = &self.gateway.host;
        let mut both = pin!(async { [take(&self.memory).await, take(&self.gateway.memory).await] });
        loop {
            match host.timeout(SILENCE_MAX, &mut both).await {
                Ok(grant) => return Ok(grant),
                Err(_) if host.now() - self.sent.get() < SILENCE_MAX => {}
                Err(_) => {
                    return Err(io::Error::other("its calls have waited too long for memory"));
                }
            }
        }
    }

    /// Ends when no more calls come and all are answered.
    async fn send(
        &self,
        mut output: impl AsyncWrite + Unpin,
        mut replies: mpsc::UnboundedReceiver<(Option<Reply>, Grant)>,
    ) -> io::Result<()> {
        let host = &self.gateway.host;
        let (mut batch, deaf) = (Vec::new(), |_| stalled("and takes no replies"));
        while replies.recv_many(&mut batch, BATCH_REPLIES_MAX).await > 0 {
            let parts = batch.iter().flat_map(|(reply, _)| reply).flat_map(Reply::parts);
            let mut slices: Vec<_> =
                parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                match host
                    .timeout(STALL_TIME_MAX, output.write_vectored(rest))
                    .await
                    .map_err(deaf)??
                {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => IoSlice::advance_slices(&mut rest, written),
                }
                self.sent.set(host.now());
            }
            if batch.iter().any(|(reply, _)| reply.is_none()) {
                return Err(io::Error::other(
                    "a change has waited too long, and must be sent again",
                ));
            }
            batch.clear();
        }
        Ok(())
    }
}

fn stalled(when: &str) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("it stalled {when}"))
}
