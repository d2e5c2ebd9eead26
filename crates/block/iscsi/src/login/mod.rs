//! The login: who the initiator is, whether it may come in, and on what terms.

mod chap;
mod terms;

use std::io;
use std::rc::Rc;

use self::chap::Proof;
pub(crate) use self::terms::Terms;
use crate::input::Input;
use crate::output::Output;
use crate::pdu::{Header, LOGIN_SEGMENT_BYTES, PORTAL_GROUP, SEGMENT_BYTES_MAX};
use crate::pdu::{field, flag, request, response};
use crate::server::{Shared, violation};
use crate::target::NAME_BYTES_MAX;
use crate::tasks::Tasks;
use crate::text::{Answer, Offer, TEXT_BYTES_MAX};
use crate::unit::Nexus;
use crate::{Catalog, Ends, Error, Target};

const PDUS_MAX: usize = 32;

const SECURITY: u8 = 0;
const OPERATIONAL: u8 = 1;
const FULL_FEATURE: u8 = 3;

pub(crate) struct Agreement {
    pub initiator: String,
    pub ends: Ends,
    pub terms: Terms,
    pub tasks: Rc<Tasks>,
    /// None in a discovery session.
    pub nexus: Option<Nexus>,
}

#[derive(Clone, Copy)]
enum Status {
    InitiatorError = 0x0200,
    NotAuthenticated = 0x0201,
    NotAuthorized = 0x0202,
    NotFound = 0x0203,
    UnsupportedVersion = 0x0205,
    MissingParameter = 0x0207,
    UnsupportedSessionType = 0x0209,
    NoSuchSession = 0x020a,
    Unavailable = 0x0301,
}

/// What the initiator is told, and what the log is.
struct Refusal(Status, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let is_absent = matches!(error, Error::NoSuchTarget(_));
        Self(if is_absent { Status::NotFound } else { Status::Unavailable }, error.to_string())
    }
}

fn malformed(what: &str) -> Refusal {
    Refusal(Status::InitiatorError, what.into())
}

/// What the first request says.
struct Caller {
    initiator: String,
    /// None for discovery.
    target: Option<(Catalog, Target)>,
    proof: Proof,
}

struct Login<'a> {
    server: &'a Shared,
    ends: Ends,
    stage: u8,
    /// Of a request that is continued.
    text: Vec<u8>,
    caller: Option<Caller>,
    terms: Terms,
    has_declared: bool,
}

/// The flags and the text of a response, and with the last one, what came of it all.
type Step = (u8, Answer, Option<Agreement>);

pub(crate) async fn run(
    server: &Shared,
    ends: Ends,
    input: &mut Input,
    output: &mut Output,
) -> io::Result<Agreement> {
    let (text, caller, terms, has_declared) = Default::default();
    let mut login = Login { server, ends, stage: SECURITY, text, caller, terms, has_declared };
    for _ in 0..PDUS_MAX {
        let header = input.header().await?;
        if header.opcode() != request::LOGIN {
            return Err(violation("it has not logged in"));
        }
        login.text.extend(input.data(&header).await?);
        output.window.begin_at(header.word(field::COMMAND_NUMBER));
        let reply = |flags| {
            header.answer(response::LOGIN, flags).with::<6>(field::ISID, header.bytes(field::ISID))
        };
        match login.step(&header).await {
            Ok((flags, answer, None)) => {
                output.send(&mut [reply(flags).carrying(answer.0.into())]).await?
            }
            Ok((flags, answer, Some(agreement))) => {
                let handle = server.host.random_u64() as u16 | 1;
                let reply = reply(flags).with(field::TSIH, handle.to_be_bytes());
                output.send(&mut [reply.carrying(answer.0.into())]).await?;
                input.end_login(agreement.terms.digests);
                output.digests = agreement.terms.digests;
                return Ok(agreement);
            }
            Err(Refusal(status, why)) => {
                let reply = reply(0).with(field::LOGIN_STATUS, (status as u16).to_be_bytes());
                output.send(&mut [reply.bare()]).await?;
                return Err(io::Error::other(format!("its login is refused: {why}")));
            }
        }
    }
    Err(violation("its login does not end"))
}

impl Login<'_> {
    async fn step(&mut self, header: &Header) -> Result<Step, Refusal> {
        let (stage, next) = (header.flags() >> 2 & 3, header.flags() & 3);
        self.check(header, stage, next)?;
        self.stage = stage;
        let mut answer = Answer::default();
        if header.has(flag::CONTINUE) {
            return Ok((stage << 2, answer, None));
        }
        let text = std::mem::take(&mut self.text);
        let mut offer = Offer::parse(&text).ok_or_else(|| malformed("its keys are malformed"))?;
        let mut caller = match self.caller.take() {
            Some(caller) => caller,
            None => self.identify(&mut offer, &mut answer).await?,
        };
        if stage == SECURITY {
            caller.proof.advance(&self.server.host, &mut offer, &mut answer)?;
        }
        let skips = stage != SECURITY || (header.has(flag::TRANSIT) && !caller.proof.has_begun());
        if skips && !caller.proof.is_done() {
            let why = format!("{:?} has skipped CHAP", caller.initiator);
            return Err(Refusal(Status::NotAuthenticated, why));
        }
        offer.rest().for_each(|(key, value)| self.terms.negotiate(key, value, &mut answer));
        if stage == OPERATIONAL && !std::mem::replace(&mut self.has_declared, true) {
            answer.put("MaxRecvDataSegmentLength", SEGMENT_BYTES_MAX);
        }
        if answer.0.len() > LOGIN_SEGMENT_BYTES {
            return Err(malformed("it offers too many keys"));
        }
        let mut flags = stage << 2;
        if header.has(flag::TRANSIT) && caller.proof.is_done() {
            (self.stage, flags) = (next, flags | flag::TRANSIT | next);
        }
        if self.stage == FULL_FEATURE {
            return Ok((flags, answer, Some(self.conclude(caller, header).await?)));
        }
        self.caller = Some(caller);
        Ok((flags, answer, None))
    }

    fn check(&self, header: &Header, stage: u8, next: u8) -> Result<(), Refusal> {
        let may_pass = next > stage && next != 2 && !header.has(flag::CONTINUE);
        if header.bytes(field::VERSION_MIN) != [0] {
            Err(Refusal(Status::UnsupportedVersion, "it needs a later version of iSCSI".into()))
        } else if header.bytes(field::TSIH) != [0, 0] {
            Err(Refusal(Status::NoSuchSession, "a session has only one connection".into()))
        } else if !(self.stage..=OPERATIONAL).contains(&stage)
            || (header.has(flag::TRANSIT) && !may_pass)
        {
            Err(malformed("its stages are out of order"))
        } else if self.text.len() > TEXT_BYTES_MAX {
            Err(malformed("its keys are too long"))
        } else {
            Ok(())
        }
    }

    async fn identify(
        &self,
        offer: &mut Offer<'_>,
        answer: &mut Answer,
    ) -> Result<Caller, Refusal> {
        let kind = offer.take("SessionType").unwrap_or("Normal");
        let mut name = |key| {
            let name = offer.take(key).map(str::to_lowercase);
            name.filter(|name| (1..=NAME_BYTES_MAX).contains(&name.len())).ok_or_else(|| {
                Refusal(Status::MissingParameter, format!("it gives no valid {key}"))
            })
        };
        let initiator = name("InitiatorName")?;
        if kind == "Discovery" {
            let proof = self.proof_for_discovery(&initiator, offer).await?;
            return Ok(Caller { initiator, target: None, proof });
        } else if kind != "Normal" {
            return Err(Refusal(Status::UnsupportedSessionType, "its type is unknown".into()));
        }
        let catalog = self.server.catalog().await?;
        let target = catalog.find(&name("TargetName")?).await?;
        if !target.admission.admits(&initiator, self.ends.peer.ip(), self.server.reach) {
            let why = format!("{} does not admit {initiator:?} from there", target.name);
            return Err(Refusal(Status::NotAuthorized, why));
        }
        answer.put("TargetPortalGroupTag", PORTAL_GROUP);
        let proof = Proof::demanded_by([target.admission.clone()]);
        Ok(Caller { initiator, target: Some((catalog, target)), proof })
    }

    /// Discovery needs none, but an initiator that is set to use CHAP may insist on it.
    async fn proof_for_discovery(
        &self,
        initiator: &str,
        offer: &Offer<'_>,
    ) -> Result<Proof, Refusal> {
        if offer.peek("AuthMethod").is_none_or(|methods| methods.split(',').any(|it| it == "None"))
        {
            return Ok(Proof::needless());
        }
        let all = self.server.catalog().await?.list().await?.into_iter().map(|it| it.admission);
        let (address, reach) = (self.ends.peer.ip(), self.server.reach);
        Ok(Proof::demanded_by(all.filter(|it| it.admits(initiator, address, reach))))
    }

    async fn conclude(&self, caller: Caller, header: &Header) -> Result<Agreement, Refusal> {
        let (initiator, tasks) = (caller.initiator, Rc::<Tasks>::default());
        let port = format!("{initiator},i,0x{}", hex::encode(header.bytes::<6>(field::ISID)));
        let nexus = match caller.target {
            Some((catalog, target)) => {
                Some(self.server.units.connect(&catalog, target, port, &tasks).await?)
            }
            None => None,
        };
        Ok(Agreement { initiator, ends: self.ends, terms: self.terms, tasks, nexus })
    }
}
