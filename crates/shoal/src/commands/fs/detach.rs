//! Running a mount in the background: the command starts itself again, and waits until that has mounted.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

const VARIABLE: &str = "SHOAL_DETACHED";
const SAID_BYTES_MAX: u64 = 1 << 16;
/// The last byte on the standard error of one that has mounted.
const SUCCESS: u8 = 0;

pub fn is_detached() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

pub fn start() -> Result<()> {
    let mut arguments = std::env::args_os();
    let mut command = Command::new(std::env::current_exe().context("cannot find this program")?);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(VARIABLE, "1");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot start the mount's process")?;
    let mut said = Vec::new();
    child.stderr.take().expect("it is piped").take(SAID_BYTES_MAX).read_to_end(&mut said)?;
    if said.last() != Some(&SUCCESS) {
        let said = String::from_utf8_lossy(&said);
        bail!("{}", said.trim().trim_start_matches("error: "));
    }
    Ok(())
}

/// Lets go of the terminal, and of the process that waits.
pub fn report_success() {
    if !is_detached() {
        return;
    }
    let _ = rustix::process::setsid();
    let _ = std::io::stderr().write_all(&[SUCCESS]);
    if let Ok(nowhere) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stderr(nowhere);
    }
}
