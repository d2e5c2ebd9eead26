//! Asking before data is destroyed.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use clap::Args;

#[derive(Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long, aliases = ["yes-i-really-mean-it", "yes-i-really-really-mean-it"])]
    yes: bool,
}

impl Consent {
    /// Asks a person; a script must give `--yes`. `deed` follows "This will".
    pub fn require(&self, deed: &str) -> Result<()> {
        ensure!(self.yes || io::stdin().is_terminal(), "this would {deed}; add --yes to go ahead");
        self.ask_a_person(deed)
    }

    /// Asks a person, and lets a script go ahead, as those written for `rados` expect.
    pub fn ask_a_person(&self, deed: &str) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        let mut answer = String::new();
        write!(io::stderr(), "This will {deed}. Go ahead? [y/N] ")
            .and_then(|()| io::stdin().read_line(&mut answer))
            .context("cannot ask at the terminal")?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was done");
        Ok(())
    }
}
