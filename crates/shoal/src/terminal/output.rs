//! Standard output and error, either of which may close at any time, and users' text on them.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use serde::ser::{Serialize, SerializeMap, Serializer};

/// The reader of standard output has gone.
#[derive(Debug)]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

/// Writes a command's result.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line for a command that must go on whether or not anyone reads it.
pub fn announce(line: impl fmt::Display) {
    let _ = print(format!("{line}\n"));
}

/// Writes a line to standard error.
pub fn remark(line: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Escapes control characters and bytes that are not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Quotes `word` for a POSIX shell, if it needs it.
pub fn shell_word(word: impl fmt::Display) -> String {
    let word = word.to_string();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:,+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A name or value of any bytes. In JSON it is a string, or `{"hex": ...}` if it is not UTF-8.
pub struct Text<'a>(pub &'a [u8]);

impl Text<'_> {
    /// A line for each: exact for a script, and escaped for a terminal.
    pub fn lines(texts: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
        let is_terminal = io::stdout().is_terminal();
        let mut lines = Vec::new();
        for text in texts {
            let text = text.as_ref();
            match is_terminal {
                true => lines.extend(printable(text).bytes()),
                false => lines.extend_from_slice(text),
            }
            lines.push(b'\n');
        }
        lines
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(self.0) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry("hex", &hex::encode(self.0))?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(printable(b"caf\xc3\xa9\x1b[2J\n\xff"), r"café\u{1b}[2J\n\xff");
    }

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        assert_eq!(shell_word("http://127.0.0.1:7480"), "http://127.0.0.1:7480");
        for word in ["", "a b", "it's", "$HOME `id` \\ \"x\"", "~", "*", "a\nb"] {
            let script = format!("printf %s {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, word.as_bytes());
        }
    }

    #[test]
    fn json_loses_no_byte() {
        let json = serde_json::to_string(&[Text(b"a\n"), Text(b"a\xff")]).unwrap();
        assert_eq!(json, r#"["a\n",{"hex":"61ff"}]"#);
    }
}
