//! The commands for reservations, persistent and old. Each binds every gateway when it returns.

use bytes::BufMut;

use super::inquiry::{RELATIVE_PORT, terminated};
use super::{Command, Failure, Outcome, Sense, attention, number};
use crate::unit::reservations::{Action, Kind, Reservations};
use crate::unit::{Claim, Deed, Effect, Path, Record};

const PARAMETER_BYTES: usize = 24;
const REGISTER: u8 = 0;
const RESERVE: u8 = 1;
const RELEASE: u8 = 2;
const CLEAR: u8 = 3;
const PREEMPT_AND_ABORT: u8 = 5;
const REGISTER_ANYWAY: u8 = 6;

/// PERSISTENT RESERVE IN.
pub(super) async fn report(command: &Command, path: &Path) -> Outcome {
    let record = path.unit.refresh().await?;
    path.finish_aborts(&record).await?;
    let state = &record.reservations;
    let body = match command.cdb[1] & 0x1f {
        _ if record.claim.is_some() => return Err(Failure::Conflict),
        0 => state.registrations.iter().flat_map(|it| it.key.to_be_bytes()).collect(),
        1 => reservation(state),
        2 => return command.give(capabilities(state), 7..9),
        _ => full_status(state),
    };
    let header = [state.generation, body.len() as u32].map(u32::to_be_bytes);
    command.give([header.as_flattened(), &body].concat(), 7..9)
}

fn reservation(state: &Reservations) -> Vec<u8> {
    let Some(reservation) = &state.reservation else { return Vec::new() };
    let key = reservation.holder.as_ref().and_then(|port| state.key_of(port)).unwrap_or(0);
    [key.to_be_bytes(), [0, 0, 0, 0, 0, reservation.kind as u8, 0, 0]].concat()
}

fn capabilities(state: &Reservations) -> Vec<u8> {
    const ALL_PORTS_AND_PERSISTENCE: u8 = 0x05;
    /// The mask of types is valid, and commands that only report pass a write exclusion.
    const ALLOWANCES: u8 = 0xb0;
    const ALL_TYPES: [u8; 2] = [0xea, 0x01];
    let flags = ALLOWANCES | u8::from(state.outlasts_power_loss);
    [[0, 8], [ALL_PORTS_AND_PERSISTENCE, flags], ALL_TYPES, [0, 0]].concat()
}

fn full_status(state: &Reservations) -> Vec<u8> {
    const ISCSI_PORT: u8 = 0x45;
    let mut data = Vec::new();
    for registration in &state.registrations {
        let held = state.reservation.as_ref().filter(|_| state.is_held_by(&registration.port));
        let name = terminated(&registration.port);
        data.put_u64(registration.key);
        data.put_u32(0);
        data.extend(held.map_or([0, 0], |reservation| [1, reservation.kind as u8]));
        data.put_u32(0);
        data.put_u16(RELATIVE_PORT);
        data.put_u32(4 + name.len() as u32);
        data.extend([ISCSI_PORT, 0]);
        data.put_u16(name.len() as u16);
        data.extend(name);
    }
    data
}

/// PERSISTENT RESERVE OUT.
pub(super) async fn change(command: &Command, path: &Path) -> Result<(), Failure> {
    const NAMES_OTHER_PORTS: u8 = 0x08;
    const OUTLASTS_POWER_LOSS: u8 = 0x01;
    let (code, length) = (command.cdb[1] & 0x1f, command.field(5..9) as usize);
    let list = command.take(length);
    if list.get(20).is_some_and(|flags| flags & NAMES_OTHER_PORTS != 0) {
        return Err(Sense::BAD_PARAMETER.into());
    } else if length != PARAMETER_BYTES || list.len() != PARAMETER_BYTES {
        return Err(Sense::BAD_PARAMETER_LENGTH.into());
    }
    // With the scope, which must be zero.
    let kind = Kind(command.cdb[2].into());
    let (key, other) =
        ((code != REGISTER_ANYWAY).then(|| number(&list[..8])), number(&list[8..16]));
    let action = match code {
        REGISTER | REGISTER_ANYWAY => Action::Register(other),
        RESERVE => Action::Reserve(kind),
        RELEASE => Action::Release(kind),
        CLEAR => Action::Clear,
        _ => Action::Preempt { victim: other, kind },
    };
    let apply = |record: &mut Record| {
        if !record.owed_aborts.is_empty() {
            return Ok(None);
        } else if record.claim.is_some() {
            return Err(Failure::Conflict);
        }
        let warnings = record.reservations.apply(&path.port, key, action)?;
        if let Action::Register(_) = action {
            record.reservations.outlasts_power_loss = list[20] & OUTLASTS_POWER_LOSS != 0;
        }
        if code == PREEMPT_AND_ABORT {
            let victims = warnings.iter().filter(|it| it.1 == attention::REGISTRATIONS_PREEMPTED);
            record.owed_aborts.extend(victims.map(|(port, _)| port.clone()));
        }
        Ok(Some(warnings))
    };
    let warnings = loop {
        match path.unit.amend(apply).await?? {
            Some(warnings) => break warnings,
            None => path.finish_aborts(&path.unit.record()).await?,
        }
    };
    let warn =
        |(port, code): &(String, u16)| Effect::on(port, path.session, Deed::Warn((*code).into()));
    path.unit.decree(warnings.iter().map(warn).collect()).await?;
    Ok(path.finish_aborts(&path.unit.record()).await?)
}

/// RESERVE. The two kinds of reservation exclude each other.
pub(super) async fn claim(command: &Command, path: &Path) -> Result<(), Failure> {
    const FOR_ANOTHER_OR_A_PART: u8 = 0x1f;
    command.refuse_bits(1, FOR_ANOTHER_OR_A_PART)?;
    let own = Claim { seat: path.unit.seat, session: path.session };
    let claim = |record: &mut Record| {
        record.reservations.registrations.is_empty() && *record.claim.get_or_insert(own) == own
    };
    conclude(path, claim).await
}

/// RELEASE. From another session than the holder's, it does nothing.
pub(super) async fn release(path: &Path) -> Result<(), Failure> {
    let release = |record: &mut Record| {
        record.claim.take_if(|claim| claim.session == path.session);
        record.reservations.registrations.is_empty()
    };
    conclude(path, release).await
}

/// `change` says whether it was allowed.
async fn conclude(path: &Path, change: impl Fn(&mut Record) -> bool) -> Result<(), Failure> {
    match path.unit.amend(change).await? {
        true => Ok(path.unit.decree(Vec::new()).await?),
        false => Err(Failure::Conflict),
    }
}
