//! Which collector goes through which bucket, and when.
//!
//! Each bucket with rules has an appointment in the catalog. A collector takes one that is due by
//! putting it off, and puts it off again with each page. If it dies, another goes on from that page.
//! Two at once would only repeat each other.

use std::time::Duration;

use bytes::Bytes;
use shoal_client::{KeyRange, Transaction};

use super::pass::Pass;
use crate::bucket::Trust;
use crate::catalog::{self, is};
use crate::collector::report;
use crate::format::{Appointment, Id, Reference, decode, encode};
use crate::{Buckets, Error};

/// In a day: how often a collector looks for appointments, and how often a bucket has one.
const LOOKS: u32 = 96;
const PASSES: u32 = 24;
/// A large bucket rests for so many times its pass, up to a day.
const RESTS_PER_PASS: u32 = 10;

impl Buckets {
    pub(crate) async fn keep_appointments(&self) {
        loop {
            self.pause((self.0.settings.day / LOOKS).max(Duration::from_millis(200))).await;
            let all =
                self.0.catalog.list(KeyRange::prefix(catalog::APPOINTMENTS), usize::MAX).await;
            for (key, stored) in all.unwrap_or_default() {
                report("carry out a bucket's lifecycle", self.keep_appointment(key, stored).await);
            }
        }
    }

    async fn keep_appointment(&self, key: Bytes, mut stored: Bytes) -> Result<(), Error> {
        let (gateway, day) = (&self.0, self.0.settings.day);
        let Appointment { due_ms, after, generation } = decode(&stored)?;
        // One that is too far off was set by a wrong clock.
        if (1..=2 * day.as_millis() as u64).contains(&due_ms.saturating_sub(gateway.wall_ms())) {
            return Ok(());
        }
        // It gives the earlier of two clocks, so that one that runs ahead deletes nothing early.
        let mut put_off = async |wait: Duration, after: Bytes| {
            let due_ms = gateway.wall_ms() + wait.as_millis() as u64;
            let new = encode(&Appointment { due_ms, after, generation });
            let change = Transaction::new().check(is(key.clone(), stored.clone()));
            stored = new.clone();
            let made =
                gateway.catalog.timed_change(change.set_pair(key.clone(), new).freeing()).await?;
            made.map(|ms| ms.min(gateway.wall_ms())).map_err(|_| Error::outdated())
        };
        let (began, interval) = (gateway.host.now(), day / PASSES);
        let mut now_ms = put_off(interval, after.clone()).await?;
        let id = Id::ending(&key)?;
        let name = gateway.catalog.get(catalog::table(id)).await?.ok_or(Error::NoSuchBucket)?;
        let profile = self.look_up(&decode::<Reference>(&name)?.name).await?;
        // A rule that has been taken back must delete nothing more.
        let mut pass = Pass::new(self.handle(profile, Trust::Fixed), after);
        while let Some(after) = pass.page(now_ms).await? {
            now_ms = put_off(interval, after).await?;
        }
        pass.abort_uploads(now_ms).await?;
        let rest = ((gateway.host.now() - began) * RESTS_PER_PASS).clamp(interval, day);
        put_off(rest, Bytes::new()).await.map(drop)
    }
}
