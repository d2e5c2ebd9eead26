//! Finds the rare paths in the sources, so that one that no seed reaches can be named.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

const MARK: &str = "target: \"rare\",";

/// The names of all rare paths in the `src` directories under `crates`.
pub fn paths_under(crates: &Path) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in std::fs::read_dir(crates)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("tests") {
            names.extend(paths_under(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            names.extend(paths_in(&std::fs::read_to_string(&path)?));
        }
    }
    Ok(names)
}

/// The name is the string that ends the macro's arguments, after any fields.
pub fn paths_in(source: &str) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let name = |rest: &str| {
        let mut pieces = rest.split('"').skip(1);
        loop {
            let (text, after) = (pieces.next()?, pieces.next()?);
            if after.trim_start_matches([',', ' ', '\n']).starts_with(')') {
                return Some(text.to_owned());
            }
        }
    };
    code.join("\n").split(MARK).skip(1).filter_map(name).collect()
}
