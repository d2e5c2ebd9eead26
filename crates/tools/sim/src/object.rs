//! The model of an object: `shoal_ops::model`, with versions and times learnt from the replies.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use shoal_ops::model::Object;
use shoal_ops::{Answer, Change, Check, Edit, Query, Refusal, Stat, Transaction, Version};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::history::Model;

/// The version left by a write whose reply was lost, until a read shows the real one.
const UNSEEN: Version = Version(u64::MAX);

#[derive(Clone, Default)]
pub struct ObjectState {
    object: Rc<Option<Object>>,
    /// The highest version seen. It outlives a deletion.
    floor: Version,
    contents_hash: u64,
}

pub enum Operation {
    Read(Vec<Query>),
    Write(Transaction),
}

#[derive(PartialEq)]
pub enum Response {
    Read(Vec<Answer>),
    /// A listing had its name.
    Exists,
    Written(Option<Stat>),
    Refused(Refusal),
}

impl ObjectState {
    /// Takes the version and the time from the first reply that shows them.
    fn learn(mut self, stat: &Stat) -> Option<Self> {
        if Option::as_ref(&self.object)?.version == UNSEEN {
            if stat.version <= self.floor {
                return None;
            }
            let object = Rc::make_mut(&mut self.object).as_mut()?;
            (object.version, object.modified_ns) = (stat.version, stat.modified_ns);
            self.floor = stat.version;
        }
        (Option::as_ref(&self.object)?.stat() == *stat).then_some(self)
    }

    fn read(&self, queries: &[Query], answers: &[Answer]) -> Option<Self> {
        let mut state = self.clone();
        for (query, answer) in queries.iter().zip(answers) {
            match answer {
                Answer::Stat(stat) => state = state.learn(stat)?,
                _ if Option::as_ref(&state.object)?.answer(query) == *answer => {}
                _ => return None,
            }
        }
        (queries.len() == answers.len()).then_some(state)
    }

    fn write(&self, transaction: &Transaction, reply: Option<&Response>) -> Option<Self> {
        let mut object = Option::clone(&self.object);
        if let Err(refusal) = Object::transact(&mut object, transaction) {
            return reply
                .is_none_or(|got| *got == Response::Refused(refusal))
                .then(|| self.clone());
        }
        let mut hasher = Xxh3Default::new();
        if let Some(object) = &mut object {
            object.version = UNSEEN;
            (&object.data, &object.attributes, &object.pairs).hash(&mut hasher);
        }
        let state =
            Self { object: object.into(), floor: self.floor, contents_hash: hasher.finish() };
        match reply {
            None => Some(state),
            Some(Response::Written(None)) => state.object.is_none().then_some(state),
            Some(Response::Written(Some(stat))) => state.learn(stat),
            Some(_) => None,
        }
    }
}

impl Model for ObjectState {
    type Call = Operation;
    type Reply = Response;

    fn step(&self, call: &Operation, reply: Option<&Response>) -> Option<Self> {
        match (call, reply) {
            (Operation::Write(transaction), _) => self.write(transaction, reply),
            (Operation::Read(queries), Some(Response::Read(answers))) => {
                self.read(queries, answers)
            }
            (Operation::Read(_), Some(Response::Refused(Refusal::NotFound))) => {
                self.object.is_none().then(|| self.clone())
            }
            (Operation::Read(_), Some(Response::Exists)) => {
                self.object.is_some().then(|| self.clone())
            }
            (Operation::Read(_), reply) => reply.is_none().then(|| self.clone()),
        }
    }

    fn fingerprint(&self) -> u64 {
        let version = Option::as_ref(&self.object).map(|object| object.version);
        let mut hasher = Xxh3Default::new();
        (self.contents_hash, self.floor, version).hash(&mut hasher);
        hasher.finish()
    }
}

/// Bytes, shown by their length and hash.
struct Brief<'a>(&'a [u8]);

impl fmt::Debug for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes {:04x}>", self.0.len(), xxh3_64(self.0) as u16)
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transaction = match self {
            Self::Read(queries) => return write!(f, "read {queries:?}"),
            Self::Write(transaction) => transaction,
        };
        let mut list = f.debug_list();
        for check in &transaction.checks {
            match check {
                Check::Data { offset, data } => list.entry(&("if data", offset, Brief(data))),
                check => list.entry(&("if", check)),
            };
        }
        for change in &transaction.changes {
            match change {
                Change::Append(data) => list.entry(&("append", Brief(data))),
                Change::Edit(Edit::Write { offset, data }) => {
                    list.entry(&("write", offset, Brief(data)))
                }
                Change::Edit(Edit::SetPair { key, value }) => {
                    list.entry(&("set pair", key, Brief(value)))
                }
                Change::Edit(edit) => list.entry(edit),
                change => list.entry(change),
            };
        }
        list.finish()
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stat = |stat: &Stat| {
            format!("v{} size {} pairs {}", stat.version.0, stat.size, stat.pair_count)
        };
        let answer = |answer: &Answer| match answer {
            Answer::Stat(found) => stat(found),
            Answer::Data(data) | Answer::Value(Some(data)) => format!("{:?}", Brief(data)),
            Answer::Value(None) => "unset".into(),
            Answer::Ranges(_) | Answer::Preserved(_) => format!("{answer:?}"),
            Answer::Page(page) => {
                let pairs = page.pairs.iter().map(|(key, value)| (key, Brief(value)));
                format!("{:?}", Vec::from_iter(pairs))
            }
        };
        match self {
            Self::Read(answers) => {
                f.write_str(&Vec::from_iter(answers.iter().map(answer)).join(", "))
            }
            Self::Written(Some(found)) => f.write_str(&stat(found)),
            Self::Exists => f.write_str("listed"),
            Self::Written(None) => f.write_str("deleted"),
            Self::Refused(refusal) => write!(f, "{refusal}"),
        }
    }
}
