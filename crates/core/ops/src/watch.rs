//! The messages of watch and notify. A watcher keeps one [`Call::Poll`] waiting at the primary of
//! the object's group, where a [`Board`](crate::board::Board) answers.

use std::time::Duration;

use bytes::Bytes;

use crate::Refusal;
use crate::codec::Malformed;
use crate::limits::at_most;
use crate::request::ClientId;

pub const NOTICE_BYTES_MAX: usize = 16 << 10;
pub const REPLY_BYTES_MAX: usize = 4 << 10;
pub const NOTIFY_TIME_MAX: Duration = Duration::from_secs(30);
/// A poll that finds no notice is answered after this long.
pub const POLL_TIME: Duration = Duration::from_secs(2);

/// One watch: its client, and a number of that client's choosing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatcherId(pub ClientId, pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Asks for the first notice after `seen`. If that session is over, the primary begins
    /// a new one and says so at once. Only session 0 makes a watcher known, so that a poll which
    /// [`Call::Leave`] has overtaken does not bring it back.
    Poll {
        watcher: WatcherId,
        session: u64,
        seen: u64,
    },
    Reply {
        watcher: WatcherId,
        session: u64,
        notice: u64,
        reply: Bytes,
    },
    Leave(WatcherId),
    Notify {
        from: ClientId,
        payload: Bytes,
        timeout: Duration,
    },
    Watchers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    Nothing,
    Unknown,
    Joined {
        session: u64,
    },
    Notice {
        number: u64,
        from: ClientId,
        payload: Bytes,
    },
    /// Answers [`Call::Notify`], and with no replies [`Call::Watchers`].
    Watchers(Vec<(ClientId, Option<Bytes>)>),
}

impl Call {
    pub fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Reply { reply, .. } => at_most("a reply's length", reply.len(), REPLY_BYTES_MAX),
            Self::Notify { payload, timeout, .. } => {
                let [ms, ms_max] = [*timeout, NOTIFY_TIME_MAX].map(|time| time.as_millis());
                let ms = ms.try_into().unwrap_or(usize::MAX);
                at_most("a notice's timeout in milliseconds", ms, ms_max as usize)?;
                at_most("a notice's length", payload.len(), NOTICE_BYTES_MAX)
            }
            _ => Ok(()),
        }
    }

    /// How long the primary may keep it waiting.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Poll { .. } => POLL_TIME,
            Self::Notify { timeout, .. } => *timeout,
            _ => Duration::ZERO,
        }
    }
}

/// Any call or response. `kind` says which of the other fields count.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct EncodedWatch {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(message, repeated, tag = "2")]
    parties: Vec<Party>,
    #[prost(uint64, tag = "3")]
    watch: u64,
    #[prost(uint64, tag = "4")]
    session: u64,
    #[prost(uint64, tag = "5")]
    number: u64,
}

/// A client, and what it says.
#[derive(Clone, PartialEq, prost::Message)]
struct Party {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
    #[prost(bytes = "vec", optional, tag = "3")]
    // Not `Bytes`: what is kept for long must not hold on to a connection's buffer.
    words: Option<Vec<u8>>,
}

impl Party {
    fn new(client: ClientId, words: Option<&Bytes>) -> Self {
        let words = words.map(|words| words.to_vec());
        Self { high: (client.0 >> 64) as u64, low: client.0 as u64, words }
    }

    fn into_parts(self) -> (ClientId, Option<Bytes>) {
        (ClientId(u128::from(self.high) << 64 | u128::from(self.low)), self.words.map(Into::into))
    }
}

impl EncodedWatch {
    fn new(kind: u32) -> Self {
        Self { kind, ..Self::default() }
    }

    fn from_client(kind: u32, client: ClientId, words: Option<&Bytes>) -> Self {
        Self { parties: vec![Party::new(client, words)], ..Self::new(kind) }
    }

    fn from_watcher(kind: u32, watcher: WatcherId, words: Option<&Bytes>) -> Self {
        Self { watch: watcher.1, ..Self::from_client(kind, watcher.0, words) }
    }

    fn speaker(&mut self) -> Result<(ClientId, Bytes), Malformed> {
        let party = self.parties.pop().ok_or_else(|| Malformed::missing("the client"))?;
        let (client, words) = party.into_parts();
        Ok((client, words.unwrap_or_default()))
    }
}

impl From<&Call> for EncodedWatch {
    fn from(call: &Call) -> Self {
        match *call {
            Call::Poll { watcher, session, seen } => {
                Self { session, number: seen, ..Self::from_watcher(1, watcher, None) }
            }
            Call::Reply { watcher, session, notice, ref reply } => {
                Self { session, number: notice, ..Self::from_watcher(2, watcher, Some(reply)) }
            }
            Call::Leave(watcher) => Self::from_watcher(3, watcher, None),
            Call::Notify { from, ref payload, timeout } => Self {
                number: timeout.as_millis() as u64,
                ..Self::from_client(4, from, Some(payload))
            },
            Call::Watchers => Self::new(5),
        }
    }
}

impl TryFrom<Option<EncodedWatch>> for Call {
    type Error = Malformed;

    fn try_from(call: Option<EncodedWatch>) -> Result<Self, Malformed> {
        let mut call = call.ok_or_else(|| Malformed::missing("the watch call"))?;
        if call.kind == 5 {
            return Ok(Self::Watchers);
        }
        let (client, words) = call.speaker()?;
        let (watcher, session, number) = (WatcherId(client, call.watch), call.session, call.number);
        Ok(match call.kind {
            1 => Self::Poll { watcher, session, seen: number },
            2 => Self::Reply { watcher, session, notice: number, reply: words },
            3 => Self::Leave(watcher),
            4 => Self::Notify {
                from: client,
                payload: words,
                timeout: Duration::from_millis(number),
            },
            kind => return Err(Malformed::unknown("a watch call", kind)),
        })
    }
}

impl From<Response> for EncodedWatch {
    fn from(response: Response) -> Self {
        match response {
            Response::Nothing => Self::new(1),
            Response::Unknown => Self::new(5),
            Response::Joined { session } => Self { session, ..Self::new(2) },
            Response::Notice { number, from, payload } => {
                Self { number, ..Self::from_client(3, from, Some(&payload)) }
            }
            Response::Watchers(all) => {
                let parties = all.iter().map(|(client, reply)| Party::new(*client, reply.as_ref()));
                Self { parties: parties.collect(), ..Self::new(4) }
            }
        }
    }
}

impl TryFrom<Option<EncodedWatch>> for Response {
    type Error = Malformed;

    fn try_from(response: Option<EncodedWatch>) -> Result<Self, Malformed> {
        let mut response = response.ok_or_else(|| Malformed::missing("the watch response"))?;
        Ok(match response.kind {
            1 => Self::Nothing,
            2 => Self::Joined { session: response.session },
            3 => {
                let (from, payload) = response.speaker()?;
                Self::Notice { number: response.number, from, payload }
            }
            4 => Self::Watchers(response.parties.into_iter().map(Party::into_parts).collect()),
            5 => Self::Unknown,
            kind => return Err(Malformed::unknown("a watch response", kind)),
        })
    }
}
