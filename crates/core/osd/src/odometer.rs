//! Counts what an OSD does for clients, at the cost of one look at the clock for each request.

use std::cell::RefCell;
use std::rc::Rc;

use shoal_io::{Host, Instant};
use shoal_monitor::Traffic;
use shoal_ops::request::{Action, Reply};
use shoal_ops::{Answer, Change, Edit};

pub(crate) struct Odometer {
    host: Host,
    began: Instant,
    traffic: RefCell<Traffic>,
}

/// A request on its way.
pub(crate) struct Trip {
    odometer: Rc<Odometer>,
    arrived: Instant,
    written_bytes: usize,
}

impl Odometer {
    pub fn new(host: &Host) -> Rc<Self> {
        Rc::new(Self { host: host.clone(), began: host.now(), traffic: RefCell::default() })
    }

    pub fn begin(self: &Rc<Self>, action: &Action, arrived: Instant) -> Trip {
        let written_bytes = match action {
            Action::Write(_, transaction) => transaction.changes.iter().map(change_bytes).sum(),
            _ => 0,
        };
        Trip { odometer: self.clone(), arrived, written_bytes }
    }

    pub fn reading(&self) -> Traffic {
        let span_ms = (self.host.now() - self.began).as_millis() as u64;
        Traffic { span_ms, ..self.traffic.borrow().clone() }
    }
}

impl Trip {
    pub fn end(self, reply: &Reply) {
        let Odometer { host, traffic, .. } = &*self.odometer;
        let mut traffic = traffic.borrow_mut();
        let (flow, bytes) = match reply {
            Reply::Read(answers) => (&mut traffic.reads, answers.iter().map(answer_bytes).sum()),
            Reply::Written(_) => (&mut traffic.writes, self.written_bytes),
            _ => return,
        };
        flow.record(bytes as u64, host.now() - self.arrived);
    }
}

fn change_bytes(change: &Change) -> usize {
    match change {
        Change::Append(data) | Change::Edit(Edit::Write { data, .. }) => data.len(),
        Change::Edit(Edit::SetPair { value, .. } | Edit::SetAttribute { value, .. }) => value.len(),
        _ => 0,
    }
}

fn answer_bytes(answer: &Answer) -> usize {
    match answer {
        Answer::Data(data) | Answer::Value(Some(data)) => data.len(),
        Answer::Page(page) => page.pairs.iter().map(|(_, value)| value.len()).sum(),
        _ => 0,
    }
}
