//! The command numbers that an initiator may use next, and those that it has aborted in advance.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use crate::pdu::{Header, field, request};
use crate::server::violation;

/// Of one session's commands that are not yet answered.
const COMMANDS_MAX: u32 = 128;
/// An initiator may number commands that the window has no room for yet. A request that claims to
/// have overtaken more is taken to have a wrong number.
const OVERTAKEN_MAX: u32 = 1024;

#[derive(Default)]
pub(crate) struct Window {
    start: Cell<u32>,
    taken: Cell<u32>,
    /// Numbers after the start that count as received.
    plugged: RefCell<BTreeSet<u32>>,
    /// Numbers yet to come, each with a LUN for which its command is aborted as it arrives.
    doomed: RefCell<BTreeSet<(u32, usize)>>,
}

/// Keeps the window narrower by one.
pub(crate) struct Slot(Rc<Window>);

impl Window {
    pub fn begin_at(&self, number: u32) {
        self.start.set(number);
    }

    /// The first number and the last.
    pub fn bounds(&self) -> (u32, u32) {
        (self.start.get(), self.start.get().wrapping_add(self.width()).wrapping_sub(1))
    }

    /// A request that lies outside, or was aborted in advance, gets none, and must be ignored.
    pub fn take(self: &Rc<Self>, header: &Header) -> io::Result<Option<Slot>> {
        let number = header.word(field::COMMAND_NUMBER);
        match number.wrapping_sub(self.start.get()) {
            ahead if ahead >= self.width() || self.plugged.borrow().contains(&number) => Ok(None),
            0 => {
                let is_doomed = header.opcode() == request::COMMAND
                    && header
                        .lun()
                        .is_some_and(|lun| self.doomed.borrow().contains(&(number, lun)));
                self.advance();
                if is_doomed {
                    return Ok(None);
                }
                self.taken.update(|count| count + 1);
                Ok(Some(Slot(self.clone())))
            }
            // With one connection, and no PDU ever sent again, nothing can fill the gap.
            _ => Err(violation("a command number was skipped")),
        }
    }

    /// The numbers of the requests that an immediate one has overtaken.
    pub fn overtaken_by(&self, header: &Header) -> Vec<u32> {
        let start = self.start.get();
        let count = header.word(field::COMMAND_NUMBER).wrapping_sub(start);
        let count = if count <= OVERTAKEN_MAX { count } else { 0 };
        (0..count).map(|ahead| start.wrapping_add(ahead)).collect()
    }

    /// Its request is ignored if it comes, and not missed if it never does.
    pub fn plug(&self, number: u32) {
        let ahead = number.wrapping_sub(self.start.get());
        if ahead == 0 {
            self.advance();
        } else if ahead < OVERTAKEN_MAX {
            self.plugged.borrow_mut().insert(number);
        }
    }

    /// `numbers` are yet to come.
    pub fn doom(&self, numbers: &[u32], lun: usize) {
        self.doomed.borrow_mut().extend(numbers.iter().map(|number| (*number, lun)));
    }

    fn advance(&self) {
        loop {
            let passed = self.start.replace(self.start.get().wrapping_add(1));
            self.doomed.borrow_mut().retain(|(number, _)| *number != passed);
            if !self.plugged.borrow_mut().remove(&self.start.get()) {
                return;
            }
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
