//! The tags of objects and buckets, as XML and as a header.

use http::HeaderMap;
use shoal_buckets::Tag;

use crate::error::{Code, Result};
use crate::limits::{OBJECT_TAGS_MAX, TAG_KEY_CHARS_MAX, TAG_VALUE_CHARS_MAX};
use crate::request::{Headers, Query};
use crate::response::{self, Response};
use crate::xml::{Document, Element};

pub const HEADER: &str = "x-amz-tagging";

/// Sorts them.
pub fn checked(mut tags: Vec<Tag>, most: usize) -> Result<Vec<Tag>> {
    tags.sort();
    let is_good = |Tag { key, value }: &Tag| {
        (1..=TAG_KEY_CHARS_MAX).contains(&key.chars().count())
            && value.chars().count() <= TAG_VALUE_CHARS_MAX
            && !key.chars().chain(value.chars()).any(char::is_control)
    };
    let why = if tags.len() > most {
        format!("there are at most {most} tags")
    } else if tags.windows(2).any(|pair| pair[0].key == pair[1].key) {
        "two tags have the same key".into()
    } else if !tags.iter().all(is_good) {
        format!(
            "a tag's key has 1 to {TAG_KEY_CHARS_MAX} characters, its value up to {TAG_VALUE_CHARS_MAX}, \
             and neither has control characters"
        )
    } else {
        return Ok(tags);
    };
    Err(Code::InvalidTag.because(why))
}

pub fn in_headers(headers: &HeaderMap) -> Result<Vec<Tag>> {
    let Some(text) = headers.text(HEADER)? else { return Ok(Vec::new()) };
    let query = Query::parse(text).map_err(|error| {
        Code::InvalidArgument
            .because(format!("{HEADER} must read like a URL's query: {}", error.message))
    })?;
    checked(
        query.iter().map(|(key, value)| Tag { key: key.into(), value: value.into() }).collect(),
        OBJECT_TAGS_MAX,
    )
}

pub fn of(element: &Element) -> Result<Tag> {
    element.among(&["Key", "Value"])?;
    Ok(Tag { key: element.required("Key")?.into(), value: element.required("Value")?.into() })
}

pub fn parse(body: &[u8], most: usize) -> Result<Vec<Tag>> {
    let tagging = Element::parse(body, "Tagging")?;
    let set = tagging.child("TagSet")?.ok_or_else(|| tagging.lacks("TagSet"))?;
    set.among(&["Tag"])?;
    checked(set.all("Tag").map(of).collect::<Result<_>>()?, most)
}

pub fn show(tags: &[Tag]) -> Response {
    let mut document = Document::new("Tagging");
    document.element("TagSet", |set| {
        for tag in tags {
            set.element("Tag", |it| _ = it.text("Key", &tag.key).text("Value", &tag.value));
        }
    });
    response::xml(document)
}
