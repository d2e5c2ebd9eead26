//! The life of a SCSI command: its turn, its memory, its data, its work and its reply.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::{Parcel, Session, take};
use crate::pdu::{Header, NO_TAG, Pdu, field, flag, response};
use crate::scsi::{Command, Effect, Failure, Outcome, TRANSFER_BYTES_MAX};
use crate::server::violation;
use crate::tasks::{Abort, Attribute, Entry};

/// What a command is taken to cost beyond its data.
const OVERHEAD_BYTES: usize = 32 << 10;

impl Session {
    /// `first` is the data that came with it.
    pub(super) fn begin_command(
        self: &Rc<Self>,
        header: Header,
        first: Bytes,
        mut parcel: Parcel,
    ) -> io::Result<()> {
        let expected = header.word(field::EXPECTED_LENGTH) as usize;
        let (offered, room) = match (header.has(flag::WRITE), header.has(flag::READ)) {
            (true, _) => (expected, 0),
            (false, true) => (0, expected),
            (false, false) => (0, 0),
        };
        let terms = self.terms.get();
        let allowed = if terms.has_immediate_data { terms.first_burst_bytes } else { 0 };
        if first.len() > allowed.min(offered) {
            return Err(violation("a command has more data than it may"));
        }
        let attribute = match header.flags() & 7 {
            2 => Attribute::Ordered,
            3 => Attribute::HeadOfQueue,
            _ => Attribute::Simple,
        };
        let (session, task) =
            (self.clone(), self.tasks.enter(header.tag(), header.lun(), attribute));
        let mut command = Command::new(task.task(), header.bytes(field::CDB), offered, room);
        let arrival = self.server.arrivals.clone().try_acquire_many_owned(first.len() as u32);
        let Ok(arrival) = arrival else {
            self.post(self.reply(&header, &command, Err(Failure::Busy)), parcel);
            return Ok(());
        };
        let life = async move {
            let prepare = async {
                task.turn().await;
                let cost = OVERHEAD_BYTES + command.cost_bytes();
                parcel.permits.push(take(&session.memory, cost).await);
                parcel.permits.push(take(&session.server.memory, cost).await);
                drop(arrival);
                session.collect(&header, first, offered.min(TRANSFER_BYTES_MAX)).await
            };
            let outcome = match task.unless_aborted(prepare).await {
                Some(Ok(data)) => {
                    command.data = data;
                    session.work(&task, &command).await
                }
                failed => failed,
            };
            if task.abort() != Some(Abort::Silent) {
                let outcome = outcome.unwrap_or(Err(Failure::Aborted));
                session.post(session.reply(&header, &command, outcome), parcel);
            }
        };
        self.server.host.spawn(life).detach();
        Ok(())
    }

    /// A change that is aborted is not dropped, so that others can wait for what it has sent.
    async fn work(&self, task: &Entry, command: &Command) -> Option<Outcome> {
        if task.abort().is_some() {
            return None;
        }
        let work = command.run(self.nexus());
        task.is_writing.set(command.effect() == Effect::Data);
        match command.effect() {
            Effect::None => task.unless_aborted(work).await,
            Effect::Data | Effect::Record => Some(work.await),
        }
    }

    fn reply(&self, header: &Header, command: &Command, outcome: Outcome) -> Vec<Pdu> {
        let (flags, residual) = match command.excess_bytes() {
            0 => (0, 0),
            excess @ 1.. => (flag::OVERFLOW, excess as u32),
            lack => (flag::UNDERFLOW, lack.unsigned_abs() as u32),
        };
        let status = header.answer(response::STATUS, flag::FINAL | flags);
        let status = status.with_word(field::RESIDUAL, residual);
        match outcome {
            Ok(data) if data.is_empty() => vec![status.bare()],
            Ok(data) => {
                let mut pdus = self.segments(header, &data);
                let last = &mut pdus.last_mut().expect("there is data").header;
                *last = last.with(1, [flag::FINAL | flag::STATUS | flags]);
                *last = last.with_word(field::RESIDUAL, residual);
                pdus
            }
            Err(failure) => {
                let mut data = Vec::new();
                if let Failure::Check(sense) = failure {
                    data.extend((sense.fixed().len() as u16).to_be_bytes());
                    data.extend(sense.fixed());
                }
                vec![status.with(field::STATUS, [failure.status()]).carrying(data.into())]
            }
        }
    }

    fn segments(&self, header: &Header, data: &Bytes) -> Vec<Pdu> {
        let (mut pdus, mut offset, burst_bytes) = (Vec::new(), 0, self.terms.get().burst_bytes);
        while offset < data.len() {
            let burst_end = data.len().min((offset / burst_bytes + 1) * burst_bytes);
            let end = burst_end.min(offset + self.terms.get().segment_bytes);
            let segment = header
                .answer(response::DATA, if end == burst_end { flag::FINAL } else { 0 })
                .with_word(field::TRANSFER_TAG, NO_TAG)
                .with_word(field::DATA_NUMBER, pdus.len() as u32)
                .with_word(field::OFFSET, offset as u32);
            pdus.push(segment.carrying(data.slice(offset..end)));
            offset = end;
        }
        pdus
    }
}
