//! `shoal audit`, and the entries for commands that go straight to the OSDs.

use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, Args, Command};
use serde_json::json;
use shoal_monitor::{Deed, Error};

use crate::failure::Usage;
use crate::session::Session;
use crate::terminal::{Table, remark};

/// Every verb of these is recorded, unless it is one of [`LOOKS`].
const NOUNS: [&str; 6] = ["apply", "bucket", "fs", "iscsi", "nfs", "user"];
const LOOKS: [&str; 5] = ["check", "info", "ls", "mount", "status"];
const IMAGE_VERBS: [&str; 10] = [
    "clone",
    "cp",
    "create",
    "import",
    "import-diff",
    "purge",
    "rename",
    "resize",
    "rm",
    "rollback",
];
/// After a failure, whose cause may be that no monitor answers.
const BRIEFLY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Audit {
    /// Only the last so many entries
    #[arg(short = 'n', long, value_name = "COUNT")]
    last: Option<usize>,
}

impl Audit {
    pub async fn run(self, session: &Session) -> Result<()> {
        let all = session.monitors()?.audit_log().await?;
        let entries = &all[self.last.map_or(0, |count| all.len().saturating_sub(count))..];
        session.show(&json!({ "entries": entries }), || {
            let mut table = Table::new(["TIME", "WHO", "LOGIN", "ACTION", "OUTCOME"]);
            for it in entries {
                let time = jiff::Timestamp::from_second((it.unix_ms / 1000) as i64);
                table.row([&time.unwrap_or_default(), &it.who, &it.login, &it.action, &it.outcome]);
            }
            table.to_string()
        })
    }
}

/// The words of a command that is to be recorded, and its first operand. The values of flags and
/// further operands may be secret, but for those of an image, of which the second is often the target.
pub fn action(mut command: &Command, mut matches: &ArgMatches) -> Option<String> {
    let mut words = Vec::new();
    while let Some((word, rest)) = matches.subcommand() {
        (command, matches) = (command.find_subcommand(word)?, rest);
        words.push(word.to_owned());
    }
    let is_recorded = match (words.first()?.as_str(), words.last()?.as_str()) {
        ("image", verb) => IMAGE_VERBS.contains(&verb),
        (noun, verb) => NOUNS.contains(&noun) && !LOOKS.contains(&verb),
    };
    let operands = command.get_positionals().take(if words[0] == "image" { 2 } else { 1 });
    let operands = operands.filter_map(|it| matches.get_raw(it.get_id().as_str())?.next());
    words.extend(operands.map(|it| it.to_string_lossy().into()));
    let is_rehearsal = matches!(matches.try_get_one("dry_run"), Ok(Some(true)));
    (is_recorded && !is_rehearsal).then(|| words.join(" "))
}

/// The command's outcome stands, whatever comes of this.
pub async fn record(session: &Session, action: String, outcome: &Result<()>) {
    let Ok(monitors) = session.monitors() else { return };
    let deed = Deed { action, has_failed: outcome.is_err(), ..Deed::default() };
    match outcome {
        Err(error) if error.is::<Usage>() => {}
        Err(_) => drop(monitors.with_patience(BRIEFLY).record(deed).await),
        Ok(()) => match monitors.record(deed).await {
            // It was no admin's action.
            Ok(()) | Err(Error::Denied(_)) => {}
            Err(error) => remark(format_args!("This is done, but not in the audit log: {error}")),
        },
    }
}

#[cfg(test)]
mod tests {
    use crate::commands::Cli;

    #[test]
    fn changes_are_recorded_without_their_flags_and_looks_are_not() {
        for (line, expected) in [
            ("user create ann --access-key A --secret-key S", Some("user create ann")),
            ("user key rm ann KEY", Some("user key rm ann")),
            ("image remove data/disk", Some("image rm data/disk")),
            ("image import disk.raw data/disk", Some("image import disk.raw data/disk")),
            ("image copy data/disk data/twin", Some("image cp data/disk data/twin")),
            ("image import-diff - data/disk", Some("image import-diff - data/disk")),
            ("apply site.toml", Some("apply site.toml")),
            ("apply site.toml --dry-run", None),
            ("user list", None),
            ("image export data/disk -", None),
            ("node join SECRET", None),
        ] {
            let cli =
                Cli::read(["shoal"].into_iter().chain(line.split(' ')).map(Into::into).collect());
            assert_eq!(cli.action.as_deref(), expected, "{line}");
        }
    }
}
