//! Any text, read as a table of anything and as a file of known keys.

use serde::Deserialize;
use shoal_fuzz::Inputs;
use toml::{Table, Value};

use crate::parse;

const SAMPLES: [&str; 2] = [
    "\u{feff}monitors = [' 10.0.0.1:1 ']\r\n# disks\r\n[[disk]]\r\npath = '/a '\r\nclass = \"nvme\"\r\n",
    r#"limits.size = 0x10
limits.share = 1.5e3
limits.since = 2020-01-02T03:04:05Z
limits.nested = { a = [[true], [" b\u00e9 "]], "c d" = """
 e """ }
"#,
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "it is only read into")]
struct File {
    monitors: Option<Vec<std::net::SocketAddr>>,
    disk: Option<Vec<Disk>>,
    limits: Option<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "it is only read into")]
struct Disk {
    path: String,
    class: Class,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Class {
    Hdd,
    Nvme,
}

fn is_trimmed(value: &Value) -> bool {
    match value {
        Value::String(text) => text == text.trim(),
        Value::Array(items) => items.iter().all(is_trimmed),
        Value::Table(table) => table.values().all(is_trimmed),
        _ => true,
    }
}

#[test]
fn any_text_is_read_or_refused_with_one_of_its_lines() {
    for input in Inputs::new(SAMPLES, 3000) {
        let text = String::from_utf8_lossy(&input);
        let table = parse::<Table>(&text, &[]);
        assert!(table.iter().flat_map(Table::values).all(is_trimmed));
        for error in table.err().into_iter().chain(parse::<File>(&text, &["path"]).err()) {
            assert!((1..=text.split('\n').count()).contains(&error.line), "{error}");
            assert!(!SAMPLES.contains(&&*text), "{error}");
        }
    }
}
