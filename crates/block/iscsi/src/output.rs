//! Sending PDUs, and the sequence numbers that each gets as it leaves.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::rc::Rc;

use shoal_io::{Host, crc32c};
use tokio::io::{AsyncWriteExt, WriteHalf};

use crate::pdu::{Digests, Header, Pdu, data_digest, field, flag, padding_bytes, response};
use crate::server::{STALL_TIME_MAX, Socket, stalled, violation};

/// Of one session's commands that are not yet answered.
pub(crate) const COMMANDS_MAX: u32 = 128;

/// The command numbers that an initiator may use next.
#[derive(Default)]
pub(crate) struct Window {
    start: Cell<u32>,
    taken: Cell<u32>,
}

/// Keeps the window narrower by one.
pub(crate) struct Slot(Rc<Window>);

impl Window {
    pub fn begin_at(&self, number: u32) {
        self.start.set(number);
    }

    /// A request whose number lies outside gets none, and must be ignored.
    pub fn take(self: &Rc<Self>, number: u32) -> io::Result<Option<Slot>> {
        match number.wrapping_sub(self.start.get()) {
            ahead if ahead >= self.width() => Ok(None),
            0 => {
                self.start.set(number.wrapping_add(1));
                self.taken.update(|count| count + 1);
                Ok(Some(Slot(self.clone())))
            }
            // With one connection, and no PDU ever sent again, nothing can fill the gap.
            _ => Err(violation("a command number was skipped")),
        }
    }

    fn width(&self) -> u32 {
        COMMANDS_MAX - self.taken.get()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.taken.update(|count| count - 1);
    }
}

pub(crate) struct Output {
    host: Host,
    socket: WriteHalf<Box<dyn Socket>>,
    pub digests: Digests,
    pub window: Rc<Window>,
    status_number: u32,
}

impl Output {
    pub fn new(host: &Host, socket: WriteHalf<Box<dyn Socket>>) -> Self {
        let (digests, window, status_number) = Default::default();
        Self { host: host.clone(), socket, digests, window, status_number }
    }

    /// Copies no data.
    pub async fn send(&mut self, pdus: &mut [Pdu]) -> io::Result<()> {
        pdus.iter_mut().for_each(|pdu| self.stamp(&mut pdu.header));
        let Digests { header, data } = self.digests;
        let digests = |pdu: &Pdu| {
            let of_header = header.then(|| crc32c(&pdu.header.0).to_le_bytes());
            (of_header, (data && !pdu.data.is_empty()).then(|| data_digest(&pdu.data)))
        };
        let digests: Vec<_> = pdus.iter().map(digests).collect();
        let mut slices = Vec::with_capacity(2 * pdus.len());
        for (pdu, (of_header, of_data)) in pdus.iter().zip(&digests) {
            let parts = [
                &pdu.header.0[..],
                of_header.as_slice().as_flattened(),
                &pdu.data,
                &[0; 3][..padding_bytes(pdu.data.len())],
                of_data.as_slice().as_flattened(),
            ];
            slices.extend(parts.into_iter().filter(|part| !part.is_empty()).map(IoSlice::new));
        }
        let sent = self.host.timeout(STALL_TIME_MAX, write_all(&mut self.socket, &mut slices));
        sent.await.map_err(|_| stalled("and takes no replies"))?
    }

    pub async fn close(mut self) {
        // The initiator may be gone by now.
        drop(self.host.timeout(STALL_TIME_MAX, self.socket.shutdown()).await);
    }

    fn stamp(&mut self, header: &mut Header) {
        let start = self.window.start.get();
        let end = start.wrapping_add(self.window.width()).wrapping_sub(1);
        *header = header.with_word(field::WINDOW_START, start).with_word(field::WINDOW_END, end);
        if header.opcode() == response::DATA && !header.has(flag::STATUS) {
            return;
        }
        *header = header.with_word(field::STATUS_NUMBER, self.status_number);
        if header.opcode() != response::READY {
            self.status_number = self.status_number.wrapping_add(1);
        }
    }
}

async fn write_all(
    socket: &mut WriteHalf<Box<dyn Socket>>,
    mut slices: &mut [IoSlice<'_>],
) -> io::Result<()> {
    while !slices.is_empty() {
        match socket.write_vectored(slices).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut slices, written),
        }
    }
    socket.flush().await
}
