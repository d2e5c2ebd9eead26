//! What must come true once the faults have ended, judged by the map and by the stores themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use shoal_erasure::Striping;
use shoal_monitor::Health;
use shoal_ops::{Answer, KeyRange, ObjectName, Query, limits};
use shoal_placement::{ClusterMap, OsdId, PgId, PgRecord, Position};
use shoal_store::{Audit, Shard, Store, View};

use crate::FaultKind;
use crate::cluster::Cluster;
use crate::object::Response;

/// Virtual time.
const HEALING_TIME_MAX: Duration = Duration::from_secs(90);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Looks until `check` passes, and fails the seed with its last complaint if it never does.
pub(crate) async fn eventually(
    cluster: &Cluster,
    what: &str,
    check: impl AsyncFn() -> Result<(), String>,
) {
    let mut complaint = String::from("the monitors do not answer");
    let looking = async {
        while let Err(why) = check().await {
            tracing::trace!("{what}: {why}");
            complaint = why;
            cluster.world.sleep(LOOK_INTERVAL).await;
        }
    };
    let outcome = cluster.operator().timeout(HEALING_TIME_MAX, looking).await;
    assert!(outcome.is_ok(), "{what} within {HEALING_TIME_MAX:?}: {complaint}");
}

/// Health is ok, every group is on its targets, and no OSD holds anything else.
pub(crate) async fn await_health(cluster: &Cluster, subject: &str) {
    let check = async || {
        let map = cluster.watch.current();
        check_records(cluster, &map)?;
        let status = cluster.admin.status().await.map_err(|error| error.to_string())?;
        if let Some(message) = status.messages.iter().find(|it| it.severity > Health::Ok) {
            return Err(format!("{}: {}", message.code, message.summary));
        }
        if status.pgs.active < status.pgs.total {
            return Err(format!("only {} groups are active", status.pgs.active));
        }
        if status.epoch != map.epoch() {
            return Err(format!("the map keeps changing, and is at {}", status.epoch));
        }
        check_strays(cluster, &map)
    };
    eventually(cluster, &format!("{subject} does not become healthy"), check).await;
}

/// Every group is on its targets although an object is lost, and health names that object alone.
pub(crate) async fn await_loss(cluster: &Cluster, name: &str) {
    cluster.admin.scrub().await.expect("a healed cluster takes a request to scrub");
    let check = async || {
        check_records(cluster, &cluster.watch.current())?;
        let status = cluster.admin.status().await.map_err(|error| error.to_string())?;
        match &status.lost[..] {
            [lost] if lost.object.contains(name) && status.health == Health::Error => Ok(()),
            lost => Err(format!("health is {:?}, and names {lost:?}", status.health)),
        }
    };
    eventually(cluster, "recovery does not end with the loss named", check).await;
}

fn check_records(cluster: &Cluster, map: &ClusterMap) -> Result<(), String> {
    for (node, drive) in cluster.drives() {
        if !drive.osd.get().is_some_and(|osd| map.is_up(osd)) {
            return Err(format!(
                "{:?}, in {} of {}, is down",
                drive.osd.get(),
                drive.path,
                node.name
            ));
        }
    }
    if let Some(pool) = map.pools().find(|pool| pool.former.is_some()) {
        return Err(format!("pool {} is still being converted", pool.name));
    }
    for (pg, record) in map.pgs() {
        let width = map.shape(pg).map(|shape| shape.layout.width());
        if record.members != record.target || Some(record.osds().count()) != width {
            return Err(format!("group {pg} is not on its targets: {record:?}"));
        }
    }
    Ok(())
}

fn stores(cluster: &Cluster) -> BTreeMap<OsdId, Store> {
    let drives = cluster.drives().into_iter();
    drives.filter_map(|(_, it)| Some((it.osd.get()?, it.store.borrow().clone()?))).collect()
}

fn check_strays(cluster: &Cluster, map: &ClusterMap) -> Result<(), String> {
    for (osd, store) in stores(cluster) {
        let holder = |shard: &Shard| map.record(shard.pg)?.member(shard.position);
        if let Some(shard) = store.shards().iter().find(|shard| holder(shard) != Some(osd)) {
            return Err(format!("osd.{osd} keeps a stray copy of group {}", shard.pg));
        }
    }
    Ok(())
}

/// Waits for health after the faults. It asks for a scrub where there may be rot, or the last may
/// bear a wrong date. [`compare_members`] then waits for its repairs.
pub(crate) async fn heal(cluster: &Cluster) {
    let healthy = async || await_health(cluster, "after the faults, the cluster").await;
    if !cluster.plan.may_rot() && !cluster.plan.has(FaultKind::WallJump) {
        return healthy().await;
    }
    let scrub =
        async || cluster.admin.scrub().await.expect("a healed cluster takes a request to scrub");
    // A scrub covers only members, and a copy that is on its way back may have rotted too.
    let is_placed = async || check_records(cluster, &cluster.watch.current());
    eventually(cluster, "the groups do not reach their targets", is_placed).await;
    let before = cluster.watch.current();
    scrub().await;
    healthy().await;
    // The last fault may not have been in the map yet, and taken a member away during the scrub.
    let after = cluster.watch.current();
    if after.pgs().any(|(pg, now)| before.record(pg).is_some_and(|then| then.term != now.term)) {
        scrub().await;
    }
}

type Contents = BTreeMap<ObjectName, Vec<Answer>>;

/// Every member of every group can read all its objects, and they fit those of the others.
pub(crate) async fn compare_members(cluster: &Cluster) {
    let check = async || {
        let (map, stores) = (cluster.watch.current(), stores(cluster));
        try_join_all(map.pgs().map(|(pg, record)| compare_group(&stores, &map, pg, record)))
            .await?;
        Ok(())
    };
    eventually(cluster, "the members do not come to agree", check).await;
    for (osd, store) in stores(cluster) {
        audit_store(osd, &store).await;
    }
}

/// Every block and key of the store has exactly one owner.
async fn audit_store(osd: OsdId, store: &Store) -> Audit {
    store.audit().await.unwrap_or_else(|error| panic!("the store of osd.{osd} is unsound: {error}"))
}

async fn compare_group(
    stores: &BTreeMap<OsdId, Store>,
    map: &ClusterMap,
    pg: PgId,
    record: &PgRecord,
) -> Result<(), String> {
    let mut copies = Vec::new();
    for (position, osd) in record.osds() {
        let store = stores.get(&osd).ok_or_else(|| format!("osd.{osd} is not running"))?;
        let contents = read_shard(store, Shard { pg, position }).await;
        copies.push((position, contents.map_err(|why| format!("osd.{osd}, group {pg}: {why}"))?));
    }
    let names: BTreeSet<_> = copies.iter().flat_map(|(_, contents)| contents.keys()).collect();
    let shape = map.shape(pg).expect("a group has a shape");
    for name in names {
        let held: Vec<_> = copies.iter().map(|(at, contents)| (*at, contents.get(name))).collect();
        let striping = Striping::new(shape.layout, shape.stripe_unit_bytes, name.name_hash());
        if do_fit(&striping, &held) {
            continue;
        }
        // A metadata server renews its seat for ever, so the members must be read at one time.
        let read = async |(position, osd)| {
            let answers = read_object(&stores[&osd], Shard { pg, position }, name).await;
            (position, answers.ok())
        };
        let again = join_all(record.osds().map(read)).await;
        let held = Vec::from_iter(again.iter().map(|(at, answers)| (*at, answers.as_ref())));
        if !do_fit(&striping, &held) {
            let show = |(at, answers): &(Position, Option<&Vec<Answer>>)| {
                format!("{at}: {:?}", answers.map(|answers| Response::Read(answers.clone())))
            };
            let held: Vec<_> = held.iter().map(show).collect();
            return Err(format!("the shards of {name} in group {pg} do not fit: {held:?}"));
        }
    }
    Ok(())
}

/// Whether all have the object, with the same metadata, and the first k give the others' data.
fn do_fit(striping: &Striping, held: &[(Position, Option<&Vec<Answer>>)]) -> bool {
    let mut shards = Vec::new();
    let Some([Answer::Stat(stat), _, metadata @ ..]) = held[0].1.map(Vec::as_slice) else {
        return false;
    };
    for (position, answers) in held {
        match answers.map(Vec::as_slice) {
            Some([Answer::Stat(own), Answer::Data(data), rest @ ..])
                if (own, rest) == (stat, metadata)
                    && data.len() as u64 == striping.length(*position, stat.size) =>
            {
                shards.push((*position, data.clone()));
            }
            _ => return false,
        }
    }
    let (given, rest) = shards.split_at(striping.k().min(shards.len()));
    let (wanted, span) = (Vec::from_iter(rest.iter().map(|it| it.0)), striping.span(stat.size));
    let expected = match striping.is_coded() && !rest.is_empty() {
        true => striping.decode(given, &wanted, span as usize),
        false => vec![given[0].1.clone(); rest.len()],
    };
    let is_it = |(expected, (_, data)): (&Bytes, &(Position, Bytes))| {
        let (within, beyond) = expected.split_at(data.len());
        *within == **data && beyond.iter().all(|byte| *byte == 0)
    };
    expected.iter().zip(rest).all(is_it)
}

async fn read_object(
    store: &Store,
    shard: Shard,
    object: &ObjectName,
) -> Result<Vec<Answer>, String> {
    let queries = [
        Query::Stat,
        Query::Data { offset: 0, length: limits::DATA_BYTES_MAX as u64 },
        Query::Attributes,
        Query::Pairs { range: KeyRange::default(), limit: limits::PAGE_ITEMS_MAX },
    ];
    let answers = store.read(shard, object, View::Committed, &queries).await;
    answers.map_err(|error| format!("{object}: {error}"))
}

async fn read_shard(store: &Store, shard: Shard) -> Result<Contents, String> {
    if !store.shards().contains(&shard) {
        return Err("the member has no copy".into());
    }
    let mut contents = Contents::new();
    let scan = store.scan(shard, shard.pg.hashes(), usize::MAX >> 32).await;
    for (object, _) in scan.map_err(|error| error.to_string())?.objects {
        let answers = read_object(store, shard, &object).await?;
        contents.insert(object, answers);
    }
    let counted = store.shard_usage(shard).objects;
    if counted != contents.len() as u64 {
        return Err(format!("it counts {counted} objects, and lists {}", contents.len()));
    }
    Ok(contents)
}

/// After everything was deleted, no store counts an object or a byte of data.
pub(crate) async fn await_emptiness(cluster: &Cluster) {
    let check = async || {
        for (osd, store) in stores(cluster) {
            for shard in store.shards() {
                let usage = store.shard_usage(shard);
                if usage != Default::default() {
                    return Err(format!("osd.{osd} has {usage:?} in group {}", shard.pg));
                }
            }
            let (audit, usage) = (audit_store(osd, &store).await, store.usage());
            if audit != Audit::default() || usage.full {
                return Err(format!("osd.{osd} should be empty, and has {audit:?}, {usage:?}"));
            }
        }
        Ok(())
    };
    eventually(cluster, "deleted data does not give its space back", check).await;
}
