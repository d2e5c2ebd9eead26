//! Sending PDUs, and the sequence numbers that each gets as it leaves.

use std::io::{self, IoSlice};
use std::rc::Rc;

use shoal_io::{Host, crc32c};
use tokio::io::{AsyncWriteExt, WriteHalf};

use crate::pdu::{Digests, Header, Pdu, data_digest, field, flag, padding_bytes, response};
use crate::server::{STALL_TIME_MAX, Socket, stalled};
use crate::window::Window;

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
        let (start, end) = self.window.bounds();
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
