//! Writing a document. All text is escaped on its way in.

use std::fmt::{self, Display, Write};

use bytes::Bytes;

use super::Element;

pub const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

pub struct Document {
    text: String,
    root: &'static str,
}

impl Document {
    pub fn new(root: &'static str) -> Self {
        Self::start(root, " xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\"")
    }

    pub fn without_namespace(root: &'static str) -> Self {
        Self::start(root, "")
    }

    fn start(root: &'static str, attributes: &str) -> Self {
        let mut text = String::with_capacity(1024);
        text.extend([DECLARATION, "<", root, attributes, ">"]);
        Self { text, root }
    }

    pub fn element(&mut self, name: &str, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.element_with(name, "", fill)
    }

    /// `attributes` is written as it stands, and starts with a space.
    pub fn element_with(
        &mut self,
        name: &str,
        attributes: &'static str,
        fill: impl FnOnce(&mut Self),
    ) -> &mut Self {
        self.text.extend(["<", name, attributes, ">"]);
        fill(self);
        self.text.extend(["</", name, ">"]);
        self
    }

    /// Text directly inside the element that is open.
    pub fn content(&mut self, value: impl Display) {
        write!(Escaper(&mut self.text), "{value}").expect("a string takes any text");
    }

    /// An element with exactly this text. As on AWS, control characters become references that
    /// only XML 1.1 allows; clients avoid them with `encoding-type=url`.
    pub fn text(&mut self, name: &'static str, value: impl Display) -> &mut Self {
        self.element(name, |document| document.content(value))
    }

    pub fn optional(&mut self, name: &'static str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.text(name, value),
            None => self,
        }
    }

    /// An element for people to read, which every parser must get through.
    pub fn prose(&mut self, name: &'static str, value: &str) -> &mut Self {
        let is_barred = |c: char| c < ' ' && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}');
        self.text(name, value.replace(is_barred, "\u{fffd}"))
    }

    /// The children of an element that was read, but for those whose names are not plain.
    pub fn repeat(&mut self, element: &Element) -> &mut Self {
        let is_plain =
            |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphabetic());
        for child in element.children.iter().filter(|child| is_plain(&child.name)) {
            self.element(&child.name, |it| match child.children[..] {
                [] => it.content(&child.text),
                _ => _ = it.repeat(child),
            });
        }
        self
    }

    pub fn etag(&mut self, bare: &str) -> &mut Self {
        self.text("ETag", format_args!("\"{bare}\""))
    }

    pub fn finish(mut self) -> Bytes {
        self.text.extend(["</", self.root, ">"]);
        self.text.into()
    }
}

struct Escaper<'a>(&'a mut String);

impl Write for Escaper<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        let is_special = |byte| matches!(byte, ..b' ' | b'<' | b'>' | b'&' | b'"');
        while let Some(place) = text.bytes().position(is_special) {
            self.0.push_str(&text[..place]);
            match text.as_bytes()[place] {
                b'<' => self.0.push_str("&lt;"),
                b'>' => self.0.push_str("&gt;"),
                b'&' => self.0.push_str("&amp;"),
                b'"' => self.0.push_str("&quot;"),
                control => write!(self.0, "&#x{control:X};")?,
            }
            text = &text[place + 1..];
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// Text that stays text in XML and in HTML, between tags or in double quotes.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    Escaper(&mut escaped).write_str(text).expect("a string takes any text");
    escaped
}
