//! For the fuzz target: good calls and answers of the recovery service, and what a primary does
//! with any answer.

use std::collections::BTreeMap;
use std::iter::empty;

use bytes::Bytes;
use prost::Message as _;
use shoal_erasure::Striping;
use shoal_ops::codec::{decode_all, encode_all};
use shoal_ops::{Answer, Edit, ObjectName, Page, Query, Stat};
use shoal_pg::{Entry, EntryId, Index, Receipts, Update};
use shoal_placement::{Layout, NameHash, OsdId, PgId, Position, Term};

use super::backlog::Backlog;
use super::chunk::{Chunk, DATA_BYTES};
use super::message::{Apply, Ask, Begin, Call, Digest, Failure, Finish, Listed, Part, Parts};
use super::message::{Place, Ranges, Read, Response};
use super::remote::Survey;
use super::scrub::is_in_order;
use crate::findings::Findings;
use crate::note::Progress;
use crate::tenure::Setback;

/// The field of a call that puts it in the first session.
const IN_SESSION: &[u8] = &[6 << 3, 1];

/// The start of a call. The fields that follow it ask something, and may override these.
pub(crate) fn addressing(pg: PgId, term: Term, from: OsdId, to: (OsdId, Position)) -> Vec<u8> {
    let call = Call {
        pg: pg.into(),
        term: term.0,
        from_osd: from.0,
        to_osd: to.0.0,
        to_position: to.1.0.into(),
        ..Call::default()
    };
    call.encode_to_vec()
}

fn fields(ask: Ask, session: &[u8]) -> Vec<u8> {
    let mut fields = session.to_vec();
    ask.encode(&mut fields);
    fields
}

fn stat() -> Stat {
    Stat { size: 5, ..Stat::default() }
}

pub(crate) fn begin() -> Vec<u8> {
    fields(Ask::Begin(Begin { known: EntryId::default().into(), is_urgent: true }), IN_SESSION)
}

/// Writes the first piece of the body, which has five bytes.
pub(crate) fn apply(object: &ObjectName, id: EntryId) -> Vec<u8> {
    let edits = vec![Edit::Truncate(5), Edit::Write { offset: 0, data: Bytes::new() }];
    let (object, stat) = (object.clone(), Some(stat()));
    let update = Some(Update { object, sibling: None, base: shoal_pg::Base::Any, stat, edits });
    let entries = vec![Entry { id, update, ..Entry::default() }.encode(&mut Vec::<Bytes>::new())];
    let progress = Some(Progress { cursor: 1, base: 2 });
    fields(Ask::Apply(Apply { entries, progress }), IN_SESSION)
}

/// With a tail of one entry.
pub(crate) fn finish(committed: EntryId) -> Vec<u8> {
    let finish = Finish {
        committed: committed.into(),
        receipts: Receipts::default().encode(),
        findings: Findings::default(),
        last: committed.index.0.saturating_add(1),
    };
    fields(Ask::Finish(finish), IN_SESSION)
}

/// What a scrub and a repair ask about an object.
pub(crate) fn inspections(object: &ObjectName, queries: &[Query]) -> [Vec<u8>; 4] {
    let (hash, queries) = (object.name_hash().0, encode_all(queries, &mut Vec::<Bytes>::new()));
    let place = Place { offset: 1, key: "k".into(), is_past_pairs: false };
    let asks = [
        Ask::Survey(Ranges { bounds: vec![hash, hash] }),
        Ask::Digest(Parts { parts: vec![Part { name: object.into(), place }] }),
        Ask::Read(Read { name: object.into(), queries, through: None }),
        Ask::Suspect(object.into()),
    ];
    asks.map(|ask| fields(ask, &[]))
}

pub(crate) fn outcome(head: Bytes) -> Result<(), Setback> {
    match Response::decode(head).expect("an OSD's answer can be read").failure {
        None => Ok(()),
        Some(Failure::Ended(())) => Err(Setback::Ended),
        Some(Failure::Crowded(())) => Err(Setback::Crowded),
        Some(Failure::Refused(refusal)) => Err(Setback::Refused(refusal.into())),
        Some(Failure::Failed(why)) => Err(Setback::Failed(why)),
    }
}

/// With the fields of every kind of answer.
pub(crate) fn response(object: &ObjectName) -> Vec<u8> {
    let page = || Answer::Page(Page { pairs: vec![("k".into(), "v".into())], more: true });
    let answers = [Answer::Stat(stat()), Answer::Data(Bytes::new()), page(), page()];
    let response = Response {
        progress: Some(Progress { cursor: 1, base: 2 }),
        listed: vec![Listed { name: object.into(), stat: stat().into() }],
        through: u32::MAX,
        digests: vec![Digest::new(Some(stat()), 1, Some(2), Some(Place::default())); 3],
        answers: encode_all(&answers, &mut Vec::<Bytes>::new()),
        ..Response::default()
    };
    response.encode_to_vec()
}

/// Whether the bytes answer a read and a survey of the whole group.
pub(crate) fn check_response(
    pg: PgId,
    head: Bytes,
    mut pieces: impl Iterator<Item = Bytes>,
) -> bool {
    let Ok(mut response) = Response::decode(head) else { return false };
    if let Some(Failure::Refused(refusal)) = response.failure.take() {
        drop(Setback::Refused(refusal.into()).to_string());
    }
    let stripings = [1, 2].map(|k| Striping::new(Layout { k, m: 3 - k }, 4096, NameHash(0)));
    let digests = Vec::from_iter((0..3).map(Position).zip(&response.digests));
    if !digests.is_empty() && is_in_order(&stripings[0], &digests) {
        assert!(digests.iter().all(|(_, it)| it.is_sound() && it.agrees_with(digests[0].1)));
    }
    if !digests.is_empty() && is_in_order(&stripings[1], &digests) {
        assert!(digests.iter().all(|(_, it)| it.is_sound()));
    }
    let answers = decode_all(std::mem::take(&mut response.answers), &mut pieces);
    let is_read = answers.is_ok_and(|answers| check_chunk(answers, &stripings[1]));
    check_survey(pg, response) && is_read
}

fn check_chunk(answers: Vec<Answer>, striping: &Striping) -> bool {
    let place = Place::default();
    if !Answer::all_fit(&answers, &Chunk::queries(&place, DATA_BYTES)) {
        return false;
    }
    let chunk = Chunk::of_object(&place, answers, DATA_BYTES).for_position(striping, Position(1));
    assert!(chunk.blocks().map(|(_, length)| length).sum::<u64>() <= DATA_BYTES);
    assert_eq!(chunk.into_edits()[0], Edit::Delete);
    true
}

/// The primary holds nothing, so there is nothing to copy whatever the learner says.
fn check_survey(pg: PgId, response: Response) -> bool {
    let cursor = response.progress.unwrap_or_default().cursor;
    let mut backlog = Backlog::new(pg, cursor, Some(empty::<NameHash>()), DATA_BYTES);
    let ranges = backlog.unknown();
    let Ok(survey) = Survey::of(response, &ranges) else { return false };
    if !ranges.is_empty() {
        let own = Survey { objects: BTreeMap::new(), through: *pg.hashes().end() };
        backlog.compare(own, vec![survey], Vec::new());
    }
    assert!(backlog.permille() <= 1000 && backlog.wanted().is_empty());
    backlog.progress(Index(0)).is_some()
}
