//! `[settings]`.

use std::time::Duration;

use serde::Deserialize;
use shoal_monitor::Setting;

use super::plan::{Action, Changes, Plan, Setup};
use super::values::{Seconds, Typed, given};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    out_after: Option<Typed<Seconds>>,
    scrub_interval: Option<Typed<Seconds>>,
}

pub fn plan<'a>(setup: &'a Setup<'a>, plan: &mut Plan<'a>) {
    let (wanted, policy) = (&setup.file.settings, &setup.status.policy);
    let mut compare = |key, old_s, new: Option<Seconds>, setting: fn(Duration) -> Setting| {
        let Some(new) = new else { return };
        let mut changes = Changes::default();
        changes.compare("value", Some(Seconds(old_s)), Some(new));
        plan.add(Action::Change, ("setting", key), changes, async move {
            setup.session.monitors()?.configure(setting(Duration::from_secs(new.0))).await?;
            Ok(())
        });
    };
    compare("out_after", policy.out_after_s, given(&wanted.out_after), Setting::OutAfter);
    let interval = given(&wanted.scrub_interval);
    compare("scrub_interval", policy.scrub_interval_s, interval, Setting::ScrubInterval);
}
