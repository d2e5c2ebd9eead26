//! Reads of erasure-coded objects, straight from the members that hold the bytes.
//!
//! Each member's answer is current at some moment of the call. So answers of one version make a
//! linearizable read, and anything else is left to the primary.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use shoal_erasure::{Reading, Striping};
use shoal_io::Address;
use shoal_ops::request::{Action, KIND, Reply, Request};
use shoal_ops::{Answer, Query, Refusal, limits};
use shoal_placement::{ClusterMap, PgRecord, Position};
use shoal_wire::{Body, Callers};

/// After this the primary is asked, which can read around a member that is stuck.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// Why the members gave no answers.
pub(crate) enum Miss {
    NotFound,
    AskPrimary,
}

/// `request` is addressed to the primary, by `map`.
pub(crate) async fn read(
    callers: &Callers,
    map: &ClusterMap,
    record: &PgRecord,
    striping: Striping,
    request: &Request,
    queries: &[Query],
) -> Result<Vec<Answer>, Miss> {
    // A group with a member down is frozen, and only its primary serves.
    if record.osds().any(|(_, osd)| !map.is_up(osd)) {
        return Err(Miss::AskPrimary);
    }
    let (mut readings, mut asks) = (Vec::new(), BTreeMap::<Position, Vec<Query>>::new());
    for query in queries {
        let Query::Data { offset, length } = query else {
            match query.is_of_data() {
                true => return Err(Miss::AskPrimary),
                false => continue,
            }
        };
        let reading = Reading::new(striping, *offset, *length, |at| record.member(at).is_some());
        let reading = reading.ok_or(Miss::AskPrimary)?;
        for extent in reading.extents() {
            let (offset, length) = (extent.range.start, extent.range.end - extent.range.start);
            let ask = asks.entry(extent.position).or_insert_with(|| vec![Query::Stat]);
            ask.push(Query::Data { offset, length });
        }
        readings.push(reading);
    }
    // Every member has all but the data.
    let ask = asks.values_mut().next().ok_or(Miss::AskPrimary)?;
    let own = ask.len();
    ask.extend(queries.iter().filter(|query| !matches!(query, Query::Data { .. })).cloned());

    let ask = async |(position, queries): (Position, Vec<Query>)| {
        let osd = record.member(position).expect("only members are asked");
        let address = map.osd(osd).and_then(|osd| osd.address).ok_or(Miss::AskPrimary)?;
        let (object, action) = (request.object.clone(), Action::ReadShard(queries));
        let request = Request { osd, position, object, action, ..*request };
        Ok((position, call(callers, Address::new(address.socket, address.lane), request).await?))
    };
    let mut answers = try_join_all(asks.into_iter().map(ask)).await?;
    let Answer::Stat(stat) = answers[0].1[0] else { unreachable!("answers fit their queries") };
    if answers.iter().any(|(_, answers)| answers[0] != Answer::Stat(stat)) {
        tracing::trace!(target: "rare", "a client finds shards of different versions");
        return Err(Miss::AskPrimary);
    }
    let mut others = answers[0].1.split_off(own).into_iter();
    let mut data: BTreeMap<_, _> =
        answers.into_iter().map(|(at, answers)| (at, answers.into_iter().skip(1))).collect();
    let mut readings = readings.iter();
    let answer = |query: &Query| {
        let Query::Data { .. } = query else { return others.next() };
        let reading = readings.next()?;
        let parts = reading.extents().iter().map_while(|extent| {
            let answer = data.get_mut(&extent.position)?.next()?;
            if let Answer::Data(part) = answer { Some(part) } else { None }
        });
        reading.assemble(stat.size, parts).map(Answer::Data)
    };
    queries.iter().map(answer).collect::<Option<_>>().ok_or(Miss::AskPrimary)
}

/// Each answer fits its query.
async fn call(callers: &Callers, address: Address, request: Request) -> Result<Vec<Answer>, Miss> {
    let Action::ReadShard(queries) = &request.action else { unreachable!("shards are only read") };
    limits::check_queries(queries).map_err(|_| Miss::AskPrimary)?;
    let mut body = Body::new();
    let head = request.encode(&mut body);
    let message = callers.call(address, KIND, head, body).await.map_err(|_| Miss::AskPrimary)?;
    match Reply::decode(message.head, message.body) {
        Ok(Reply::Read(answers)) if Answer::all_fit(&answers, queries) => Ok(answers),
        Ok(Reply::Refused(Refusal::NotFound)) => Err(Miss::NotFound),
        _ => Err(Miss::AskPrimary),
    }
}
