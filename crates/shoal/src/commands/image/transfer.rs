//! Whole images: from a file, to a file, and to another image. Holes stay holes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::{Args, Subcommand};
use futures_util::TryStreamExt;
use rustix::fs::SeekFrom;
use shoal_image::diff::Record;
use shoal_image::{Access, Error, Image, OBJECT_BYTES_DEFAULT, SIZE_MAX, Spec, data_runs};

use super::Scope;
use super::lifecycle::Shape;
use super::names::{Destination, FileName, Subject};
use super::stream::{self, CHUNK_BYTES, Feed, Sink};
use crate::terminal::{parse_size, remark};

#[derive(Subcommand)]
pub enum Verb {
    /// Make an image of a raw file or device; `-` is standard input
    Import {
        #[command(flatten)]
        file: FileName,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        shape: Shape,
        #[command(flatten)]
        sparse: Sparse,
        #[command(flatten)]
        _format: Raw,
    },
    /// Write an image or a snapshot to a new raw file, by default of its name; `-` is standard output
    Export {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        file: FileName,
        #[command(flatten)]
        _format: Raw,
    },
    /// Copy an image or a snapshot to a new image, without snapshots or parent
    #[command(visible_alias = "copy")]
    Cp {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        shape: Shape,
        #[command(flatten)]
        sparse: Sparse,
    },
}

#[derive(Args)]
pub struct Raw {
    /// Scripts for `rbd` pass it. Format 1 is the image's bytes.
    #[arg(long, hide = true, value_parser = ["1"])]
    export_format: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Sparse {
    /// Blocks of this size that hold only zeros become holes; 0 keeps them
    #[arg(short = 'S', long, value_name = "SIZE", default_value = "4K", value_parser = parse_size)]
    sparse_size: u64,
}

impl Sparse {
    fn records(self, offset: u64, data: &Bytes) -> Vec<Record> {
        let runs = match self.sparse_size.min(CHUNK_BYTES) {
            0 => std::iter::once(0..data.len()).collect(),
            block_bytes => data_runs(data, block_bytes as usize),
        };
        let record = |run: std::ops::Range<usize>| Record::Data {
            offset: offset + run.start as u64,
            data: data.slice(run),
        };
        runs.into_iter().map(record).collect()
    }
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let names = &scope.names;
        match self {
            Self::Import { file, mut destination, shape, sparse, .. } => {
                let path = file.source(&mut destination.destination)?;
                let stem = path.file_name().and_then(|name| name.to_str()).filter(|it| *it != "-");
                let spec = destination.resolve(names.pool(), names.image_flag().or(stem))?;
                import(scope, &path, &spec, &shape, sparse).await
            }
            Self::Export { mut subject, file, .. } => {
                let path = file.sink(names, &mut subject)?;
                let spec = names.any(&subject)?;
                let path = path.unwrap_or_else(|| spec.name.clone().into());
                let export = async |image: &Image| {
                    let size = image.size();
                    let bar = scope.bytes_bar("exporting", Some(size));
                    let records = stream::read(image, None, size, bar).await?;
                    stream::save(&path, records, move |file, sink, feed| {
                        lay(file, sink, feed, size)
                    })
                    .await
                };
                scope.with(&spec, Access::Read, export).await
            }
            Self::Cp { subject, destination, shape, sparse } => {
                let from = names.any(&subject)?;
                let to = destination.resolve(&from.pool, None)?;
                let copy = async |source: &Image| {
                    let size = source.size();
                    let fill = async |target: &Image| {
                        let bar = scope.bytes_bar("copying", Some(size));
                        let thin = |record| {
                            let records = match record {
                                Record::Data { offset, data } => sparse.records(offset, &data),
                                Record::Zeros(_) => Vec::new(),
                            };
                            futures_util::stream::iter(records.into_iter().map(anyhow::Ok))
                        };
                        let records = stream::read(source, None, size, bar).await?;
                        stream::write(target, records.map_ok(thin).try_flatten()).await
                    };
                    let object_bytes = shape.object_bytes(&to)?.unwrap_or(source.object_bytes());
                    build(scope, &to, size, object_bytes, fill).await
                };
                scope.with(&from, Access::Read, copy).await
            }
        }
    }
}

/// Fills an image under another name, so that `spec` never names half of one.
async fn build(
    scope: &Scope<'_>,
    spec: &Spec,
    size: u64,
    object_bytes: u64,
    fill: impl AsyncFnOnce(&Image) -> Result<()>,
) -> Result<()> {
    let images = &scope.images;
    match images.info(spec).await {
        Err(Error::NotFound(_)) => {}
        Err(error) => return Err(error.into()),
        Ok(_) => bail!("the image {spec} exists already; choose another name"),
    }
    let stem = &spec.name[..spec.name.floor_char_boundary(200)];
    let tag = scope.session.host.random_u64() as u32;
    let partial = Spec::new(&spec.pool, format!("{stem}.partial-{tag:08x}"));
    images.create_with(&partial, size, object_bytes).await?;
    let finish = async {
        scope.with(&partial, Access::Write, fill).await?;
        anyhow::Ok(images.rename(&partial, &spec.name).await?)
    };
    let outcome = finish.await;
    if outcome.is_err() && images.remove(&partial).await.is_err() {
        remark(format_args!("{partial} may be left over; `shoal image rm` removes it"));
    }
    outcome
}

/// Creates an image with all its space taken, by zeros.
pub async fn create_thick(
    scope: &Scope<'_>,
    spec: &Spec,
    size: u64,
    object_bytes: u64,
) -> Result<()> {
    let zeros = Bytes::from(vec![0; CHUNK_BYTES as usize]);
    let bar = scope.bytes_bar("filling", Some(size));
    let records = (0..size).step_by(zeros.len()).map(|offset| {
        bar.set_position(offset);
        Ok(Record::Data { offset, data: zeros.slice(..CHUNK_BYTES.min(size - offset) as usize) })
    });
    let fill =
        async |image: &Image| stream::write(image, futures_util::stream::iter(records)).await;
    build(scope, spec, size, object_bytes, fill).await
}

async fn import(
    scope: &Scope<'_>,
    path: &Path,
    spec: &Spec,
    shape: &Shape,
    sparse: Sparse,
) -> Result<()> {
    let mut file = stream::open_source(path)?;
    let length = file.metadata().ok().filter(|it| it.is_file() && path != "-").map(|it| it.len());
    let (name, bar) = (path.display().to_string(), scope.bytes_bar("importing", length));
    let size = Arc::new(AtomicU64::new(0));
    let (reached, mut ready) = (size.clone(), VecDeque::new());
    let next = move || {
        while ready.is_empty() {
            let mut offset = reached.load(Ordering::SeqCst);
            let chunk = read_chunk(&mut file, &mut offset, length);
            let chunk = chunk.with_context(|| format!("cannot read {name}"))?;
            reached.store(offset + chunk.len() as u64, Ordering::SeqCst);
            bar.set_position(offset);
            if chunk.is_empty() {
                break;
            }
            ready.extend(sparse.records(offset, &chunk));
        }
        anyhow::Ok(ready.pop_front())
    };
    // The length of a pipe shows only at its end.
    let fill = async |image: &Image| {
        stream::write(image, stream::produce(next)).await?;
        Ok(image.resize(size.load(Ordering::SeqCst)).await?)
    };
    let object_bytes = shape.object_bytes(spec)?.unwrap_or(OBJECT_BYTES_DEFAULT);
    build(scope, spec, length.unwrap_or(SIZE_MAX), object_bytes, fill).await
}

/// Empty only at the end. In a file of known length, it first moves `offset` past any hole.
fn read_chunk(file: &mut File, offset: &mut u64, length: Option<u64>) -> io::Result<Bytes> {
    if let Some(length) = length {
        *offset = match rustix::fs::seek(&*file, SeekFrom::Data(*offset)) {
            Ok(start) => start,
            Err(rustix::io::Errno::NXIO) => length.max(*offset),
            // Not every file system knows where its holes are.
            Err(_) => *offset,
        };
        file.seek(io::SeekFrom::Start(*offset))?;
    }
    let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
    Read::take(file, CHUNK_BYTES - *offset % CHUNK_BYTES).read_to_end(&mut chunk)?;
    Ok(chunk.into())
}

/// Writes the image's bytes: sparsely to a new file, and every one to anything else.
fn lay(mut file: &File, sink: Sink, mut feed: Feed, size: u64) -> io::Result<()> {
    let zeros = vec![0; 1 << 20];
    let pad = |mut file: &File, from: u64, to: u64| {
        let step = |at: u64| file.write_all(&zeros[..(to - at).min(zeros.len() as u64) as usize]);
        (from..to).step_by(zeros.len()).try_for_each(step)
    };
    let mut position = 0;
    while let Some(record) = feed.take()? {
        let Record::Data { offset, data } = record else { continue };
        match sink {
            Sink::Fresh => file.write_all_at(&data, offset)?,
            Sink::Existing => pad(file, position, offset).and_then(|()| file.write_all(&data))?,
        }
        position = offset + data.len() as u64;
    }
    if sink == Sink::Fresh { file.set_len(size) } else { pad(file, position, size) }
}
