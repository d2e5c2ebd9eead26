//! Reading a request's document into a small tree. Attributes and namespaces mean nothing in S3's.

use std::fmt::Display;
use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, Event};

use crate::error::{Code, Error, Result};

const DEPTH_MAX: usize = 16;
/// Ten thousand parts, with room for every field that a part can have.
const ELEMENTS_MAX: usize = 150_000;

#[derive(Debug, Default)]
pub struct Element {
    pub name: String,
    /// Not trimmed, since a key may start or end with a space.
    pub text: String,
    pub children: Vec<Element>,
}

pub fn malformed(why: impl Display) -> Error {
    Code::MalformedXML.because(format!("the XML is malformed: {why}"))
}

impl Element {
    pub fn parse(document: &[u8], root: &str) -> Result<Self> {
        let text = str::from_utf8(document).map_err(malformed)?;
        let mut reader = Reader::from_str(text.trim_start_matches('\u{feff}'));
        reader.config_mut().expand_empty_elements = true;
        // The first stands for the document itself.
        let (mut open, mut count) = (vec![Self::default()], 0);
        loop {
            let current = open.last_mut().expect("the reader refuses an end without a start");
            match reader.read_event().map_err(malformed)? {
                Event::Start(start) => {
                    count += 1;
                    if open.len() > DEPTH_MAX || count > ELEMENTS_MAX {
                        return Err(malformed("it is nested too deeply, or has too many elements"));
                    }
                    let name = String::from_utf8_lossy(start.local_name().as_ref()).into_owned();
                    open.push(Self { name, ..Self::default() });
                }
                Event::End(_) => {
                    let closed = std::mem::take(current);
                    open.pop();
                    open.last_mut().ok_or_else(|| malformed("a stray end"))?.children.push(closed);
                }
                Event::Text(text) => current.text += &text.xml10_content().map_err(malformed)?,
                Event::CData(text) => current.text += &text.xml10_content().map_err(malformed)?,
                Event::GeneralRef(reference) => resolve(&reference, &mut current.text)?,
                Event::DocType(_) => return Err(malformed("a DOCTYPE is not allowed")),
                Event::Eof => break,
                Event::Comment(_) | Event::Decl(_) | Event::PI(_) | Event::Empty(_) => {}
            }
        }
        match &mut open[..] {
            [Self { text, children, .. }]
                if text.trim_ascii().is_empty() && children.len() == 1 =>
            {
                children.pop().filter(|element| element.name == root)
            }
            _ => None,
        }
        .ok_or_else(|| malformed(format_args!("it must be one whole <{root}> element")))
    }

    /// The child of this name, of which there may be one.
    pub fn child(&self, name: &str) -> Result<Option<&Self>> {
        let mut children = self.all(name);
        match (children.next(), children.next()) {
            (child, None) => Ok(child),
            _ => Err(malformed(format_args!("<{}> has more than one <{name}>", self.name))),
        }
    }

    pub fn all<'a, 'n>(&'a self, name: &'n str) -> impl Iterator<Item = &'a Self> + use<'a, 'n> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The text of a child that holds nothing else.
    pub fn field(&self, name: &str) -> Result<Option<&str>> {
        match self.child(name)? {
            Some(child) if !child.children.is_empty() => {
                Err(malformed(format_args!("<{name}> holds an element")))
            }
            child => Ok(child.map(|child| child.text.as_str())),
        }
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.field(name)?.ok_or_else(|| self.lacks(name))
    }

    /// A field that is a whole number of this type.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let invalid = |_| malformed(format_args!("<{name}> is not a whole number within range"));
        self.field(name)?.map(|text| text.trim_ascii().parse().map_err(invalid)).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let parse = |text: &str| match text.trim_ascii().to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(malformed(format_args!("<{name}> must be true or false"))),
        };
        self.field(name)?.map(parse).transpose()
    }

    /// A field that is one of these words, and what that word stands for.
    pub fn word<T: Copy>(&self, name: &str, words: &[(&str, T)]) -> Result<Option<T>> {
        let find = |text: &str| {
            let found = words.iter().find(|(word, _)| *word == text.trim_ascii());
            found.map(|(_, meaning)| *meaning).ok_or_else(|| {
                let words = Vec::from_iter(words.iter().map(|(word, _)| *word)).join(" or ");
                malformed(format_args!("<{name}> must be {words}"))
            })
        };
        self.field(name)?.map(find).transpose()
    }

    pub fn lacks(&self, name: &str) -> Error {
        malformed(format_args!("<{}> lacks <{name}>", self.name))
    }

    /// The texts of all children of this name.
    pub fn texts<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.all(name).map(|child| child.text.trim_ascii())
    }

    pub fn among(&self, names: &[&str]) -> Result<()> {
        self.only(|name| names.contains(&name))
    }

    /// Refuses any other child, unless it is empty and so asks for nothing.
    pub fn only(&self, is_known: impl Fn(&str) -> bool) -> Result<()> {
        if !self.text.trim_ascii().is_empty() {
            return Err(malformed(format_args!("<{}> holds text", self.name)));
        }
        let asks = |child: &&Self| !(child.text.is_empty() && child.children.is_empty());
        match self.children.iter().filter(asks).find(|child| !is_known(&child.name)) {
            Some(child) => {
                Err(Error::not_built(format_args!("<{}> in <{}>", child.name, self.name)))
            }
            None => Ok(()),
        }
    }
}

fn resolve(reference: &BytesRef<'_>, text: &mut String) -> Result<()> {
    if let Some(character) = reference.resolve_char_ref().map_err(malformed)? {
        text.push(character);
        return Ok(());
    }
    let name = reference.decode().map_err(malformed)?;
    text.push_str(resolve_xml_entity(&name).ok_or_else(|| malformed("an unknown entity"))?);
    Ok(())
}
