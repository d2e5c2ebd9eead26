//! Listing and describing images. The JSON has the field names of `rbd`.

use std::fmt::Write;

use anyhow::Result;
use clap::Subcommand;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use shoal_image::{Access, Basis, Difference, Error, Image, Info, Parent, Spec};

use super::Scope;
use super::names::Subject;
use crate::terminal::{Table, counted, size};

#[derive(Subcommand)]
pub enum Verb {
    /// List a pool's images
    #[command(visible_alias = "list")]
    Ls {
        #[arg(value_name = "POOL")]
        named_pool: Option<String>,
        /// With sizes, parents, locks and snapshots
        #[arg(short, long)]
        long: bool,
    },
    /// Describe an image or a snapshot
    Info(Subject),
    /// Show the space that an image, or each in a pool, takes before redundancy
    #[command(visible_alias = "disk-usage")]
    Du {
        #[command(flatten)]
        subject: Subject,
        /// It always is.
        #[arg(long, hide = true)]
        exact: bool,
        /// Leave out this snapshot, and those before it
        #[arg(long, value_name = "SNAP")]
        from_snap: Option<String>,
    },
    /// List the clones of a snapshot, or of all an image's snapshots
    Children {
        #[command(flatten)]
        subject: Subject,
        /// And their clones, and so on
        #[arg(long)]
        descendants: bool,
        /// None is ever hidden.
        #[arg(short, long, hide = true)]
        all: bool,
    },
}

pub fn time(seconds: u64) -> String {
    let stamp = i64::try_from(seconds).ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
    stamp.map_or_else(|| seconds.to_string(), |stamp| stamp.to_string())
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let Scope { images, names, session, .. } = scope;
        match self {
            Self::Ls { named_pool, long } => {
                let pool = named_pool.as_deref().unwrap_or(names.pool());
                if long {
                    return list_long(scope, pool).await;
                }
                let names = images.list(pool).await?;
                session.show(&names, || names.iter().map(|name| format!("{name}\n")).collect())
            }
            Self::Info(subject) => describe(scope, &names.any(&subject)?).await,
            Self::Du { subject, from_snap: None, .. } => {
                usage(scope, names.optional(&subject)?, None).await
            }
            Self::Du { subject, from_snap: Some(from), .. } => {
                let spec = names.any(&subject)?;
                images.info(&spec.at(&from)).await?;
                usage(scope, Some(spec), Some(&from)).await
            }
            Self::Children { subject, descendants, .. } => {
                let (mut children, mut next) = (images.children(&names.any(&subject)?).await?, 0);
                while descendants && let Some(child) = children.get(next) {
                    children.extend(images.children(child).await?);
                    next += 1;
                }
                let row = |child: &Spec| json!({"pool": child.pool, "image": child.name});
                let rows: Vec<_> = children.iter().map(row).collect();
                session.show(&rows, || children.iter().map(|child| format!("{child}\n")).collect())
            }
        }
    }
}

/// A pool's images, without those that go while they are listed.
async fn all_in(scope: &Scope<'_>, pool: &str) -> Result<Vec<(Spec, Info)>> {
    let mut all = Vec::new();
    for spec in scope.images.list(pool).await?.into_iter().map(|name| Spec::new(pool, name)) {
        match scope.images.info(&spec).await {
            Err(Error::NotFound(_)) => {}
            info => all.push((spec, info?)),
        }
    }
    Ok(all)
}

fn parent_json(Parent { spec, overlap }: &Parent) -> Value {
    json!({"pool": spec.pool, "image": spec.name, "snapshot": spec.snapshot, "overlap": overlap})
}

async fn list_long(scope: &Scope<'_>, pool: &str) -> Result<()> {
    let mut table = Table::new(["NAME", ">SIZE", "PARENT", "PROT", "LOCK"]);
    let mut rows = Vec::new();
    for (Spec { name, .. }, info) in all_in(scope, pool).await? {
        let id = format!("{:016x}", info.id);
        let mut row = json!({"image": name, "id": id, "size": info.size, "format": 2});
        let lock = match (info.holder, info.advisory_locks.first()) {
            (None, None) => None,
            (None, Some(lock)) if lock.shared.is_some() => Some(("shared", "shr")),
            _ => Some(("exclusive", "excl")),
        };
        if let Some((kind, _)) = lock {
            row["lock_type"] = kind.into();
        }
        if let Some(parent) = &info.parent {
            row["parent"] = parent_json(parent);
        }
        rows.push(row);
        let parent = info.parent.map(|parent| parent.spec.to_string()).unwrap_or_default();
        table.row([&name, &size(info.size), &parent, &"", &lock.map_or("", |(_, short)| short)]);
        for it in info.snapshots {
            let protected = if it.is_protected { "yes" } else { "" };
            table.row([&format!("{name}@{}", it.name), &size(it.size), &"", &protected, &""]);
            rows.push(json!({
                "image": name, "id": id, "snapshot": it.name, "snapshot_id": it.id, "size": it.size,
                "format": 2, "protected": it.is_protected.to_string(),
            }));
        }
    }
    scope.session.show(&rows, || if rows.is_empty() { String::new() } else { table.to_string() })
}

async fn describe(scope: &Scope<'_>, spec: &Spec) -> Result<()> {
    let info = scope.images.info(spec).await?;
    let (objects, order) = (info.size.div_ceil(info.object_bytes), info.object_bytes.ilog2());
    let (id, created) = (format!("{:016x}", info.id), time(info.created_s));
    let mut data = json!({
        "name": spec.name, "id": id, "size": info.size, "objects": objects, "order": order,
        "object_size": info.object_bytes, "snapshot_count": info.snapshots.len(),
        "object_namespace": info.namespace, "format": 2, "features": ["layering", "exclusive-lock"],
        "create_timestamp": created,
    });
    let mut text = format!(
        "image {spec}:\n\tsize {} in {}\n\torder {order} ({} objects)\n\tsnapshot_count: {}\n\
         \tid: {id}\n\tobject_namespace: {}\n\tcreate_timestamp: {created}\n",
        size(info.size),
        counted(objects, "object"),
        size(info.object_bytes),
        info.snapshots.len(),
        info.namespace,
    );
    if let Some(snapshot) =
        info.snapshots.iter().find(|it| spec.snapshot.as_ref() == Some(&it.name))
    {
        data["protected"] = snapshot.is_protected.to_string().into();
        writeln!(text, "\tprotected: {}", snapshot.is_protected)?;
    }
    if let Some(parent) = &info.parent {
        data["parent"] = parent_json(parent);
        writeln!(text, "\tparent: {}\n\toverlap: {}", parent.spec, size(parent.overlap))?;
    }
    scope.session.show(&data, || text)
}

/// The size, and the bytes that are allocated and not shared with `previous` or the parent.
async fn measure(image: &Image, previous: Option<&str>) -> Result<(u64, u64)> {
    let basis = previous.map_or(Basis::Nothing(shoal_image::Scope::Own), Basis::Snapshot);
    let add = async |used, Difference { range, is_allocated }| {
        Ok(used + if is_allocated { range.end - range.start } else { 0 })
    };
    let size = image.size();
    Ok((size, image.survey(basis, size).await?.try_fold(0, add).await?))
}

async fn usage(scope: &Scope<'_>, only: Option<Spec>, from: Option<&str>) -> Result<()> {
    let images = match &only {
        Some(spec) => vec![(spec.head(), scope.images.info(spec).await?)],
        None => all_in(scope, scope.names.pool()).await?,
    };
    let last = only.filter(|it| it.snapshot.is_some());
    let (mut rows, mut table) = (Vec::new(), Table::new(["NAME", ">PROVISIONED", ">USED"]));
    let (mut all_provisioned, mut all_used) = (0, 0);
    for (head, info) in images {
        let snapshots = info.snapshots.iter().map(|snapshot| head.at(&snapshot.name));
        let all: Vec<_> = snapshots.chain([head.clone()]).collect();
        let end = all.iter().position(|it| Some(it) == last.as_ref()).unwrap_or(all.len() - 1);
        let start = match from {
            Some(from) => all.iter().position(|it| *it == head.at(from)).map_or(0, |it| it + 1),
            None if last.is_some() => end,
            None => 0,
        };
        for place in start..=end {
            let spec = all[place].clone();
            let since = all[..place].last().and_then(|it| it.snapshot.as_deref());
            let measure = async |image: &Image| measure(image, since).await;
            let (provisioned, used) = scope.with(&spec, Access::Read, measure).await?;
            let mut row =
                json!({"name": spec.name, "provisioned_size": provisioned, "used_size": used});
            let mut name = spec.name;
            match spec.snapshot {
                Some(snapshot) => {
                    name = format!("{name}@{snapshot}");
                    row["snapshot"] = snapshot.into();
                }
                None => all_provisioned += provisioned,
            }
            all_used += used;
            table.row([&name, &size(provisioned), &size(used)]);
            rows.push(row);
        }
    }
    if rows.len() > 1 {
        table.row([&"<TOTAL>", &size(all_provisioned), &size(all_used)]);
    }
    let data = json!({
        "images": rows, "total_provisioned_size": all_provisioned, "total_used_size": all_used,
    });
    scope.session.show(&data, || table.to_string())
}
