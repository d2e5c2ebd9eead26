//! Notes how far the compiler optimises, which a packager's flags can override.

fn main() {
    let flags = std::env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let forced = flags.rsplit('\x1f').find_map(|flag| Some(flag.split_once("opt-level=")?.1));
    let level = forced.map_or_else(|| std::env::var("OPT_LEVEL").unwrap_or_default(), Into::into);
    println!("cargo::rustc-env=SHOAL_OPT_LEVEL={level}");
    println!("cargo::rerun-if-changed=build.rs");
}
