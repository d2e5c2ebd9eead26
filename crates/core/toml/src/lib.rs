//! TOML as people save it, with errors that name the line and the nearest known key.

#[cfg(test)]
mod fuzz;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, Deserializer};

/// Below this, a suggestion would mislead, and all that is known is listed instead.
const LIKENESS_MIN: f64 = 0.7;
/// No key is longer, so the rest of a word is neither compared nor quoted.
const WORD_CHARS_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    line: usize,
    message: String,
}

/// Takes a byte order mark and CRLF, and drops the spaces around each string, but for the values
/// of `exact_keys`.
pub fn parse<T: DeserializeOwned>(text: &str, exact_keys: &[&str]) -> Result<T, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let parsed = DeTable::parse(text).and_then(|mut table| {
        trim_table(table.get_mut(), exact_keys);
        T::deserialize(Deserializer::from(table))
    });
    parsed.map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let message = error.message().trim_end();
        Error {
            line: before.filter(|byte| *byte == b'\n').count() + 1,
            message: suggestion(message).unwrap_or_else(|| message.replace('\n', "; ")),
        }
    })
}

fn trim_table(table: &mut DeTable, exact_keys: &[&str]) {
    for (key, value) in table.iter_mut() {
        if !exact_keys.contains(&key.get_ref().as_ref()) {
            trim(value.get_mut(), exact_keys);
        }
    }
}

/// The parser bounds the depth.
fn trim(value: &mut DeValue, exact_keys: &[&str]) {
    match value {
        DeValue::String(text) => *text = text.trim().to_owned().into(),
        DeValue::Array(items) => items.iter_mut().for_each(|it| trim(it.get_mut(), exact_keys)),
        DeValue::Table(table) => trim_table(table, exact_keys),
        _ => {}
    }
}

/// Serde tells what it knows only in its message: "unknown field `a`, expected one of `b`, `c`".
fn suggestion(message: &str) -> Option<String> {
    let (kind, rest) = match message.strip_prefix("unknown field `") {
        Some(rest) => ("key", rest),
        None => ("value", message.strip_prefix("unknown variant `")?),
    };
    let (word, expected) = rest.rsplit_once("`, expected ")?;
    let word: String = word.chars().take(WORD_CHARS_MAX).collect();
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let plain = word.trim().to_lowercase();
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&plain, known), known));
    let (likeness, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(match likeness >= LIKENESS_MIN {
        true => format!("unknown {kind} `{word}`; did you mean `{nearest}`?"),
        false => format!("unknown {kind} `{word}`; the {kind}s here are {}", known.join(", ")),
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        monitors: Vec<std::net::SocketAddr>,
        disk: Vec<Disk>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Disk {
        path: String,
        class: Class,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Class {
        Hdd,
        Nvme,
    }

    const CLEAN: &str = "monitors = ['10.0.0.1:1']\n[[disk]]\npath = '/a '\nclass = 'nvme'\n";

    fn read(text: &str) -> Result<File, String> {
        parse(text, &["path"]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_the_clean_one() {
        let saved = "\u{feff} monitors=[ ' 10.0.0.1:1\t' ] \r\n\r\n[[ disk ]]\r\n\tpath = '/a '\r\n\
                     class = 'nvme\u{a0}'";
        assert_eq!(read(saved).unwrap(), read(CLEAN).unwrap());
        assert_eq!(read(saved).unwrap().disk[0].path, "/a ");
    }

    #[test]
    fn an_unknown_word_is_named_with_its_line_and_the_nearest_match() {
        for (from, to, error) in [
            ("monitors", "monitor", "line 1: unknown key `monitor`; did you mean `monitors`?"),
            ("[disk]", "[disks]", "line 2: unknown key `disks`; did you mean `disk`?"),
            ("path", "PATH", "line 3: unknown key `PATH`; did you mean `path`?"),
            ("class", "zone", "line 4: unknown key `zone`; the keys here are path, class"),
            ("nvme", "nmve", "line 4: unknown value `nmve`; did you mean `nvme`?"),
        ] {
            let text = CLEAN.replace(from, to);
            assert_eq!(read(&text).unwrap_err(), error);
            assert_eq!(
                read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap_err(),
                error
            );
        }
    }

    #[test]
    fn endless_nesting_is_an_error() {
        let text = format!("monitors = {}", "[".repeat(100_000));
        assert!(read(&text).unwrap_err().starts_with("line 1: "));
    }
}
