//! Listings as plain text, JSON or XML.

use std::time::SystemTime;

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use shoal_http::time;

use super::Entry;
use crate::error::{Error, Result};
use crate::request::{Headers, Query};
use crate::response::{XML_DECLARATION, escape_xml};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Plain,
    Json,
    Xml,
    /// The same, called `text/xml`.
    TextXml,
}

pub enum Field {
    Text(String),
    Number(u64),
    Time(SystemTime),
}

impl Field {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Time(time) => {
                let time =
                    jiff::Timestamp::try_from(SystemTime::UNIX_EPOCH + time::since_1970(*time));
                format!("{:.6}", time.unwrap_or_default()).trim_end_matches('Z').into()
            }
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Number(number) => (*number).into(),
            other => other.text().into(),
        }
    }
}

/// In thousandths, from the most specific item of an `Accept` header that matches.
fn quality(accept: &str, media_type: &str) -> u32 {
    let rate = |item: &str| {
        let mut parts = item.split(';').map(str::trim);
        let pattern = parts.next()?.to_ascii_lowercase();
        let family = pattern.strip_suffix('*').is_some_and(|start| media_type.starts_with(start));
        let specificity =
            [pattern == "*/*", family, pattern == media_type].iter().rposition(|it| *it)?;
        let weight =
            parts.find_map(|part| part.strip_prefix("q=")?.parse::<f32>().ok()).unwrap_or(1.0);
        Some((specificity, (weight * 1000.0) as u32))
    };
    accept.split(',').filter_map(rate).max().map_or(0, |(_, weight)| weight)
}

impl Format {
    pub fn choose(query: &Query, headers: &HeaderMap) -> Result<Self> {
        if let Some(name) = query.get("format").filter(|name| !name.is_empty()) {
            return Ok(match name.to_ascii_lowercase().as_str() {
                "json" => Self::Json,
                "xml" => Self::Xml,
                _ => Self::Plain,
            });
        }
        let Some(accept) = headers.filled("accept")? else { return Ok(Self::Plain) };
        // The last of equals wins.
        let rated = [Self::TextXml, Self::Xml, Self::Json, Self::Plain]
            .map(|it| (it, quality(accept, it.media_type())));
        let best =
            rated.into_iter().filter(|(_, weight)| *weight > 0).max_by_key(|(_, weight)| *weight);
        let why = "the answer can be text/plain, application/json or application/xml";
        best.map(|(format, _)| format).ok_or_else(|| Error::new(StatusCode::NOT_ACCEPTABLE, why))
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Plain => "text/plain",
            Self::Json => "application/json",
            Self::Xml => "application/xml",
            Self::TextXml => "text/xml",
        }
    }

    /// In XML, `root` is the outer element, which has the `name`, and `child` is each item's.
    pub fn write<T, const N: usize>(
        self,
        [root, child]: [&str; 2],
        name: &str,
        entries: &[Entry<T>],
        fields: impl Fn(&T) -> [(&'static str, Field); N],
    ) -> String {
        let json = |(name, item): &Entry<T>| {
            let name = Value::from(name.as_str());
            let Some(item) = item else { return format!("{{\"subdir\":{name}}}") };
            let fields = fields(item).map(|(key, field)| format!(",\"{key}\":{}", field.json()));
            format!("{{\"name\":{name}{}}}", fields.concat())
        };
        let xml = |(name, item): &Entry<T>| {
            let name = escape_xml(name);
            let Some(item) = item else {
                return format!("<subdir name=\"{name}\"><name>{name}</name></subdir>");
            };
            let fields = fields(item)
                .map(|(key, field)| format!("<{key}>{}</{key}>", escape_xml(&field.text())));
            format!("<{child}><name>{name}</name>{}</{child}>", fields.concat())
        };
        match self {
            Self::Plain => entries.iter().flat_map(|(name, _)| [name, "\n"]).collect(),
            Self::Json => format!("[{}]", entries.iter().map(json).collect::<Vec<_>>().join(",")),
            Self::Xml | Self::TextXml => {
                let (name, entries) =
                    (escape_xml(name), entries.iter().map(xml).collect::<String>());
                format!("{XML_DECLARATION}<{root} name=\"{name}\">{entries}</{root}>")
            }
        }
    }
}
