//! `[[pool]]`.

use anyhow::{Result, anyhow};
use serde::Deserialize;
use shoal_monitor::{PoolChange, PoolConversion, PoolSpec, PoolStatus};
use shoal_placement::{Compression, DeviceClass, FailureDomain, Layout, Subtree};

use super::plan::{Action, Changes, Plan, Setup};
use super::values::{Size, Typed, given};
use crate::commands::pool::{OrAny, parse_stripe_unit, remark_on_risk};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub name: String,
    layout: Option<Typed<Layout>>,
    stripe_unit: Option<Typed<Size>>,
    min_size: Option<u8>,
    failure_domain: Option<Typed<FailureDomain>>,
    class: Option<Typed<OrAny<DeviceClass>>>,
    under: Option<Typed<OrAny<Subtree>>>,
    compression: Option<Typed<Compression>>,
}

const USUAL_LAYOUT: Layout = Layout { k: 1, m: 2 };

pub fn plan<'a>(setup: &'a Setup<'a>, plan: &mut Plan<'a>) -> Result<()> {
    let (existing, listed) = (&setup.status.pools, &setup.file.pool);
    plan.note_unlisted(
        "pool",
        existing.iter().map(|it| &it.name),
        listed.iter().map(|it| &it.name),
    );
    for pool in listed {
        match existing.iter().find(|old| old.name == pool.name) {
            None => pool.create(setup, plan)?,
            Some(old) => pool.change(old, setup, plan)?,
        }
    }
    Ok(())
}

impl Pool {
    fn create<'a>(&self, setup: &'a Setup<'a>, plan: &mut Plan<'a>) -> Result<()> {
        let shape = self.shape()?;
        let spec = PoolSpec {
            name: self.name.clone(),
            layout: shape.layout.unwrap_or(USUAL_LAYOUT),
            stripe_unit_bytes: shape.stripe_unit_bytes,
            min_size: shape.min_size,
            failure_domain: shape.failure_domain,
            class: shape.class.flatten(),
            under: shape.under.flatten(),
            compression: given(&self.compression).unwrap_or(Compression::None),
        };
        let mut changes = self.reshaping(None);
        changes.compare("min_size", None, self.min_size);
        changes.compare("compression", None, given(&self.compression));
        let min_size = spec.min_size.unwrap_or(spec.layout.default_min_size());
        remark_on_risk(&spec.name, spec.layout, min_size);
        plan.add(Action::Create, ("pool", &self.name), changes, async move {
            Ok(setup.session.monitors()?.create_pool(&spec).await.map(drop)?)
        });
        Ok(())
    }

    fn change<'a>(
        &self,
        old: &PoolStatus,
        setup: &'a Setup<'a>,
        plan: &mut Plan<'a>,
    ) -> Result<()> {
        let (id, shape) = (old.id, self.shape()?);
        let layout = shape.layout.unwrap_or(old.layout);
        let kept = if layout == old.layout { old.min_size } else { layout.default_min_size() };
        let min_size = self.min_size.unwrap_or(kept);
        if (layout, min_size) != (old.layout, old.min_size) {
            remark_on_risk(&self.name, layout, min_size);
        }
        let (mut reshaping, mut changes) = (self.reshaping(Some(old)), Changes::default());
        let mut change = PoolChange { compression: given(&self.compression), ..Default::default() };
        changes.compare("compression", Some(old.compression), change.compression);
        if layout == old.layout {
            change.min_size = self.min_size;
            changes.compare("min_size", Some(old.min_size), self.min_size);
        } else {
            reshaping.compare("min_size", Some(old.min_size), Some(min_size));
        }
        plan.add(Action::Change, ("pool", &self.name), changes, async move {
            Ok(setup.session.monitors()?.set_pool(id, &change).await.map(drop)?)
        });
        plan.add(Action::Convert, ("pool", &self.name), reshaping, async move {
            Ok(setup.session.monitors()?.convert_pool(id, &shape).await.map(drop)?)
        });
        Ok(())
    }

    fn shape(&self) -> Result<PoolConversion> {
        let unit = given(&self.stripe_unit).map(|unit| parse_stripe_unit(&unit.0.to_string()));
        Ok(PoolConversion {
            layout: given(&self.layout),
            stripe_unit_bytes: unit
                .transpose()
                .map_err(|why| anyhow!("pool {}: {why}", self.name))?,
            min_size: self.min_size,
            failure_domain: given(&self.failure_domain),
            class: given(&self.class).map(|class| class.0),
            under: given(&self.under).map(|under| under.0),
        })
    }

    /// The changes that move data.
    fn reshaping(&self, old: Option<&PoolStatus>) -> Changes {
        let mut changes = Changes::default();
        let layout = given(&self.layout).or(old.is_none().then_some(USUAL_LAYOUT));
        changes.compare("layout", old.map(|it| it.layout), layout);
        let unit = old.and_then(|it| it.stripe_unit_bytes).map(|bytes| Size(bytes.into()));
        changes.compare("stripe_unit", unit, given(&self.stripe_unit));
        let domain = given(&self.failure_domain);
        changes.compare("failure_domain", old.map(|it| it.failure_domain), domain);
        changes.compare("class", old.map(|it| OrAny(it.class)), given(&self.class));
        changes.compare("under", old.map(|it| OrAny(it.under.clone())), given(&self.under));
        changes
    }
}
