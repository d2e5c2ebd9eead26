//! Listens to the shipping code's log: prints it with virtual time and host, counts the rare paths,
//! and keeps a digest of the run.
//!
//! What is printed never changes what happens, so a seed replays the same at any level.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::rc::Rc;

use shoal_io::sim::running_host;
use tokio::sync::{Notify, oneshot};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const RARE: &str = "rare";
const CHUNK_PATH: &str = "an object is copied in several chunks";

/// A rare path that a fault waits for: the host that takes it, once enough others have passed.
struct Ambush {
    /// Paths that were taken more often than this are not worth waiting for.
    taken_max: u64,
    host: oneshot::Sender<Rc<str>>,
}

thread_local! {
    static START: Cell<Option<tokio::time::Instant>> = const { Cell::new(None) };
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static COUNTS: RefCell<BTreeMap<String, u64>> = RefCell::default();
    static AMBUSH: RefCell<Option<Ambush>> = const { RefCell::new(None) };
    static CHUNK_COPIED: Rc<Notify> = Rc::default();
}

/// Takes over the process's log. Events up to `level` are printed; other crates' only as warnings.
pub fn install(level: LevelFilter) {
    tracing::subscriber::set_global_default(Listener(level)).expect("a process runs one seed");
}

pub(crate) fn start_clock() {
    START.set(Some(tokio::time::Instant::now()));
}

pub(crate) fn elapsed_ms() -> u64 {
    START.get().map_or(0, |start| start.elapsed().as_millis() as u64)
}

/// Adds something that happened, and when, to the digest.
pub(crate) fn note(what: &[u8]) {
    DIGEST.set(xxh3_64_with_seed(what, DIGEST.get() ^ elapsed_ms()));
}

/// The digest, and how often each rare path was taken.
pub(crate) fn finish() -> (u64, BTreeMap<String, u64>) {
    START.take();
    (DIGEST.take(), COUNTS.take())
}

/// Waits until a host takes a rare path that was taken at most `taken_max` times, and names it.
pub(crate) async fn ambush(taken_max: u64) -> Option<Rc<str>> {
    let (host, sprung) = oneshot::channel();
    AMBUSH.set(Some(Ambush { taken_max, host }));
    sprung.await.ok()
}

/// Waits until recovery has read a chunk of some object, and has more of it to read.
pub(crate) async fn chunk_copied() {
    CHUNK_COPIED.with(Rc::clone).notified().await;
}

fn count(path: &str) {
    if path == CHUNK_PATH {
        CHUNK_COPIED.with(|chunk| chunk.notify_waiters());
    }
    note(path.as_bytes());
    let taken = COUNTS.with_borrow_mut(|counts| {
        let count = counts.entry(path.to_owned()).or_default();
        std::mem::replace(count, *count + 1)
    });
    if let Some(host) = running_host()
        && let Some(ambush) = AMBUSH.with_borrow_mut(|set| set.take_if(|it| taken <= it.taken_max))
    {
        let _ = ambush.host.send(host);
    }
}

struct Listener(LevelFilter);

impl Listener {
    fn prints(&self, metadata: &Metadata<'_>) -> bool {
        let level = match metadata.target() {
            RARE => Level::DEBUG,
            target if target.starts_with("shoal") => *metadata.level(),
            _ if *metadata.level() <= Level::WARN => Level::TRACE,
            _ => return false,
        };
        level <= self.0
    }
}

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && (metadata.target() == RARE || self.prints(metadata))
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let metadata = event.metadata();
        if metadata.target() == RARE {
            count(&message);
        }
        if self.prints(metadata) {
            let (ms, host) = (elapsed_ms(), running_host().unwrap_or_else(|| "-".into()));
            let (level, target) = (metadata.level(), metadata.target());
            let line = format!("{ms:>7} {host:<9} {level:<5} {target}: {message}{fields}\n");
            // A closed pipe, as after `| head`, is no reason to fail the seed.
            let _ = std::io::stdout().write_all(line.as_bytes());
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
