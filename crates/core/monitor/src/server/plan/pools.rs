//! Creating, changing, converting and removing pools.

use shoal_placement::{
    Change, Compression, Crush, FailureDomain, Generation, Layout, META_POOL, Pool, PoolId, Rule,
    Shape, Shortfall, Subtree, Term, check_room, groups_max,
};

use super::{Plan, check_name, device_class, next_id, no_pool};
use crate::protocol::Refusal::{self, Conflict, Invalid, NotFound, NotNow};
use crate::protocol::{ConvertPool, CreatePool, SetPool};
use crate::server::wording::{quoted, size};

const POOLS_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 64;

/// So many copies, on any OSDs, may be asked for before their hosts have joined. Anything else
/// that the cluster cannot place is more likely a slip.
const EARLY_COPIES_MAX: usize = 3;

impl<'a> Plan<'a> {
    pub(super) fn create_pool(&mut self, create: &CreatePool) -> Result<PoolId, Refusal> {
        let name = &create.name;
        check_name("pool", name, NAME_BYTES_MAX)?;
        let layout = layout(name, create.k, create.m)?;
        let under = create.under.as_deref().map(|under| self.subtree(under)).transpose()?;
        let class = create.class.map(device_class).transpose()?;
        let usual = failure_domain(self.state.settings.failure_domain)?;
        let rule = Rule {
            failure_domain: domain_within(under.as_ref(), create.failure_domain, usual)?,
            prefers_flash: name == META_POOL && class.is_none(),
            class,
            under,
        };
        let usual = Shape::new(layout, rule);
        let compression = compression(create.compression)?;
        let asked = |base: &Shape| {
            Ok(Shape {
                generation: base.generation,
                stripe_unit_bytes: stripe_unit(layout, create.stripe_unit_bytes, base)?,
                min_size: create.min_size.map_or(Ok(base.min_size), |it| min_size(layout, it))?,
                ..usual.clone()
            })
        };
        let shape = asked(&usual)?;
        if let Some(pool) = self.map.pool_by_name(name) {
            if asked(&pool.shape)? == pool.shape
                && [Compression::None, pool.compression].contains(&compression)
            {
                return Ok(pool.id);
            }
            return Err(Conflict(format!(
                "pool {name:?} already exists, with {}: choose another name, or change it with \
                 `shoal pool convert` or `shoal pool set`",
                describe(&pool.shape)
            )));
        }
        let Rule { class, under, .. } = &shape.rule;
        let is_usual = layout.k == 1 && class.is_none() && under.is_none();
        let is_early = is_usual && layout.width() <= EARLY_COPIES_MAX;
        let crush = if is_early { Crush::partial } else { Crush::new };
        let crush = crush(self.map, layout, &shape.rule)
            .map_err(|error| Conflict(format!("cannot create pool {name:?}: {error}")))?;
        let id =
            PoolId(next_id(&mut self.counters.pool, self.map.pools().len(), POOLS_MAX, "pools")?);
        let groups = crush.spread(id, shape.generation, Term(self.map.next_epoch().0));
        let pool = Pool { id, name: name.clone(), shape, former: None, compression, groups };
        self.check_fit(&pool)
            .map_err(|why| Conflict(format!("cannot create pool {name:?}: {why}")))?;
        self.changes.push(Change::CreatePool(self.map.newborn(pool)));
        Ok(id)
    }

    pub(super) fn set_pool(&mut self, set: &SetPool) -> Result<(), Refusal> {
        let pool = self.pool(set.pool)?;
        let name = set.name.as_ref().unwrap_or(&pool.name);
        check_name("pool", name, NAME_BYTES_MAX)?;
        if self.map.pool_by_name(name).is_some_and(|other| other.id != pool.id) {
            return Err(Conflict(format!("pool {name:?} already exists: choose another name")));
        }
        pool.shapes().try_for_each(|shape| check_purpose(name, shape.layout))?;
        let former_min_size = match (set.former_min_size, &pool.former) {
            (None, _) => None,
            (Some(size), Some(former)) => {
                Some(min_size(former.layout, size)?).filter(|&size| size != former.min_size)
            }
            (Some(_), None) => {
                return Err(Conflict(format!(
                    "pool {:?} has no groups of a former layout: set its min_size",
                    pool.name
                )));
            }
        };
        let Shape { layout, min_size: old, .. } = pool.shape;
        let min_size = set.min_size.map_or(Ok(old), |size| min_size(layout, size))?;
        let compression = set.compression.map_or(Ok(pool.compression), compression)?;
        if (name, min_size, former_min_size, compression)
            != (&pool.name, old, None, pool.compression)
        {
            let (pool, name) = (pool.id, name.clone());
            self.changes.push(Change::SetPool {
                pool,
                name,
                min_size,
                former_min_size,
                compression,
            });
        }
        Ok(())
    }

    pub(super) fn convert_pool(&mut self, convert: &ConvertPool) -> Result<(), Refusal> {
        let pool = self.pool(convert.pool)?;
        let (old, mut new) = (&pool.shape, self.converted(pool, convert)?);
        if new == *old {
            return Ok(());
        }
        let refusal = |why| Conflict(format!("cannot convert pool {:?}: {why}", pool.name));
        if let Some(former) = &pool.former {
            return Err(refusal(format!(
                "it is still being converted from {} to {}; wait until `shoal pool ls` shows that \
                 done",
                former.layout,
                describe(old)
            )));
        }
        Crush::new(self.map, new.layout, &new.rule).map_err(|error| refusal(error.to_string()))?;
        if new.layout.width() > old.layout.width() {
            self.check_fit(&Pool { shape: new.clone(), ..pool.clone() }).map_err(refusal)?;
        }
        if !new.is_kin(old) {
            let next = old.generation.0.checked_add(1);
            new.generation =
                Generation(next.ok_or_else(|| refusal("it has had too many layouts".into()))?);
        } else if new.min_size != old.min_size {
            self.changes.push(Change::SetPool {
                pool: pool.id,
                name: pool.name.clone(),
                min_size: new.min_size,
                former_min_size: None,
                compression: pool.compression,
            });
        }
        check_room(self.map, pool, &new, self.census).map_err(|shortfall| match shortfall {
            Shortfall::Unknown => NotNow(describe_shortfall(shortfall, new.layout)),
            _ => refusal(describe_shortfall(shortfall, new.layout)),
        })?;
        self.changes.push(Change::Reshape(pool.id, new));
        Ok(())
    }

    pub(super) fn remove_pool(&mut self, pool: PoolId) -> Result<(), Refusal> {
        if !(1..=self.counters.pool).contains(&pool.0) {
            return Err(no_pool(pool));
        }
        self.changes.extend(self.map.pool(pool).map(|_| Change::RemovePool(pool)));
        Ok(())
    }

    /// A change of all records is one entry of the log, which must fit in a message.
    fn check_fit(&self, pool: &Pool) -> Result<(), String> {
        let (count, most) = (pool.groups.count(), groups_max(self.map, pool));
        if count <= most {
            return Ok(());
        }
        Err(format!(
            "it needs {count} placement groups, and the cluster map has room for {most} of layout \
             {}: remove a pool, or choose a layout with fewer shards",
            pool.shape.layout
        ))
    }

    /// The shape that is asked for, still with the pool's present generation.
    fn converted(&self, pool: &Pool, convert: &ConvertPool) -> Result<Shape, Refusal> {
        let old = &pool.shape;
        let layout = convert.k.map_or(Ok(old.layout), |k| layout(&pool.name, k, convert.m))?;
        let class = match convert.class {
            None => old.rule.class,
            Some(0) => None,
            Some(code) => Some(device_class(code)?),
        };
        let under = match convert.under.as_deref() {
            None => old.rule.under.clone(),
            Some("") => None,
            Some(under) => Some(self.subtree(under)?),
        };
        // A failure domain that only the old subtree made narrow is widened again.
        let cluster = failure_domain(self.state.settings.failure_domain)?;
        let was_usual =
            old.rule.failure_domain == domain_within(old.rule.under.as_ref(), None, cluster)?;
        let usual = if was_usual { cluster } else { old.rule.failure_domain };
        let kept = if layout == old.layout { old.min_size } else { layout.default_min_size() };
        Ok(Shape {
            generation: old.generation,
            layout,
            stripe_unit_bytes: stripe_unit(layout, convert.stripe_unit_bytes, old)?,
            min_size: convert.min_size.map_or(Ok(kept), |size| min_size(layout, size))?,
            rule: Rule {
                failure_domain: domain_within(under.as_ref(), convert.failure_domain, usual)?,
                prefers_flash: match convert.class {
                    None => old.rule.prefers_flash,
                    Some(_) => pool.name == META_POOL && class.is_none(),
                },
                class,
                under,
            },
        })
    }

    fn pool(&self, id: u32) -> Result<&'a Pool, Refusal> {
        self.map.pool(PoolId(id)).ok_or_else(|| no_pool(PoolId(id)))
    }

    fn subtree(&self, text: &str) -> Result<Subtree, Refusal> {
        let under: Subtree = text.parse().map_err(|_| Refusal::malformed("subtree"))?;
        if !self.map.nodes().any(|node| under.contains(node)) {
            return Err(NotFound(format!(
                "no node is under {}: `shoal osd tree` shows the racks and hosts",
                quoted(text)
            )));
        }
        Ok(under)
    }
}

pub fn describe_shortfall(shortfall: Shortfall, layout: Layout) -> String {
    let (what, needed, room) = match shortfall {
        Shortfall::Unknown => {
            return "most of the pool's groups have yet to report their size".into();
        }
        Shortfall::AtTheEnd { needed_bytes, room_bytes } => ("its data", needed_bytes, room_bytes),
        Shortfall::OnTheWay { needed_bytes, room_bytes } => {
            ("a group that is being converted", needed_bytes, room_bytes)
        }
    };
    format!(
        "as {layout}, {what} needs {}, and the OSDs that it may use have room for {} of that: \
         add a disk with `shoal osd add`, or delete data",
        size(needed),
        size(room)
    )
}

fn describe(Shape { layout, stripe_unit_bytes, min_size, rule, .. }: &Shape) -> String {
    let unit = format!(", stripe unit {} KiB", stripe_unit_bytes >> 10);
    format!(
        "layout {layout}{}, min_size {min_size}, failure domain {} and {} devices{}",
        if layout.k > 1 { &unit } else { "" },
        rule.failure_domain,
        rule.class.map_or("any".into(), |class| class.to_string()),
        rule.under.as_ref().map_or(String::new(), |under| format!(" under {under}")),
    )
}

fn layout(pool: &str, k: u32, m: u32) -> Result<Layout, Refusal> {
    let layout = u8::try_from(k).ok().zip(u8::try_from(m).ok()).map(|(k, m)| Layout { k, m });
    let layout = layout.filter(|layout| layout.is_valid()).ok_or_else(|| {
        Invalid(format!(
            "{k}+{m} is not a layout: use 1x to {}x, or 2+1 to {}+{}",
            Layout::COPIES_MAX,
            Layout::DATA_SHARDS_MAX,
            Layout::PARITY_SHARDS_MAX
        ))
    })?;
    check_purpose(pool, layout).map(|()| layout)
}

fn check_purpose(pool: &str, layout: Layout) -> Result<(), Refusal> {
    if pool == META_POOL && layout.k > 1 {
        return Err(Invalid(format!(
            "the pool {META_POOL} holds tables, which need copies: use a layout such as 3x, \
             not {layout}"
        )));
    }
    Ok(())
}

fn stripe_unit(layout: Layout, asked: Option<u32>, otherwise: &Shape) -> Result<u32, Refusal> {
    let (least, most) = Shape::STRIPE_UNITS_BYTES.into_inner();
    match asked {
        None if layout.k == 1 => Ok(Shape::STRIPE_UNIT_BYTES_DEFAULT),
        None => Ok(otherwise.stripe_unit_bytes),
        Some(_) if layout.k == 1 => Err(Invalid(format!(
            "a {layout} pool keeps whole copies, and has no stripe unit: leave it out, or choose \
             an erasure code such as 4+2"
        ))),
        Some(bytes) if Shape::is_stripe_unit(bytes) => Ok(bytes),
        Some(bytes) => Err(Invalid(format!(
            "{bytes} bytes cannot be a stripe unit: use a power of two from {} KiB to {} KiB",
            least >> 10,
            most >> 10
        ))),
    }
}

fn min_size(layout: Layout, size: u32) -> Result<u8, Refusal> {
    let (least, most) = (layout.k, layout.k + layout.m);
    let size = u8::try_from(size).ok().filter(|size| (least..=most).contains(size));
    size.ok_or_else(|| {
        Invalid(format!("the min_size of a {layout} pool is from {least} to {most}"))
    })
}

/// The failure domain that is asked for, or else `usual`, narrowed until `under` has several.
fn domain_within(
    under: Option<&Subtree>,
    asked: Option<u32>,
    usual: FailureDomain,
) -> Result<FailureDomain, Refusal> {
    let widest = match under {
        None => FailureDomain::Rack,
        Some(Subtree::Rack(_)) => FailureDomain::Host,
        Some(Subtree::Host(_)) => FailureDomain::Osd,
    };
    match (asked.map(failure_domain).transpose()?, under) {
        (Some(asked), Some(under)) if asked > widest => Err(Invalid(format!(
            "all of {under} is one {asked}: use the failure domain {widest}, or a wider subtree"
        ))),
        (asked, _) => Ok(asked.unwrap_or(usual.min(widest))),
    }
}

fn failure_domain(code: u32) -> Result<FailureDomain, Refusal> {
    FailureDomain::from_code(code).ok_or_else(|| Refusal::malformed("failure domain"))
}

fn compression(code: u32) -> Result<Compression, Refusal> {
    Compression::from_code(code).ok_or_else(|| Refusal::malformed("compression"))
}
