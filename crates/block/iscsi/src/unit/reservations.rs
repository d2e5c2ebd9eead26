//! Persistent reservations: what is stored, and SPC-4's rules for changing it. No I/O.

use prost::Message;

use crate::scsi::{Failure, Sense, attention};

pub(super) const REGISTRATIONS_MAX: usize = 128;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Reservations {
    #[prost(uint32, tag = "1")]
    pub generation: u32,
    #[prost(message, repeated, tag = "2")]
    pub registrations: Vec<Registration>,
    #[prost(message, optional, tag = "3")]
    pub reservation: Option<Reservation>,
    /// What the last registration asked for. They persist either way.
    #[prost(bool, tag = "4")]
    pub outlasts_power_loss: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Registration {
    #[prost(string, tag = "1")]
    pub port: String,
    #[prost(fixed64, tag = "2")]
    pub key: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Reservation {
    /// The number of its [`Kind`].
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    /// A port. None if every registrant holds it.
    #[prost(string, optional, tag = "2")]
    pub holder: Option<String>,
}

/// A reservation's type, by its number in SPC-4.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Sets the port's key, or with zero removes it.
    Register(u64),
    Reserve(Kind),
    Release(Kind),
    Clear,
    Preempt {
        victim: u64,
        kind: Kind,
    },
}

/// The unit attention that each of some ports gets.
pub(crate) type Warnings = Vec<(String, u16)>;

impl Kind {
    fn checked(self) -> Result<Self, Failure> {
        if matches!(self.0, 1 | 3 | 5..=8) { Ok(self) } else { Err(Sense::bad_field(2).into()) }
    }

    fn lets_all_read(self) -> bool {
        matches!(self.0, 1 | 5 | 7)
    }

    fn admits_registrants(self) -> bool {
        self.0 >= 5
    }

    fn held_by(self, port: &str) -> Reservation {
        Reservation { kind: self.0, holder: (self.0 < 7).then(|| port.into()) }
    }
}

impl Reservations {
    /// The type of the reservation, if SPC-4 has no such.
    pub fn unknown_kind(&self) -> Option<u32> {
        self.kind().filter(|kind| kind.checked().is_err()).map(|kind| kind.0)
    }

    pub fn key_of(&self, port: &str) -> Option<u64> {
        self.registrations.iter().find(|it| it.port == port).map(|it| it.key)
    }

    pub fn is_held_by(&self, port: &str) -> bool {
        self.reservation.as_ref().is_some_and(|reservation| match &reservation.holder {
            Some(holder) => holder == port,
            None => self.key_of(port).is_some(),
        })
    }

    pub fn allows(&self, port: &str, wanted: Use) -> bool {
        let Some(kind) = self.kind() else { return true };
        (wanted == Use::Read && kind.lets_all_read())
            || (kind.admits_registrants() && self.key_of(port).is_some())
            || self.is_held_by(port)
    }

    /// `key` is what the port shows, unless that is to be ignored. A failure changes nothing.
    pub fn apply(
        &mut self,
        port: &str,
        key: Option<u64>,
        action: Action,
    ) -> Result<Warnings, Failure> {
        let own = self.key_of(port);
        let needs_registration = !matches!(action, Action::Register(_));
        if key.is_some_and(|key| key != own.unwrap_or(0)) || (own.is_none() && needs_registration) {
            return Err(Failure::Conflict);
        }
        let mut warnings = match action {
            Action::Register(0) => self.unregister(port),
            Action::Register(key) => self.register(port, key).map(|()| Vec::new())?,
            Action::Reserve(kind) => self.reserve(port, kind.checked()?).map(|()| Vec::new())?,
            Action::Release(_) if !self.is_held_by(port) => Vec::new(),
            Action::Release(kind) if self.kind() == Some(kind) => self.release(),
            Action::Release(_) => return Err(Sense::INVALID_RELEASE.into()),
            Action::Clear => {
                self.reservation = None;
                self.remove(|_| true, attention::RESERVATIONS_PREEMPTED)
            }
            Action::Preempt { victim, kind } => self.preempt(port, victim, kind)?,
        };
        if !matches!(action, Action::Reserve(_) | Action::Release(_)) {
            self.generation = self.generation.wrapping_add(1);
        }
        if self.registrations.is_empty() {
            self.reservation = None;
        }
        warnings.retain(|(other, _)| other != port);
        Ok(warnings)
    }

    fn kind(&self) -> Option<Kind> {
        self.reservation.as_ref().map(|reservation| Kind(reservation.kind))
    }

    fn register(&mut self, port: &str, key: u64) -> Result<(), Failure> {
        let is_full = self.registrations.len() >= REGISTRATIONS_MAX;
        match self.registrations.iter_mut().find(|it| it.port == port) {
            Some(registration) => registration.key = key,
            None if is_full => return Err(Sense::TOO_MANY_REGISTRATIONS.into()),
            None => self.registrations.push(Registration { port: port.into(), key }),
        }
        Ok(())
    }

    fn unregister(&mut self, port: &str) -> Warnings {
        self.registrations.retain(|it| it.port != port);
        if self.is_held_by(port) { self.release() } else { Vec::new() }
    }

    fn reserve(&mut self, port: &str, kind: Kind) -> Result<(), Failure> {
        let wanted = kind.held_by(port);
        let stands = self.reservation.get_or_insert_with(|| wanted.clone());
        if *stands == wanted { Ok(()) } else { Err(Failure::Conflict) }
    }

    fn release(&mut self) -> Warnings {
        let was_shared = self.kind().is_some_and(Kind::admits_registrants);
        self.reservation = None;
        if was_shared { self.warn_all(attention::RESERVATIONS_RELEASED) } else { Vec::new() }
    }

    fn preempt(&mut self, port: &str, victim: u64, kind: Kind) -> Result<Warnings, Failure> {
        let holders_key = self.reservation.as_ref().map(|reservation| {
            reservation.holder.as_ref().and_then(|holder| self.key_of(holder)).unwrap_or(0)
        });
        if holders_key != Some(victim) {
            if victim == 0 {
                return Err(Sense::BAD_PARAMETER.into());
            }
            let warnings = self.remove(|it| it.key == victim, attention::REGISTRATIONS_PREEMPTED);
            return if warnings.is_empty() { Err(Failure::Conflict) } else { Ok(warnings) };
        }
        let is_changed = self.kind() != Some(kind.checked()?);
        self.reservation = Some(kind.held_by(port));
        let is_victim = |it: &Registration| it.port != port && (victim == 0 || it.key == victim);
        let mut warnings = self.remove(is_victim, attention::REGISTRATIONS_PREEMPTED);
        if is_changed {
            warnings.extend(self.warn_all(attention::RESERVATIONS_RELEASED));
        }
        Ok(warnings)
    }

    fn remove(&mut self, is_meant: impl Fn(&Registration) -> bool, code: u16) -> Warnings {
        self.registrations.extract_if(.., |it| is_meant(it)).map(|it| (it.port, code)).collect()
    }

    fn warn_all(&self, code: u16) -> Warnings {
        self.registrations.iter().map(|it| (it.port.clone(), code)).collect()
    }
}
