//! The names of images and snapshots.

use std::fmt;
use std::str::FromStr;

use crate::Error;

const NAME_BYTES_MAX: usize = 255;

/// `POOL/NAME`, or `POOL/NAME@SNAPSHOT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec {
    pub pool: String,
    pub name: String,
    pub snapshot: Option<String>,
}

impl Spec {
    pub fn new(pool: impl Into<String>, name: impl Into<String>) -> Self {
        Self { pool: pool.into(), name: name.into(), snapshot: None }
    }

    /// Like [`str::parse`], but the pool may be left out.
    pub fn parse_in(pool: &str, text: &str) -> Result<Self, Error> {
        let (image, snapshot) = text.split_once('@').map_or((text, None), |it| (it.0, Some(it.1)));
        let (pool, name) = image.split_once('/').unwrap_or((pool, image));
        let spec = Self { snapshot: snapshot.map(Into::into), ..Self::new(pool, name) };
        spec.check().map(|()| spec)
    }

    pub fn at(&self, snapshot: impl Into<String>) -> Self {
        Self { snapshot: Some(snapshot.into()), ..self.clone() }
    }

    /// The image itself.
    pub fn head(&self) -> Self {
        Self::new(&self.pool, &self.name)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_name("a pool", &self.pool)?;
        check_name("an image", &self.name)?;
        self.snapshot.iter().try_for_each(|name| check_name("a snapshot", name))
    }

    pub(crate) fn check_head(&self) -> Result<(), Error> {
        match self.snapshot {
            Some(_) => Err(Error::Invalid(format!("{self} is a snapshot; name an image"))),
            None => self.check(),
        }
    }
}

pub(crate) fn check_name(of: &str, name: &str) -> Result<(), Error> {
    let is_reserved = |c: char| c == '/' || c == '@' || c.is_control();
    if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(is_reserved) {
        return Err(Error::Invalid(format!(
            "{name:?} cannot name {of}: a name has 1 to {NAME_BYTES_MAX} bytes, \
             and no `/`, `@` or control character"
        )));
    }
    Ok(())
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if !text.contains('/') {
            return Err(Error::Invalid(format!("{text:?} names no pool: write POOL/NAME[@SNAP]")));
        }
        Self::parse_in("", text)
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.name)?;
        self.snapshot.iter().try_for_each(|snapshot| write!(f, "@{snapshot}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_reads_back_as_it_was_written() {
        for text in ["data/disk", "data/disk one@2026-01-01T00:00"] {
            assert_eq!(text.parse::<Spec>().unwrap().to_string(), text);
        }
        assert_eq!(Spec::parse_in("p", "a@b"), Ok(Spec::new("p", "a").at("b")));
        for text in ["disk", "/disk", "data/", "p/a/b", "p/a@", "p/a@b@c", "a@b/c", "p/a\n"] {
            assert!(matches!(text.parse::<Spec>(), Err(Error::Invalid(_))), "{text}");
        }
    }
}
