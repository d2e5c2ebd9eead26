//! Gateways that put, get, list and delete in one bucket, while their collectors free the garbage.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use shoal_buckets::{Assembly, Bucket, Buckets, Condition, Digests, Error, ListQuery, Metadata};
use shoal_buckets::{NewUser, ObjectInfo, Part, Settings, Upload};

use super::{Workload, pattern};
use crate::history::{History, Moment};
use crate::plan::Plan;
use crate::register::{Access, Guard, Outcome, Register};
use crate::session::{Session, Setback, list};

/// Fixed by `shoal-buckets`.
const NAMESPACE: &str = "buckets";
const USER: &str = "user";
const BUCKET: &str = "bucket";
const DOUBTS_MAX: usize = 5;
const GRACE: Duration = Duration::from_millis(1500);
/// Replaced bytes stay for half the grace, so a read this quick never finds them gone.
const QUICK_READ: Duration = Duration::from_millis(600);
/// The collector remembers an abandoned write for forty graces, and sweeps as often.
const COLLECTION_TIME_MAX: Duration = GRACE.saturating_mul(150);
/// More than one blob.
const HUGE_BYTES: u64 = (4 << 20) + 5000;

#[derive(Default)]
struct Key {
    seen: Cell<Option<u64>>,
    history: History<Register>,
}

pub(super) struct Gateways {
    keys: Vec<Key>,
    settings: Settings,
    huge_objects_left: Cell<u8>,
}

fn name(number: usize) -> Bytes {
    format!("key-{number:03}").into()
}

/// A value is an object's ETag. Its low half is the size, and the bytes follow from it.
fn contents(value: u64) -> Bytes {
    pattern(value, value as u32 as usize)
}

fn digests(value: u64) -> Digests {
    Digests { etag: value.to_string(), checksum: None }
}

fn value_of(info: &ObjectInfo) -> u64 {
    let value: u64 = info.digests.etag.parse().expect("an object has an ETag that nobody wrote");
    assert_eq!(info.size, u64::from(value as u32), "an object has the wrong size");
    value
}

fn everything() -> ListQuery {
    ListQuery { limit: 10_000, ..ListQuery::default() }
}

impl Gateways {
    pub fn new(plan: &Plan, rng: &mut Rng) -> Self {
        Self {
            keys: (0..rng.usize(3..30)).map(|_| Key::default()).collect(),
            settings: Settings { grace: GRACE, shard_rows_max: rng.u64(8..60) },
            huge_objects_left: Cell::new((!plan.is_cramped() && rng.u8(..8) == 0).into()),
        }
    }

    async fn open(&self, session: &Session) -> Result<Buckets, Error> {
        Buckets::open(session.host.clone(), session.client.clone(), self.settings.clone()).await
    }

    async fn open_healed(&self, session: &Session) -> (Buckets, Bucket) {
        let buckets = self.open(session).await.expect("a healed cluster has its pools");
        let bucket = buckets.bucket(BUCKET, USER).await.expect("a healed cluster has its bucket");
        (buckets, bucket)
    }

    fn observe(&self, start: Moment, number: usize, value: Option<u64>) {
        self.keys[number].seen.set(value);
        self.keys[number].history.observe(start, Access::Read, Outcome::Value(value));
    }

    async fn get(&self, bucket: &Bucket, number: usize) -> Result<(), Error> {
        let start = Moment::now();
        let object = match bucket.object(&name(number)).await {
            Err(Error::NoSuchKey) => {
                self.observe(start, number, None);
                return Ok(());
            }
            object => object?,
        };
        let value = value_of(&object.info);
        self.observe(start, number, Some(value));
        let (mut reader, mut data) = (object.reader(0..u64::MAX), Vec::new());
        while let Some(piece) = reader.next().await? {
            data.extend_from_slice(&piece);
        }
        assert!(data == contents(value), "key {number} gives bytes that nobody wrote");
        Ok(())
    }

    async fn list(&self, bucket: &Bucket) -> Result<(), Error> {
        let start = Moment::now();
        let mut items = bucket.list(&everything()).await?.items.into_iter().peekable();
        for number in 0..self.keys.len() {
            let item = items.next_if(|(key, _)| *key == name(number));
            self.observe(start, number, item.map(|(_, info)| value_of(&info)));
        }
        assert_eq!(items.next(), None, "a listing gives a key twice, out of order, or unwritten");
        Ok(())
    }

    fn draw_value(&self, rng: &mut Rng) -> u64 {
        let size = match rng.u8(..16) {
            0 if self.huge_objects_left.take() > 0 => HUGE_BYTES,
            0..2 => rng.u64(..200_000),
            2..10 => rng.u64(4097..20_000),
            _ => rng.u64(..=4096),
        };
        u64::from(rng.u16(..)) << 32 | size
    }

    async fn set(&self, bucket: &Bucket, number: usize, rng: &mut Rng) -> Result<(), Error> {
        let (key, name) = (&self.keys[number], name(number));
        let value = (rng.u8(..5) > 0).then(|| self.draw_value(rng));
        let (guard, condition) = match key.seen.get() {
            Some(seen) if rng.u8(..3) == 0 => {
                (Guard::Is(Some(seen)), Condition::Matches(seen.to_string()))
            }
            None if value.is_some() && rng.u8(..3) == 0 => (Guard::Is(None), Condition::Absent),
            _ => (Guard::Always, Condition::Always),
        };
        let pending = key.history.begin(Access::Write(guard, value));
        let outcome = match value {
            None => bucket.delete(&name, &condition).await,
            Some(value) if rng.u8(..5) == 0 => put_in_parts(bucket, &name, value, &condition).await,
            Some(value) => put(bucket, &name, value, &condition).await,
        };
        match outcome {
            Ok(()) => {
                key.seen.set(value);
                pending.end(Outcome::Written);
            }
            Err(Error::PreconditionFailed | Error::NoSuchKey) => pending.end(Outcome::GuardFailed),
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(error) => {
                pending.withdraw();
                return Err(error);
            }
        }
        Ok(())
    }

    async fn serve(&self, session: &Session) -> Result<(), Error> {
        let buckets = self.open(session).await?;
        let bucket = buckets.bucket(BUCKET, USER).await?;
        let _collector = session.host.spawn(buckets.run_collector());
        let mut rng = session.rng();
        while session.next_turn().await {
            let (number, began) = (rng.usize(..self.keys.len()), session.host.now());
            let may_write = self.keys[number].history.doubts() < DOUBTS_MAX;
            let outcome = match rng.u8(..16) {
                0 => self.list(&bucket).await,
                1..10 if may_write => self.set(&bucket, number, &mut rng).await,
                _ => self.get(&bucket, number).await,
            };
            match outcome {
                Err(Error::Damaged(why)) if why.contains("missing") => {
                    assert!(session.host.now() - began > QUICK_READ, "key {number}: {why}");
                }
                outcome => session.count_any(outcome.map_err(setback)),
            }
        }
        Ok(())
    }
}

fn setback(error: Error) -> Setback {
    match error {
        Error::Unavailable(why) => Setback::Unavailable(why),
        Error::Full(why) => Setback::Full(why),
        Error::Damaged(why) => Setback::Damaged(why),
        error => panic!("the bucket fails: {error}"),
    }
}

async fn put(bucket: &Bucket, key: &[u8], value: u64, condition: &Condition) -> Result<(), Error> {
    let mut writer = bucket.writer(key, None)?;
    writer.write(contents(value)).await?;
    writer.commit(digests(value), Metadata::default(), condition).await.map(drop)
}

async fn put_in_parts(
    bucket: &Bucket,
    key: &[u8],
    value: u64,
    condition: &Condition,
) -> Result<(), Error> {
    let upload = bucket.create_upload(key, Metadata::default(), None).await?;
    let mut head = contents(value);
    let tail = head.split_off(head.len() / 2);
    for (number, data) in [(2, tail), (1, head)] {
        let (_, mut writer) = bucket.part_writer(key, &upload.id, number, None).await?;
        writer.write(data).await?;
        writer.commit(Digests::default()).await?;
    }
    let assemble = |_: &Upload, _: &[Part]| {
        Ok::<_, Error>(Assembly { numbers: vec![1, 2], digests: digests(value) })
    };
    bucket.complete_upload(key, &upload.id, condition, assemble).await.map(drop)
}

impl Workload for Gateways {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let prepared = async {
                let buckets = self.open(session).await?;
                buckets.create_user(NewUser { id: USER.into(), ..NewUser::default() }).await?;
                buckets.create_bucket(BUCKET, USER).await
            };
            prepared.await.expect("no fault has begun");
        })
    }

    fn run<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            while session.next_turn().await {
                session.count_any(self.serve(session).await.map_err(setback));
            }
        })
    }

    fn verify<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (_, bucket) = self.open_healed(session).await;
            self.list(&bucket).await.expect("a healed cluster lists its bucket");
            for (number, key) in self.keys.iter().enumerate() {
                let read = self.get(&bucket, number).await;
                read.unwrap_or_else(|error| panic!("key {number} is lost: {error}"));
                key.history.check().unwrap_or_else(|why| panic!("key {number}: {why}"));
            }
        })
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let (buckets, bucket) = self.open_healed(session).await;
            let emptied = async {
                for (key, _) in bucket.list(&everything()).await?.items {
                    bucket.delete(&key, &Condition::Always).await?;
                }
                if session.rng().bool() {
                    return buckets.delete_bucket(BUCKET, USER).await;
                }
                for (key, upload) in bucket.list_uploads(&everything(), None).await?.items {
                    bucket.abort_upload(&key, &upload.id).await?;
                }
                Ok(())
            };
            emptied.await.expect("a healed cluster empties a bucket, even if it is full");

            let collector = session.host.spawn(buckets.run_collector());
            let deadline = session.host.now() + COLLECTION_TIME_MAX;
            loop {
                session.host.sleep(GRACE).await;
                let blobs = list(&session.data(NAMESPACE)).await.expect("a healed cluster lists");
                if blobs.is_empty() {
                    break;
                }
                assert!(session.host.now() < deadline, "the collector leaves {blobs:?}");
            }
            drop(collector);
            // The catalog and the marks are there for good.
            session.delete_all(session.meta(NAMESPACE)).await;
        })
    }
}
