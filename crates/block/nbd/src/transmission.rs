//! A connection at work: many requests at a time, within a bounded memory.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::{Buffer, Host};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::commands;
use crate::handshake::Terms;
use crate::protocol::command;
use crate::reply::Reply;
use crate::request::{HEADER_BYTES, Request};
use crate::server::{Shared, Socket, stalled};

const CONNECTION_MEMORY_BYTES: usize = 64 << 20;
/// What a request is taken to cost beyond its data. It bounds the number of small ones.
const OVERHEAD_BYTES: usize = 32 << 10;
/// Small writes are fetched many at a time. The rest of a larger one goes straight to its buffer.
const READ_AHEAD_BYTES: usize = 64 << 10;
/// Two slices each, within the kernel's 1024.
const BATCH_REPLIES_MAX: usize = 512;
/// For a client to send the rest of a request, or to take one batch of replies. Between requests
/// it may rest for ever.
const STALL_TIME_MAX: Duration = Duration::from_secs(30);

type Input = BufReader<ReadHalf<Box<dyn Socket>>>;
/// Memory of the connection and of the gateway. It is held until the reply has left.
type Grant = [OwnedSemaphorePermit; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    Present,
    /// It has said goodbye, and counts on its requests to be carried out.
    Left,
    /// It may send its unanswered requests to another gateway, and then newer ones.
    Lost,
}

pub(crate) async fn run(server: &Shared, socket: Box<dyn Socket>, terms: Terms) -> io::Result<()> {
    let (input, output) = tokio::io::split(socket);
    let input = BufReader::with_capacity(READ_AHEAD_BYTES, input);
    let (outbox, replies) = mpsc::unbounded_channel();
    let client = Rc::new(Cell::new(Client::Present));
    let receiving = async {
        tokio::select! {
            biased;
            () = server.stopped() => Ok(()),
            ended = receive(server, input, Rc::new(terms), &client, outbox) => ended,
        }
    };
    let outcome = tokio::try_join!(biased; receiving, send(&server.host, output, replies));
    if client.get() == Client::Present {
        client.set(Client::Lost);
    }
    outcome.map(drop)
}

async fn receive(
    server: &Shared,
    mut input: Input,
    terms: Rc<Terms>,
    client: &Rc<Cell<Client>>,
    outbox: mpsc::UnboundedSender<(Reply, Grant)>,
) -> io::Result<()> {
    let (host, own_memory) = (&server.host, Arc::new(Semaphore::new(CONNECTION_MEMORY_BYTES)));
    let midway = |_| stalled("in the middle of a request");
    terms.export.settle().await;
    while !input.fill_buf().await?.is_empty() {
        let mut header = [0; HEADER_BYTES];
        host.timeout(STALL_TIME_MAX, input.read_exact(&mut header)).await.map_err(midway)??;
        let request = Request::decode(&header)?;
        if request.command == command::DISCONNECT {
            client.set(Client::Left);
            return Ok(());
        }
        let verdict = request.check(&terms);
        let cost = OVERHEAD_BYTES + verdict.as_ref().map_or(0, |()| commands::cost_bytes(&request));
        let take = async |from: &Arc<Semaphore>| {
            from.clone().acquire_many_owned(cost as u32).await.expect("it is never closed")
        };
        let grant = [take(&own_memory).await, take(&server.memory).await];
        let length = if request.command == command::WRITE { request.length } else { 0 };
        if let Err(failure) = verdict {
            host.timeout(STALL_TIME_MAX, skip(&mut input, length)).await.map_err(midway)??;
            drop(outbox.send((Reply::new(&request, terms.dialect, Err(failure)), grant)));
            continue;
        }
        let payload = host.timeout(STALL_TIME_MAX, fetch(&mut input, length));
        let payload = payload.await.map_err(midway)??;
        let change =
            if request.is_change() { Some(terms.export.begin_change().await) } else { None };
        // It outlives a connection that breaks, so that the next can wait for what it has sent.
        let (terms, outbox, client) = (terms.clone(), outbox.clone(), client.clone());
        let work = async move {
            let is_wanted = || client.get() != Client::Lost;
            let outcome = commands::run(&terms.export, &request, payload, is_wanted).await;
            drop(change);
            drop(outbox.send((Reply::new(&request, terms.dialect, outcome), grant)));
        };
        host.spawn(work).detach();
    }
    client.set(Client::Lost);
    Ok(())
}

async fn fetch(input: &mut Input, length: u32) -> io::Result<Bytes> {
    if length == 0 {
        return Ok(Bytes::new());
    }
    let mut buffer = Buffer::new(length as usize);
    input.read_exact(&mut buffer).await?;
    Ok(buffer.freeze())
}

async fn skip(input: &mut Input, length: u32) -> io::Result<()> {
    tokio::io::copy_buf(&mut input.take(length.into()), &mut tokio::io::sink()).await.map(drop)
}

/// Ends when no more requests come and all are answered.
async fn send(
    host: &Host,
    mut output: WriteHalf<Box<dyn Socket>>,
    mut replies: mpsc::UnboundedReceiver<(Reply, Grant)>,
) -> io::Result<()> {
    let (mut batch, deaf) = (Vec::new(), |_| stalled("and takes no replies"));
    while replies.recv_many(&mut batch, BATCH_REPLIES_MAX).await > 0 {
        let parts = batch.iter().flat_map(|(reply, _)| reply.parts());
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        host.timeout(STALL_TIME_MAX, write_all(&mut output, &mut slices)).await.map_err(deaf)??;
        batch.clear();
    }
    // The client may be gone by now.
    drop(host.timeout(STALL_TIME_MAX, output.shutdown()).await);
    Ok(())
}

async fn write_all(
    output: &mut WriteHalf<Box<dyn Socket>>,
    mut slices: &mut [IoSlice<'_>],
) -> io::Result<()> {
    while !slices.is_empty() {
        match output.write_vectored(slices).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut slices, written),
        }
    }
    output.flush().await
}
