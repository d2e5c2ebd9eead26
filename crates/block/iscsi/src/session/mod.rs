//! A session at work, on its one connection: reading each request, and sending the replies.
//!
//! The reader never waits for memory or for a disk, since the data that would free either may be
//! next on the wire.

mod command;
mod discovery;
mod management;
mod transfer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use self::discovery::Dialogue;
use self::transfer::Transfers;
use crate::Ends;
use crate::input::Input;
use crate::login::{Agreement, Terms};
use crate::output::Output;
use crate::pdu::{Header, NO_TAG, Pdu, field, flag, request, response};
use crate::server::{Shared, violation};
use crate::tasks::{Abort, Tasks};
use crate::unit::Nexus;
use crate::window::{Slot, Window};

const MEMORY_BYTES: usize = 64 << 20;
/// Of the commands that take no command number, and again of such task management requests.
const IMMEDIATES_MAX: usize = 16;
/// Of the replies that the reader makes itself, and that have yet to leave.
const OWN_REPLIES_MAX: usize = 4;
const BATCH_PARCELS_MAX: usize = 256;

struct Session {
    server: Rc<Shared>,
    initiator: String,
    ends: Ends,
    terms: Cell<Terms>,
    nexus: Option<Nexus>,
    tasks: Rc<Tasks>,
    transfers: Transfers,
    window: Rc<Window>,
    memory: Arc<Semaphore>,
    immediate_commands: Arc<Semaphore>,
    immediate_management: Arc<Semaphore>,
    /// The tags of the task management requests under way.
    managing: RefCell<BTreeSet<u32>>,
    own_replies: Arc<Semaphore>,
    /// Nothing ends the connection.
    outbox: mpsc::UnboundedSender<Option<Parcel>>,
}

/// PDUs that leave together.
#[derive(Default)]
struct Parcel {
    pdus: Vec<Pdu>,
    /// Given back first, so that they show the wider window.
    slot: Option<Slot>,
    /// Given back once they have left.
    permits: Vec<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy)]
enum Rejection {
    NoSnack = 0x03,
    ProtocolError = 0x04,
    NotSupported = 0x05,
    TooManyImmediates = 0x06,
}

pub(crate) async fn run(
    server: Rc<Shared>,
    agreement: Agreement,
    input: Input,
    output: Output,
) -> io::Result<()> {
    let Agreement { initiator, ends, terms, tasks, nexus } = agreement;
    let (outbox, parcels) = mpsc::unbounded_channel();
    let session = Rc::new(Session {
        server,
        initiator,
        ends,
        terms: Cell::new(terms),
        nexus,
        tasks,
        transfers: Transfers::default(),
        window: output.window.clone(),
        memory: Semaphore::new(MEMORY_BYTES).into(),
        immediate_commands: Semaphore::new(IMMEDIATES_MAX).into(),
        immediate_management: Semaphore::new(IMMEDIATES_MAX).into(),
        managing: RefCell::default(),
        own_replies: Semaphore::new(OWN_REPLIES_MAX).into(),
        outbox,
    });
    let receiving = async {
        tokio::select! {
            biased;
            () = session.server.stopped() => {}
            () = session.tasks.closed() => {}
            ended = session.receive(input) => ended?,
        }
        session.tasks.close();
        drop(session.outbox.send(None));
        Ok(())
    };
    let outcome = tokio::try_join!(biased; receiving, send(output, parcels));
    session.tasks.close();
    session.wind_up().await;
    outcome.map(drop)
}

async fn send(
    mut output: Output,
    mut parcels: mpsc::UnboundedReceiver<Option<Parcel>>,
) -> io::Result<()> {
    let (mut batch, mut pdus) = (Vec::new(), Vec::new());
    while parcels.recv_many(&mut batch, BATCH_PARCELS_MAX).await > 0 {
        for parcel in batch.iter_mut().flatten() {
            parcel.slot = None;
            pdus.append(&mut parcel.pdus);
        }
        output.send(&mut pdus).await?;
        if batch.iter().any(Option::is_none) {
            break;
        }
        pdus.clear();
        batch.clear();
    }
    output.close().await;
    Ok(())
}

impl Session {
    /// Ends with a logout.
    async fn receive(self: &Rc<Self>, mut input: Input) -> io::Result<()> {
        let mut dialogue = Dialogue::default();
        loop {
            let header = input.header().await?;
            if header.opcode() == request::DATA {
                self.take_data(&header, &mut input).await?;
                continue;
            }
            let data = input.data(&header).await?;
            let mut parcel = Parcel::default();
            if header.opcode() <= request::LOGOUT && !header.is_immediate() {
                parcel.slot = self.window.take(&header)?;
                if parcel.slot.is_none() {
                    continue;
                }
            }
            let reply = match header.opcode() {
                request::COMMAND | request::MANAGEMENT if self.nexus.is_none() => {
                    rejection(&header, Rejection::ProtocolError)
                }
                request::COMMAND | request::MANAGEMENT if !self.has_room(&header, &mut parcel) => {
                    rejection(&header, Rejection::TooManyImmediates)
                }
                request::COMMAND => {
                    self.begin_command(header, data, parcel)?;
                    continue;
                }
                request::MANAGEMENT => {
                    self.begin_management(header, parcel);
                    continue;
                }
                request::NOP if header.tag() == NO_TAG => continue,
                request::NOP => self.echo(&header, data),
                request::TEXT => self.converse(&mut dialogue, &header, &data).await?,
                request::LOGOUT => return self.log_out(&header, parcel).await,
                request::LOGIN => return Err(violation("it logs in twice")),
                request::SNACK => rejection(&header, Rejection::NoSnack),
                _ => rejection(&header, Rejection::NotSupported),
            };
            parcel.permits.push(take(&self.own_replies, 1).await);
            self.post(vec![reply], parcel);
        }
    }

    fn has_room(&self, header: &Header, parcel: &mut Parcel) -> bool {
        let places = match header.opcode() {
            request::MANAGEMENT => &self.immediate_management,
            _ => &self.immediate_commands,
        };
        let immediate = || places.clone().try_acquire_owned();
        parcel.slot.is_some() || immediate().map(|permit| parcel.permits.push(permit)).is_ok()
    }

    fn post(&self, pdus: Vec<Pdu>, parcel: Parcel) {
        // The connection may have ended.
        drop(self.outbox.send(Some(Parcel { pdus, ..parcel })));
    }

    fn echo(&self, header: &Header, mut data: Bytes) -> Pdu {
        data.truncate(self.terms.get().segment_bytes);
        let reply =
            header.answer(response::NOP, flag::FINAL).with_word(field::TRANSFER_TAG, NO_TAG);
        reply.with::<8>(field::LUN, header.bytes(field::LUN)).carrying(data)
    }

    async fn log_out(&self, header: &Header, parcel: Parcel) -> io::Result<()> {
        const FOR_RECOVERY: u8 = 2;
        const NO_RECOVERY: u8 = 2;
        self.tasks.abort(Abort::Silent, |_| true);
        self.wind_up().await;
        let code = if header.flags() & 0x7f == FOR_RECOVERY { NO_RECOVERY } else { 0 };
        let reply = header.answer(response::LOGOUT, flag::FINAL).with(field::RESPONSE, [code]);
        self.post(vec![reply.bare()], parcel);
        Ok(())
    }

    async fn wind_up(&self) {
        self.tasks.drain().await;
        for path in self.nexus.iter().flat_map(Nexus::paths) {
            path.leave().await;
        }
    }

    fn nexus(&self) -> &Nexus {
        self.nexus.as_ref().expect("a discovery session begins no task")
    }
}

fn rejection(header: &Header, why: Rejection) -> Pdu {
    let reply = header.answer(response::REJECT, flag::FINAL).with_word(field::TAG, NO_TAG);
    reply.with(field::RESPONSE, [why as u8]).carrying(Bytes::copy_from_slice(&header.0))
}

async fn take(from: &Arc<Semaphore>, count: usize) -> OwnedSemaphorePermit {
    from.clone().acquire_many_owned(count as u32).await.expect("it is never closed")
}
