//! Gateways that race to write one bucket and change its configuration, while their collectors carry
//! out its lifecycle and free the garbage.
//!
//! Only noncurrent versions are ever removed for good, so each key stays a [`Register`].

mod aftermath;
mod configuration;
mod value;
mod write;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use shoal_buckets::{Bucket, Buckets, Configuration, Error, ListQuery, NewUser, Settings};
use shoal_buckets::{VersionId, Versioning};

use super::Workload;
use crate::history::{History, Moment};
use crate::plan::{Plan, pick};
use crate::register::{Access, Outcome, Register};
use crate::session::{Session, Setback};

const USER: &str = "user";
const BUCKET: &str = "bucket";
/// The storage class of the pool `meta`.
const CLASS: &str = "OTHER";
const DOUBTS_MAX: usize = 5;
const GRACE: Duration = Duration::from_millis(1500);
/// The lifecycle is carried out every two seconds.
const DAY: Duration = Duration::from_secs(48);
/// Replaced bytes stay for half the grace, so a read this quick never finds them gone.
const QUICK_READ: Duration = Duration::from_millis(600);

#[derive(Default)]
struct Key {
    seen: Cell<Option<u64>>,
    history: History<Register>,
    /// Every value whose write has not been refused.
    fates: RefCell<BTreeMap<u64, Fate>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// It may be a version, once.
    Open,
    /// It must be this one.
    Kept(VersionId),
    /// Somebody has set out to remove it.
    Doomed,
    Removed,
}

pub(super) struct Gateways {
    keys: Vec<Key>,
    settings: Settings,
    /// What versioning starts as, and whether it ever changes.
    versioning: (Versioning, Steadiness),
    /// The numbers of the configurations whose writers were told that they hold.
    configurations: RefCell<BTreeSet<u64>>,
    values_drawn: Cell<u64>,
    huge_objects_left: Cell<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Steadiness {
    Steady,
    Changing,
}

fn name(number: usize) -> Bytes {
    format!("key-{number:03}").into()
}

fn everything() -> ListQuery {
    ListQuery { limit: 10_000, ..ListQuery::default() }
}

impl Gateways {
    pub fn new(plan: &Plan, rng: &mut Rng) -> Self {
        use Steadiness::*;
        use Versioning::*;
        Self {
            keys: (0..rng.usize(3..30)).map(|_| Key::default()).collect(),
            settings: Settings { grace: GRACE, shard_rows_max: rng.u64(8..60), day: DAY },
            versioning: pick(rng, &[(Off, Steady), (Off, Changing), (Enabled, Changing)]),
            configurations: RefCell::default(),
            values_drawn: Cell::new(0),
            huge_objects_left: Cell::new((!plan.is_cramped() && rng.u8(..8) == 0).into()),
        }
    }

    async fn open(&self, session: &Session) -> Result<Buckets, Error> {
        Buckets::open(session.host.clone(), session.client.clone(), self.settings.clone()).await
    }

    fn observe(&self, start: Moment, number: usize, value: Option<u64>) {
        self.keys[number].seen.set(value);
        self.keys[number].history.observe(start, Access::Read, Outcome::Value(value));
    }

    async fn get(&self, bucket: &Bucket, number: usize) -> Result<(), Error> {
        let start = Moment::now();
        let object = match bucket.object(&name(number)).await {
            Err(Error::NoSuchKey | Error::DeleteMarker(..)) => None,
            object => Some(object?),
        };
        self.observe(start, number, object.as_ref().map(|object| value::of(&object.info)));
        let Some(object) = object else { return Ok(()) };
        value::check(object).await
    }

    async fn list(&self, bucket: &Bucket) -> Result<(), Error> {
        let start = Moment::now();
        let mut items = bucket.list(&everything()).await?.items.into_iter().peekable();
        for number in 0..self.keys.len() {
            let item = items.next_if(|(key, _)| *key == name(number));
            self.observe(start, number, item.map(|(_, info)| value::of(&info)));
        }
        assert_eq!(items.next(), None, "a listing gives a key twice, out of order, or unwritten");
        Ok(())
    }

    /// Two gateways, which share only their client.
    async fn serve(&self, session: &Session) -> Result<(), Error> {
        let pair = [self.open(session).await?, self.open(session).await?];
        let _collector = session.host.spawn(pair[0].clone().run_collector());
        let mut rng = session.rng();
        while session.next_turn().await {
            // The first two keys are hot, so that clients race for them.
            let among = pick(&mut rng, &[2, self.keys.len(), self.keys.len()]);
            let (number, began) = (rng.usize(..among), session.host.now());
            let may_write = self.keys[number].history.doubts() < DOUBTS_MAX;
            let buckets = &pair[pick(&mut rng, &[0, 0, 1])];
            let outcome = match rng.u8(..20) {
                0 => self.visit(buckets, async |bucket| self.list(bucket).await).await,
                1 | 2 => self.reconfigure(buckets, &mut rng).await,
                3 => self.prune(buckets, number, &mut rng).await,
                4..7 if may_write => Box::pin(self.duel(&pair, number, &mut rng)).await,
                7..15 if may_write => Box::pin(self.set(buckets, number, &mut rng)).await,
                _ => self.visit(buckets, async |bucket| self.get(bucket, number).await).await,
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

impl Workload for Gateways {
    fn prepare<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let prepared = async {
                let buckets = self.open(session).await?;
                buckets.create_user(NewUser { id: USER.into(), ..NewUser::default() }).await?;
                buckets.add_class(CLASS, "meta").await?;
                let lifecycle = configuration::draw_rules(&mut session.rng());
                let mut first = Configuration { lifecycle, ..Configuration::default() };
                first.set_versioning(self.versioning.0);
                buckets.create_bucket(BUCKET, USER, first).await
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
        Box::pin(self.audit(session))
    }

    fn clear<'a>(&'a self, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(self.empty(session))
    }
}
