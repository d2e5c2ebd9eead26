//! Asking for the data of a write, a burst at a time, and reading it straight into its buffer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use shoal_io::Buffer;
use tokio::sync::oneshot;

use super::{Parcel, Session};
use crate::input::Input;
use crate::pdu::{Header, NO_TAG, field, flag, response};
use crate::scsi::{Failure, Outcome, Sense};
use crate::server::violation;

/// For all the data of one command, from when it is first asked for.
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(60);

/// Those under way, by their tags.
#[derive(Default)]
pub(super) struct Transfers {
    open: RefCell<BTreeMap<u32, Transfer>>,
    next_tag: Cell<u32>,
}

struct Transfer {
    command: Header,
    buffer: Buffer,
    filled: usize,
    burst_end: usize,
    bursts: u32,
    /// Of this burst.
    segments: u32,
    /// A PDU had the wrong number. The command fails at the end of the burst.
    is_broken: bool,
    done: oneshot::Sender<Outcome>,
}

/// Frees the buffer of a command that is aborted.
struct Claim<'a>(&'a Transfers, u32);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.open.borrow_mut().remove(&self.1);
    }
}

impl Session {
    /// Gives `length` bytes that begin with `first`.
    pub(super) async fn collect(&self, command: &Header, first: Bytes, length: usize) -> Outcome {
        if first.len() == length {
            return Ok(first);
        }
        let (mut buffer, filled, (done, data)) =
            (Buffer::new(length), first.len(), oneshot::channel());
        buffer[..filled].copy_from_slice(&first);
        drop(first);
        let transfers = &self.transfers;
        let claim = Claim(transfers, transfers.next_tag.get());
        transfers.next_tag.set((claim.1 + 1) % NO_TAG);
        let (command, burst_end, bursts, segments, is_broken) = (*command, filled, 0, 0, false);
        self.go_on(
            claim.1,
            Transfer { command, buffer, filled, burst_end, bursts, segments, is_broken, done },
        );
        let data = self.server.host.timeout(TRANSFER_TIME_MAX, data).await.inspect_err(|_| {
            tracing::warn!("the iSCSI initiator at {} is cut off: it sends no data", self.ends.peer)
        });
        data.ok().and_then(Result::ok).unwrap_or_else(|| {
            self.tasks.close();
            Err(Failure::Aborted)
        })
    }

    pub(super) async fn take_data(&self, header: &Header, input: &mut Input) -> io::Result<()> {
        let tag = header.word(field::TRANSFER_TAG);
        if tag == NO_TAG {
            return Err(violation("it sends data that was not asked for"));
        }
        let Some(mut transfer) = self.transfers.open.borrow_mut().remove(&tag) else {
            // Its command was aborted.
            return input.data(header).await.map(drop);
        };
        let end = transfer.filled + header.data_bytes();
        if header.tag() != transfer.command.tag()
            || header.word(field::OFFSET) as usize != transfer.filled
            || end > transfer.burst_end
        {
            return Err(violation("it sends data out of order"));
        }
        input.data_into(&mut transfer.buffer[transfer.filled..end]).await?;
        transfer.is_broken |= header.word(field::DATA_NUMBER) != transfer.segments;
        (transfer.filled, transfer.segments) = (end, transfer.segments.wrapping_add(1));
        if transfer.is_broken && end == transfer.burst_end {
            drop(transfer.done.send(Err(Sense::DATA_LOST.into())));
        } else if header.has(flag::FINAL) && end < transfer.burst_end {
            // An initiator that has asked for an abort ends its bursts so.
            drop(transfer.done.send(Err(Sense::TOO_LITTLE_DATA.into())));
        } else if end == transfer.buffer.len() {
            drop(transfer.done.send(Ok(transfer.buffer.freeze())));
        } else if !transfer.done.is_closed() {
            self.go_on(tag, transfer);
        }
        Ok(())
    }

    fn go_on(&self, tag: u32, mut transfer: Transfer) {
        let Transfer { command, filled, .. } = transfer;
        if filled == transfer.burst_end {
            let length = self.terms.get().burst_bytes.min(transfer.buffer.len() - filled);
            let ready = command
                .answer(response::READY, flag::FINAL)
                .with::<8>(field::LUN, command.bytes(field::LUN))
                .with_word(field::TRANSFER_TAG, tag)
                .with_word(field::DATA_NUMBER, transfer.bursts)
                .with_word(field::OFFSET, filled as u32)
                .with_word(field::DESIRED_LENGTH, length as u32);
            self.post(vec![ready.bare()], Parcel::default());
            (transfer.burst_end, transfer.segments) = (filled + length, 0);
            transfer.bursts += 1;
        }
        self.transfers.open.borrow_mut().insert(tag, transfer);
    }
}
