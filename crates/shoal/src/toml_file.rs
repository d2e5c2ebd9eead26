//! Versioned TOML files in a volume, read as people save them.

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shoal_io::Volume;

/// The `format` key that opens each file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Format;

const FORMAT: u32 = 1;
/// A file's name may end in a space.
const PATH_KEYS: [&str; 9] = [
    "path",
    "data",
    "log",
    "metadata",
    "https_certificate",
    "https_key",
    "nbd_tls",
    "dashboard_certificate",
    "dashboard_key",
];

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        FORMAT
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(format: u32) -> Result<Self, String> {
        match format {
            FORMAT => Ok(Self),
            _ => Err(format!("it has format {format}, and this release reads format {FORMAT}")),
        }
    }
}

/// Read first, so that a later format is named as such, and not by its first unknown key.
#[derive(serde::Deserialize)]
struct Versioned {
    #[serde(rename = "format")]
    _format: Option<Format>,
}

/// `None` if there is no such file.
pub async fn read_with<T>(
    volume: &Volume,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    let Some(bytes) = volume.read(name).await? else { return Ok(None) };
    let parsed = match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => parse(text),
        _ => Err(anyhow!("it is not UTF-8 text; save it as UTF-8")),
    };
    parsed.map(Some).with_context(|| format!("cannot read {}", volume.path().join(name).display()))
}

pub async fn read<T: DeserializeOwned>(volume: &Volume, name: &str) -> Result<Option<T>> {
    read_with(volume, name, parse).await
}

pub async fn write(volume: &Volume, name: &str, value: &impl Serialize) -> Result<()> {
    let text = toml::to_string(value)
        .with_context(|| format!("cannot write {}", volume.path().join(name).display()))?;
    Ok(volume.replace(name, text).await?)
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_keeping(text, &PATH_KEYS)
}

/// For a file in which no string is meant to begin or end with a space.
pub fn parse_trimmed<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_keeping(text, &[])
}

fn parse_keeping<T: DeserializeOwned>(text: &str, exact_keys: &[&str]) -> Result<T> {
    shoal_toml::parse::<Versioned>(text, &[])?;
    Ok(shoal_toml::parse(text, exact_keys)?)
}

/// For `#[serde(with)]`: a uuid as 32 hexadecimal digits.
pub mod uuid {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use shoal_placement::Uuid;

    pub fn serialize<S: Serializer>(uuid: &Uuid, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(uuid)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uuid, D::Error> {
        let mut uuid = Uuid([0; 16]);
        hex::decode_to_slice(String::deserialize(deserializer)?, &mut uuid.0)
            .map_err(|_| D::Error::custom("a uuid is 32 hexadecimal digits"))?;
        Ok(uuid)
    }
}
