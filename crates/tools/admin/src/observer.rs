//! The latest status, and the recent rates. However many ask, the monitors are asked once a second
//! at most, and once after each change.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use shoal_io::{Host, Instant};
use shoal_monitor::{Error, Liveness, Monitors, REPORT_INTERVAL, Status};
use tokio::sync::Mutex;

use crate::rates::{Rates, Speedometer};

const FRESH_FOR: Duration = Duration::from_secs(1);
/// Longer than an election. Twice this is within the ten seconds of a scrape.
const PATIENCE: Duration = Duration::from_secs(4);
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const HISTORY: Duration = Duration::from_secs(10 * 60);

type Look = Result<Rc<Status>, Error>;

pub struct Observer {
    host: Host,
    monitors: Monitors,
    /// With when it came, and how many changes had been made before it was asked for.
    latest: Mutex<Option<(Look, Instant, u64)>>,
    changes: Cell<u64>,
    speedometer: RefCell<Speedometer>,
    history: RefCell<VecDeque<(Instant, Point)>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    time_ms: u64,
    #[serde(flatten)]
    rates: Rates,
}

impl Observer {
    pub fn new(host: &Host, monitors: &Monitors) -> Self {
        Self {
            host: host.clone(),
            monitors: monitors.with_patience(PATIENCE),
            latest: Mutex::default(),
            changes: Cell::default(),
            speedometer: RefCell::default(),
            history: RefCell::default(),
        }
    }

    /// So that the charts have a past when somebody first looks.
    pub async fn run(self: Rc<Self>) {
        loop {
            self.host.sleep(IDLE_INTERVAL).await;
            let _ = self.status().await;
        }
    }

    /// Never an old status in place of an error.
    pub async fn status(&self) -> Look {
        let mut latest = self.latest.lock().await;
        let changes = self.changes.get();
        if let Some((look, at, then)) = &*latest
            && self.host.now() - *at < FRESH_FOR
            && *then == changes
        {
            return look.clone();
        }
        let look = self.monitors.status().await.map(Rc::new);
        if let Ok(status) = &look {
            self.note(status);
        }
        latest.insert((look, self.host.now(), changes)).0.clone()
    }

    /// The next status is to show what has just been changed.
    pub fn expire(&self) {
        self.changes.update(|changes| changes + 1);
    }

    pub fn wall_ms(&self) -> u64 {
        let since = self.host.wall().duration_since(SystemTime::UNIX_EPOCH);
        since.unwrap_or_default().as_millis() as u64
    }

    /// Oldest first.
    pub fn history(&self) -> Vec<Point> {
        let (now, history) = (self.host.now(), self.history.borrow());
        history.iter().filter(|(at, _)| now - *at < HISTORY).map(|(_, point)| *point).collect()
    }

    fn note(&self, status: &Status) {
        let (now, mut history) = (self.host.now(), self.history.borrow_mut());
        if history.back().is_some_and(|(at, _)| now - *at < REPORT_INTERVAL) {
            return;
        }
        let running = status.osds.iter().filter(|osd| osd.liveness == Liveness::Up);
        let readings = running.filter_map(|osd| Some((osd.id, osd.traffic.as_ref()?)));
        let Some(rates) = self.speedometer.borrow_mut().update(readings) else { return };
        history.push_back((now, Point { time_ms: self.wall_ms(), rates }));
        history.retain(|(at, _)| now - *at < HISTORY);
    }
}
