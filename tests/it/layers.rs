//! Crates depend only downward, and the pure ones on nothing that does I/O.

use std::process::Command;

use serde_json::Value;

/// From the top. A crate may depend only on those after it. `tools` is all of crates/tools.
const ORDER: &[&str] = &[
    "tests",
    "xtask",
    "shoal",
    "tools",
    "s3",
    "swift",
    "http",
    "buckets",
    "access",
    "compat",
    "nbd",
    "iscsi",
    "image",
    "nfs",
    "fuse",
    "fs",
    "mds",
    "table",
    "client",
    "osd",
    "monitor",
    "store",
    "wire",
    "erasure",
    "io",
    "pg",
    "ops",
    "placement",
    "toml",
    "fuzz",
];
const PURE: &[&str] = &["access", "erasure", "pg", "ops", "placement"];

struct Crate {
    name: String,
    layer: String,
    /// Of every kind: a test's or a build script's dependency counts too.
    dependencies: Vec<String>,
}

fn workspace() -> Vec<Crate> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let tools = format!("{}/crates/tools/", text(&metadata["workspace_root"]));
    let describe = |package: &Value| {
        let name = text(&package["name"]);
        let is_tool = text(&package["manifest_path"]).starts_with(&tools);
        let layer = if is_tool { "tools" } else { name.trim_start_matches("shoal-") }.to_owned();
        let dependencies = package["dependencies"].as_array().unwrap();
        let dependencies = dependencies.iter().map(|on| text(&on["name"])).collect();
        Crate { name, layer, dependencies }
    };
    metadata["packages"].as_array().unwrap().iter().map(describe).collect()
}

fn violations(crates: &[Crate]) -> Vec<String> {
    let depth = |of: &Crate| ORDER.iter().position(|layer| *layer == of.layer);
    let mut found = Vec::new();
    for from in crates {
        if depth(from).is_none() {
            found.push(format!("{} has no place in ORDER", from.name));
        }
        for name in &from.dependencies {
            let to = crates.iter().find(|to| to.name == *name);
            if to.is_some_and(|to| depth(to) < depth(from)) {
                found.push(format!("{} depends upward on {name}", from.name));
            } else if PURE.contains(&from.layer.as_str()) && name.starts_with("tokio") {
                found.push(format!("{} is pure, but depends on {name}", from.name));
            }
        }
    }
    found
}

#[test]
fn crates_depend_only_downward() {
    assert_eq!(violations(&workspace()), [""; 0]);
}

#[test]
fn a_forbidden_dependency_is_found() {
    for (from, to, complaint) in [
        ("shoal-store", "shoal-osd", "shoal-store depends upward on shoal-osd"),
        ("shoal-s3", "shoal", "shoal-s3 depends upward on shoal"),
        ("shoal-pg", "shoal-io", "shoal-pg depends upward on shoal-io"),
        ("shoal-ops", "tokio", "shoal-ops is pure, but depends on tokio"),
    ] {
        let mut crates = workspace();
        crates.iter_mut().find(|one| one.name == from).unwrap().dependencies.push(to.into());
        assert_eq!(violations(&crates), [complaint]);
    }
}

#[test]
fn a_new_crate_must_be_given_a_place() {
    let stray = Crate { name: "shoal-new".into(), layer: "new".into(), dependencies: Vec::new() };
    assert_eq!(violations(&[stray]), ["shoal-new has no place in ORDER"]);
}
