//! Making, resizing, renaming and removing images.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use shoal_image::{OBJECT_BYTES_DEFAULT, Spec};

use super::Scope;
use super::names::{Destination, Subject, usage};
use super::transfer::create_thick;
use crate::commands::alias_of;
use crate::terminal::{self, Consent, parse_size};

#[derive(Subcommand)]
pub enum Verb {
    /// Create an image, which takes space only as it is written
    Create {
        #[command(flatten)]
        subject: Subject,
        /// Such as 20G. A bare number is bytes, or MiB under the name `rbd`
        #[arg(short, long, value_parser = parse_image_size)]
        size: u64,
        #[command(flatten)]
        shape: Shape,
        /// Write zeros to all of it, so that it takes its space now
        #[arg(long)]
        thick_provision: bool,
    },
    /// Make an image that starts as a snapshot, and stores only its own changes
    Clone {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        shape: Shape,
    },
    /// Copy into a clone all that it shares with its parent
    Flatten(Subject),
    /// Grow or shrink an image
    Resize {
        #[command(flatten)]
        subject: Subject,
        /// Such as 20G. A bare number is bytes, or MiB under the name `rbd`
        #[arg(short, long, value_parser = parse_image_size)]
        size: u64,
        /// Agree to lose what lies past the new size
        #[arg(long)]
        allow_shrink: bool,
    },
    /// Rename an image within its pool
    #[command(visible_alias = "mv")]
    Rename {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        destination: Destination,
    },
    /// Remove an image that is not in use, and has no snapshots
    #[command(visible_alias = "remove")]
    Rm {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        consent: Consent,
    },
}

/// How a new image is cut into objects.
#[derive(Args)]
pub struct Shape {
    /// A power of two from 4K to 16M [default: 4M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    object_size: Option<u64>,
    /// The same, as the exponent
    #[arg(long, conflicts_with = "object_size", value_parser = clap::value_parser!(u8).range(12..=24))]
    order: Option<u8>,
    /// Scripts for `rbd` pass these. Every image has format 2, layering and the exclusive lock.
    #[arg(long, hide = true, value_parser = ["2"])]
    image_format: Option<String>,
    #[arg(long, hide = true, value_delimiter = ',')]
    #[arg(value_parser = ["layering", "exclusive-lock", "object-map", "fast-diff"])]
    image_feature: Vec<String>,
    #[arg(long, hide = true)]
    data_pool: Option<String>,
}

impl Shape {
    /// As asked for the new image `spec`.
    pub fn object_bytes(&self, spec: &Spec) -> Result<Option<u64>> {
        match self.data_pool.as_ref().filter(|pool| **pool != spec.pool) {
            Some(pool) => usage(format!(
                "an image is named by the pool of its data, which may be erasure-coded: \
                 drop --data-pool, and write {pool}/{}",
                spec.name
            )),
            None => Ok(self.object_size.or(self.order.map(|order| 1 << order))),
        }
    }
}

fn parse_image_size(text: &str) -> Result<u64, String> {
    let is_rbd = std::env::args_os().next().is_some_and(|program| alias_of(&program).is_some());
    match is_rbd && text.ends_with(|c: char| c.is_ascii_digit()) {
        true => parse_size(&format!("{text}M")),
        false => parse_size(text),
    }
}

impl Verb {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let Scope { images, names, .. } = scope;
        match self {
            Self::Create { subject, size, shape, thick_provision } => {
                let spec = names.head(&subject)?;
                let object_bytes = shape.object_bytes(&spec)?.unwrap_or(OBJECT_BYTES_DEFAULT);
                match thick_provision {
                    true => create_thick(scope, &spec, size, object_bytes).await,
                    false => Ok(images.create_with(&spec, size, object_bytes).await?),
                }
            }
            Self::Clone { subject, destination, shape } => {
                let (parent, snapshot) = names.snapshot(&subject)?;
                let child = destination.resolve(&parent.pool, None)?;
                if let Some(asked) = shape.object_bytes(&child)? {
                    let inherited = images.info(&parent).await?.object_bytes;
                    ensure!(
                        asked == inherited,
                        "a clone has its parent's object size, {}; `shoal image cp` can change it",
                        terminal::size(inherited)
                    );
                }
                Ok(images.create_clone(&parent.at(snapshot), &child).await?)
            }
            Self::Flatten(subject) => {
                let flatten = async |image: &shoal_image::Image| Ok(image.flatten().await?);
                scope.reshape(&names.head(&subject)?, "flattening", flatten).await
            }
            Self::Resize { subject, size, allow_shrink } => {
                let spec = names.head(&subject)?;
                let resize = async |image: &shoal_image::Image| {
                    if allow_shrink {
                        return Ok(image.resize(size).await?);
                    }
                    ensure!(
                        image.grow(size).await?,
                        "{spec} has {}, so this would cut off its end; add --allow-shrink to go ahead",
                        terminal::size(image.size())
                    );
                    Ok(())
                };
                scope.reshape(&spec, "resizing", resize).await
            }
            Self::Rename { subject, destination } => {
                let old = names.head(&subject)?;
                let new = destination.resolve(&old.pool, None)?;
                ensure!(
                    new.pool == old.pool,
                    "an image stays in its pool; `shoal image cp` copies it"
                );
                Ok(images.rename(&old, &new.name).await?)
            }
            Self::Rm { subject, consent } => {
                let spec = names.head(&subject)?;
                images.info(&spec).await?;
                consent.ask_a_person(&format!("remove the image {spec} and all its data"))?;
                Ok(images.remove(&spec).await?)
            }
        }
    }
}
