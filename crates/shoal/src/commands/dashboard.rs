//! `shoal dashboard`: who may log in to the dashboard of this host's node.

use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use shoal_admin::{Account, Password};

use super::node::DEFAULT_DIRECTORY;
use crate::node::NodeDirectory;
use crate::node::dashboard::{accounts, change_accounts, set_account};
use crate::session::Session;
use crate::terminal::{labelled, printable};

const LINE_BYTES_MAX: u64 = 4096;

#[derive(Args)]
pub struct Dashboard {
    #[command(subcommand)]
    verb: Verb,
    /// The node's directory
    #[arg(long, global = true, default_value = DEFAULT_DIRECTORY)]
    dir: PathBuf,
}

#[derive(Subcommand)]
enum Verb {
    /// Make an account, or give one a new password, and print the password
    Passwd {
        name: String,
        /// Take the password from the first line of standard input [default: a random one]
        #[arg(long)]
        stdin: bool,
    },
    /// List the accounts
    #[command(alias = "list")]
    Ls,
    /// Remove an account, which ends its sessions
    #[command(alias = "remove")]
    Rm { name: String },
}

impl Dashboard {
    pub fn run(self, session: &Session) -> Result<()> {
        let (host, dir) = (&session.host, &self.dir);
        ensure!(
            NodeDirectory::exists(dir),
            "there is no node in {}: name its --dir",
            dir.display()
        );
        match self.verb {
            Verb::Passwd { name, stdin: true } => {
                let mut line = String::new();
                let read = io::stdin().lock().take(LINE_BYTES_MAX).read_line(&mut line);
                read.context("cannot read the password")?;
                let password = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
                set_account(dir, Account::new(host, &name, Password::Chosen(password))?)?;
                session.show(&json!({ "name": name }), || format!("Set the password of {name}.\n"))
            }
            Verb::Passwd { name, stdin: false } => {
                let mut random = [0; 16];
                host.fill_random(&mut random);
                let password = hex::encode(random);
                set_account(dir, Account::new(host, &name, Password::Random(&password))?)?;
                let data = json!({ "name": name, "password": password });
                session.show(&data, || labelled([("name", name), ("password", password)]))
            }
            Verb::Ls => {
                let names: Vec<_> = accounts(dir)?.into_iter().map(|it| it.name).collect();
                let line = |name: &String| printable(name.as_bytes()) + "\n";
                session.show(&json!({ "names": names }), || names.iter().map(line).collect())
            }
            Verb::Rm { name } => {
                change_accounts(dir, |accounts| {
                    let place = accounts.iter().position(|account| account.name == name);
                    let absent =
                        || format!("there is no account {name:?}; `shoal dashboard ls` lists them");
                    accounts.remove(place.with_context(absent)?);
                    Ok(())
                })?;
                let data = json!({ "removed": name });
                session.show(&data, || format!("Removed the account {name}.\n"))
            }
        }
    }
}
