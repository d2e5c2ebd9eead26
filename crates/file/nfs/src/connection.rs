//! A connection at work: many calls at a time, within a bounded memory.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use shoal_io::Host;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::dispatch;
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
    pub memory: Arc<Semaphore>,
}

impl Connection {
    pub async fn run(&self, socket: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (input, output) = tokio::io::split(socket);
        let (outbox, replies) = mpsc::unbounded_channel();
        let receiving = async {
            tokio::select! {
                biased;
                () = self.gateway.stopped() => Ok(()),
                ended = self.receive(BufReader::with_capacity(READ_AHEAD_BYTES, input), outbox) => ended,
            }
        };
        tokio::try_join!(biased; receiving, send(&self.gateway.host, output, replies)).map(drop)
    }

    async fn receive(
        &self,
        mut input: BufReader<impl AsyncRead + Unpin>,
        outbox: mpsc::UnboundedSender<(Reply, Grant)>,
    ) -> io::Result<()> {
        let (host, midway) = (&self.gateway.host, |_| stalled("in the middle of a call"));
        while !input.fill_buf().await?.is_empty() {
            let mark =
                host.timeout(STALL_TIME_MAX, Mark::read(&mut input)).await.map_err(midway)??;
            // Asking twice for one call could deadlock. A long one has no long reply.
            let early = match mark.record_bytes_max() {
                ..=SHORT_BYTES_MAX => None,
                bytes => Some(self.grant(bytes).await),
            };
            let record =
                host.timeout(STALL_TIME_MAX, mark.record(&mut input)).await.map_err(midway)??;
            let call = Call::decode(record).map_err(|_| violation("a record is no RPC call"))?;
            let grant = match early {
                Some(grant) => grant,
                None => self.grant(call.reply_bytes_max()).await,
            };
            // It runs to its end even if the connection breaks, so that a retry finds its reply.
            let (gateway, peer, outbox) = (self.gateway.clone(), self.peer, outbox.clone());
            let work = async move {
                drop(outbox.send((dispatch::answer(&gateway, peer, call).await, grant)));
            };
            host.spawn(work).detach();
        }
        Ok(())
    }

    async fn grant(&self, bytes: usize) -> Grant {
        let take = async |from: &Arc<Semaphore>| {
            let taken = from.clone().acquire_many_owned((OVERHEAD_BYTES + bytes) as u32);
            taken.await.expect("it is never closed")
        };
        [take(&self.memory).await, take(&self.gateway.memory).await]
    }
}

/// Ends when no more calls come and all are answered.
async fn send(
    host: &Host,
    mut output: impl AsyncWrite + Unpin,
    mut replies: mpsc::UnboundedReceiver<(Reply, Grant)>,
) -> io::Result<()> {
    let (mut batch, deaf) = (Vec::new(), |_| stalled("and takes no replies"));
    while replies.recv_many(&mut batch, BATCH_REPLIES_MAX).await > 0 {
        let parts = batch.iter().flat_map(|(reply, _)| reply.parts());
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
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
        }
        batch.clear();
    }
    Ok(())
}

fn stalled(when: &str) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("it stalled {when}"))
}
