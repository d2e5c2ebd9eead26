//! How a command names images: `[POOL/]NAME[@SNAP]`, or each part by a flag.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use shoal_client::access::DATA_POOL;
use shoal_image::Spec;

use crate::failure::Usage;

#[derive(Args)]
pub struct Names {
    /// The pool, where a name leaves it out [default: data]
    #[arg(short, long, global = true)]
    pool: Option<String>,
    /// The image, in place of the argument
    #[arg(long, global = true, value_name = "NAME")]
    image: Option<String>,
    /// The snapshot, in place of @SNAP
    #[arg(long, global = true, value_name = "SNAP")]
    snap: Option<String>,
}

#[derive(Args)]
pub struct Subject {
    /// [POOL/]NAME[@SNAP]
    #[arg(value_name = "IMAGE")]
    pub subject: Option<String>,
}

#[derive(Args)]
pub struct Destination {
    /// [POOL/]NAME
    #[arg(value_name = "DESTINATION")]
    pub destination: Option<String>,
    /// The new image, in place of the argument
    #[arg(long, value_name = "NAME", conflicts_with = "destination")]
    dest: Option<String>,
    /// Its pool, where its name leaves it out
    #[arg(long, value_name = "POOL")]
    dest_pool: Option<String>,
}

#[derive(Args)]
pub struct FileName {
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The file, in place of the argument
    #[arg(long, value_name = "FILE")]
    path: Option<PathBuf>,
}

impl FileName {
    /// It comes before the image. With `--path`, a lone argument is the image.
    pub fn source(self, image: &mut Option<String>) -> Result<PathBuf> {
        match (self.file, self.path) {
            (Some(path), None) | (None, Some(path)) => Ok(path),
            (Some(_), Some(_)) if image.is_some() => usage("name the file once: drop --path"),
            (Some(argument), Some(path)) => {
                let argument = argument.into_os_string().into_string();
                *image = Some(argument.or_else(|_| usage("an image's name must be UTF-8"))?);
                Ok(path)
            }
            (None, None) => usage("name the file to read, or - for standard input"),
        }
    }

    /// It comes after the image.
    pub fn sink(self, names: &Names, image: &mut Subject) -> Result<Option<PathBuf>> {
        match (self.file.or_else(|| names.shift(image).map(Into::into)), self.path) {
            (Some(_), Some(_)) => usage("name the file once: drop --path"),
            (file, path) => Ok(file.or(path)),
        }
    }
}

pub fn usage<T>(why: impl ToString) -> Result<T> {
    Err(Usage(why.to_string()).into())
}

pub fn parse(pool: &str, text: &str) -> Result<Spec> {
    Spec::parse_in(pool, text).or_else(usage)
}

impl Names {
    pub fn pool(&self) -> &str {
        self.pool.as_deref().unwrap_or(DATA_POOL)
    }

    /// `None` if no image is named.
    pub fn optional(&self, given: &Subject) -> Result<Option<Spec>> {
        let text = match (&given.subject, &self.image) {
            (Some(_), Some(_)) => return usage("name the image once: drop --image"),
            (Some(text), None) | (None, Some(text)) => text,
            (None, None) => return Ok(None),
        };
        match (parse(self.pool(), text)?, &self.snap) {
            (spec, None) => Ok(Some(spec)),
            (spec, Some(name)) if spec.snapshot.is_none() => Ok(Some(spec.at(name))),
            _ => usage("name the snapshot once: drop --snap"),
        }
    }

    /// An image or a snapshot.
    pub fn any(&self, given: &Subject) -> Result<Spec> {
        self.optional(given)?.map_or_else(|| usage("name the image, as POOL/NAME"), Ok)
    }

    pub fn head(&self, given: &Subject) -> Result<Spec> {
        match self.any(given)? {
            spec if spec.snapshot.is_none() => Ok(spec),
            spec => usage(format!("{spec} is a snapshot, and this needs an image")),
        }
    }

    /// The image, and the name of the snapshot.
    pub fn snapshot(&self, given: &Subject) -> Result<(Spec, String)> {
        let spec = self.any(given)?;
        match spec.snapshot.clone() {
            Some(name) => Ok((spec.head(), name)),
            None => usage(format!("name a snapshot, as {spec}@SNAP")),
        }
    }

    /// With `--image`, a lone argument is the one that would have followed the image.
    pub fn shift(&self, given: &mut Subject) -> Option<String> {
        given.subject.take_if(|_| self.image.is_some())
    }

    pub fn image_flag(&self) -> Option<&str> {
        self.image.as_deref()
    }
}

impl Destination {
    /// `pool` and `name` stand for what is not given.
    pub fn resolve(&self, pool: &str, name: Option<&str>) -> Result<Spec> {
        let Some(text) = self.destination.as_deref().or(self.dest.as_deref()).or(name) else {
            return usage("name the new image, as POOL/NAME");
        };
        match parse(self.dest_pool.as_deref().unwrap_or(pool), text)? {
            spec if spec.snapshot.is_none() => Ok(spec),
            spec => usage(format!("{spec} is a snapshot, and this needs an image")),
        }
    }
}
