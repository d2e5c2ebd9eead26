//! What has changed since a snapshot: as a list, and as a file in Ceph's format.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use futures_util::TryStreamExt;
use serde_json::json;
use shoal_image::diff::{Preamble, Reader, Record, Writer};
use shoal_image::{Access, Basis, Difference, Image, Spec};

use super::Scope;
use super::names::{FileName, Subject, usage};
use super::stream::{self, Feed};
use crate::terminal::{Table, remark};

#[derive(Subcommand)]
pub enum Verb {
    /// List the ranges that are allocated, or that have changed since a snapshot
    Diff {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        since: Since,
    },
    /// Write those ranges to a new file that `rbd` can read too; `-` is standard output
    ExportDiff {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        file: FileName,
        #[command(flatten)]
        since: Since,
    },
    /// Apply such a file to an image, whole or not at all; `-` is standard input
    ImportDiff {
        #[command(flatten)]
        file: FileName,
        #[command(flatten)]
        subject: Subject,
    },
}

#[derive(Args)]
pub struct Since {
    /// The earlier snapshot [default: an empty image]
    #[arg(long, value_name = "SNAP")]
    from_snap: Option<String>,
    /// Scripts for `rbd` pass it to save time. Exact ranges cost no more here.
    #[arg(long, hide = true)]
    whole_object: bool,
}

impl Since {
    async fn differences(&self, image: &Image) -> Result<Vec<Difference>> {
        match &self.from_snap {
            Some(snapshot) => Ok(image.changes(snapshot, 0, image.size()).await?),
            None => {
                let extents = image.extents(0, image.size()).await?.into_iter();
                Ok(extents.map(|range| Difference { range, is_allocated: true }).collect())
            }
        }
    }
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let names = &scope.names;
        match self {
            Self::Diff { subject, since } => {
                let find = async |image: &Image| since.differences(image).await;
                list(scope, scope.with(&names.any(&subject)?, Access::Read, find).await?)
            }
            Self::ExportDiff { mut subject, file, since } => {
                let Some(path) = file.sink(names, &mut subject)? else {
                    return usage("name the file to write, or - for standard output");
                };
                let spec = names.any(&subject)?;
                let export = async |image: &Image| export(scope, image, &since, &path).await;
                scope.with(&spec, Access::Read, export).await
            }
            Self::ImportDiff { file, mut subject } => {
                let path = file.source(&mut subject.subject)?;
                import(scope, &path, &names.head(&subject)?).await
            }
        }
    }
}

fn list(scope: &Scope<'_>, differences: Vec<Difference>) -> Result<()> {
    let (mut rows, mut table) = (Vec::new(), Table::new(["Offset", "Length", "Type"]));
    for Difference { range, is_allocated } in differences {
        let length = range.end - range.start;
        table.row([&range.start, &length, &if is_allocated { "data" } else { "zero" }]);
        rows.push(
            json!({"offset": range.start, "length": length, "exists": is_allocated.to_string()}),
        );
    }
    scope.session.show(&rows, || table.to_string())
}

async fn export(scope: &Scope<'_>, image: &Image, since: &Since, path: &Path) -> Result<()> {
    let (from, to, size) = (since.from_snap.clone(), image.spec().snapshot, image.size());
    let bar = scope.bytes_bar("exporting", Some(size));
    let records = stream::read(image, from.as_deref(), size, bar).await?;
    let preamble = Preamble { from, to, size: Some(size) };
    let encode = move |file: &File, _, mut feed: Feed| {
        let mut writer = Writer::new(BufWriter::new(file), &preamble)?;
        while let Some(record) = feed.take()? {
            writer.write(&record)?;
        }
        writer.finish().map(drop)
    };
    stream::save(path, records, encode).await
}

/// A file is read through once before anything is changed. A pipe cannot be, so a snapshot stands
/// by to undo what it brought.
async fn import(scope: &Scope<'_>, path: &Path, spec: &Spec) -> Result<()> {
    let mut file = stream::open_source(path)?;
    let unsound = format!("the diff {} is unusable", path.display());
    let unchanged = || format!("{spec} is unchanged");
    let is_proven = file.metadata().is_ok_and(|it| it.is_file());
    if is_proven {
        prove(&mut file).context(unsound.clone()).with_context(unchanged)?;
    }
    let reader = Reader::new(BufReader::new(file));
    let mut reader = reader.context(unsound.clone()).with_context(unchanged)?;
    let preamble = reader.preamble.clone();
    let import = async |image: &Image| {
        check_fit(image, &preamble).await.with_context(unchanged)?;
        if let Some(from) = &preamble.from {
            warn_of_changes(image, from).await?;
        }
        let bar = scope.bytes_bar("importing", preamble.size);
        let records = stream::produce(move || reader.next_record().context(unsound.clone()));
        let records = records.inspect_ok(|record| {
            if let Record::Data { offset, .. } = record {
                bar.set_position(*offset);
            }
        });
        let apply = async {
            if let Some(size) = preamble.size.filter(|size| *size != image.size()) {
                image.resize(size).await?;
            }
            stream::write(image, records).await
        };
        // Without a size, no record is known to fit the image.
        match is_proven && preamble.size.is_some() {
            true => apply
                .await
                .with_context(|| format!("{spec} has part of the diff; import it again"))?,
            false => guarded(scope, image, apply).await?,
        }
        match &preamble.to {
            Some(name) => Ok(image.create_snapshot(name).await?),
            None => Ok(()),
        }
    };
    scope.with(spec, Access::Write, import).await
}

fn prove(file: &mut File) -> io::Result<()> {
    let start = file.stream_position()?;
    let mut reader = Reader::new(BufReader::new(&*file))?;
    while reader.next_record()?.is_some() {}
    file.seek(io::SeekFrom::Start(start)).map(drop)
}

async fn check_fit(image: &Image, Preamble { from, to, .. }: &Preamble) -> Result<()> {
    let (spec, snapshots) = (image.spec(), image.snapshots().await?);
    let has = |name: &String| snapshots.iter().any(|snapshot| snapshot.name == *name);
    if let Some(from) = from.as_ref().filter(|name| !has(name)) {
        bail!(
            "the diff starts at the snapshot {from:?}, which it lacks; import the diff before this"
        );
    }
    if let Some(to) = to {
        Spec::parse_in(&spec.pool, &spec.at(to).to_string())?;
        ensure!(!has(to), "the diff ends at the snapshot {to:?}, which it has already");
    }
    Ok(())
}

/// They stay where the diff does not cover them, so the image would differ from the diff's source.
/// It is no error, since an import that was killed leaves some too.
async fn warn_of_changes(image: &Image, from: &str) -> Result<()> {
    let changes = image.survey(Basis::Snapshot(from), image.size()).await?;
    if pin!(changes).try_next().await?.is_some() {
        let spec = image.spec();
        remark(format_args!(
            "warning: {spec} may have been written since @{from}, where the diff starts; \
             what the diff does not overwrite of that stays"
        ));
    }
    Ok(())
}

/// Undoes `apply` if it fails.
async fn guarded(
    scope: &Scope<'_>,
    image: &Image,
    apply: impl Future<Output = Result<()>>,
) -> Result<()> {
    let name = format!("before-import-diff-{:08x}", scope.session.host.random_u64() as u32);
    let spec = image.spec();
    image.create_snapshot(&name).await?;
    let outcome = apply.await;
    if let Err(error) = &outcome
        && let Err(cause) = image.roll_back(&name).await
    {
        bail!(
            "{spec} has part of the diff, which `shoal image snap rollback {spec}@{name}` undoes: \
             {error:#}; then {cause}"
        );
    }
    image.remove_snapshot(&name).await?;
    outcome.with_context(|| format!("{spec} is as it was"))
}
