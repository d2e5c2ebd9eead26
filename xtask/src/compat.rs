//! `cargo xtask compat-libs`: the drop-in libraries and their headers, in `target/compat`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::shell::{self, cargo};

const RADOS: &str = "librados.so.2";
const RBD: &str = "librbd.so.1";
const HEADERS: [&str; 2] = ["rados/librados.h", "rbd/librbd.h"];

#[derive(Clone, Copy)]
pub enum Profile {
    /// Like `release`, but a panic unwinds, so that the library can outlive it.
    Library,
    Debug,
}

pub fn run(profile: Profile) -> Result<ExitCode> {
    let (name, folder) = match profile {
        Profile::Library => ("library", "library"),
        Profile::Debug => ("dev", "debug"),
    };
    shell::run(&mut cargo(&["build", "--package", "shoal-compat", "--profile", name]))?;
    install(&shell::target().join(folder), &shell::target().join("compat"))?;
    Ok(ExitCode::SUCCESS)
}

/// Makes `into` anew, so a program that has the old files loaded keeps them whole.
pub fn install(built: &Path, into: &Path) -> Result<()> {
    let fill = || {
        if into.exists() {
            fs::remove_dir_all(into)?;
        }
        for header in HEADERS {
            let copy = into.join("include").join(header);
            fs::create_dir_all(copy.parent().expect("it is in a folder"))?;
            fs::copy(shell::root().join("crates/block/compat/include").join(header), copy)?;
        }
        fs::copy(built.join("libshoal_compat.so"), into.join(RADOS))?;
        std::os::unix::fs::symlink(RADOS, into.join("librados.so"))?;
        std::os::unix::fs::symlink(RBD, into.join("librbd.so"))
    };
    fill().with_context(|| format!("cannot fill {}", into.display()))?;

    // All the code is in librados, so that handles pass between the two. librbd only loads it.
    let mut link = shell::command(std::env::var_os("CC").unwrap_or_else(|| "cc".into()));
    link.current_dir(into).args(["-shared", "-nostdlib", "-o", RBD]);
    link.arg(format!("-Wl,-soname,{RBD},-rpath,$ORIGIN,-z,noexecstack,--no-as-needed")).arg(RADOS);
    shell::run(&mut link)?;
    println!("{RADOS} and {RBD} are in {}", into.display());
    Ok(())
}
