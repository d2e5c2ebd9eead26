//! `shoal fs ls`, `status` and `check`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use shoal_admin::forms::{client_data, file_system_data, places};
use shoal_fs::{Fs, ROOT};

use super::{catalog, visit};
use crate::session::Session;
use crate::terminal::{Table, counted, labelled, printable, size};

pub async fn list(session: &Session) -> Result<()> {
    let entries = catalog(session).await?.list().await?;
    let pools = session.monitors()?.status().await?.pools;
    let data = Vec::from_iter(entries.iter().map(|entry| file_system_data(entry, &pools)));
    session.show(&json!({ "file_systems": data }), || {
        let mut table = Table::new(["NAME", "POOL", "SERVER"]);
        for entry in &entries {
            let [pool, server] = places(entry, &pools).map(|it| it.unwrap_or("-".into()));
            let is_going = entry.file_system.is_being_removed;
            table.row([&entry.name, &pool, if is_going { &"(being removed)" } else { &server }]);
        }
        table.to_string()
    })
}

pub async fn status(session: &Session, name: &str) -> Result<()> {
    let ask = async |fs: &Fs| Ok((fs.usage(ROOT).await?, fs.sessions().await?));
    let (usage, clients) = visit(session, name, ask).await?;
    let entry = catalog(session).await?.find(name).await?;
    let status = session.monitors()?.status().await?;
    let [pool, server] = places(&entry, &status.pools).map(Option::unwrap_or_default);
    let mut data = file_system_data(&entry, &status.pools);
    (data["bytes"], data["inodes"]) = (usage.bytes.into(), usage.inodes.into());
    data["clients"] = Value::from_iter(clients.iter().map(client_data));
    session.show(&data, || {
        let mut table = Table::new(["CLIENT", ">LEASES", ">SILENT"]);
        for client in &clients {
            let silence = format!("{} s", client.silent_ms / 1000);
            table.row([&printable(client.name.as_bytes()), &client.leases, &silence]);
        }
        let head = labelled([
            ("name", name.to_owned()),
            ("pool", pool),
            ("server", server),
            ("holds", format!("{} in {}", size(usage.bytes), counted(usage.inodes, "inode"))),
        ]);
        if clients.is_empty() { head } else { format!("{head}\n{table}") }
    })
}

pub async fn check(session: &Session, name: &str) -> Result<()> {
    let findings = catalog(session).await?.check(name).await?;
    let data = json!({
        "inodes": findings.inodes,
        "orphans": findings.orphans,
        "problems": findings.problems,
        "changed_meanwhile": findings.has_changed,
    });
    let count = counted(findings.problems.len(), "problem");
    session.show(&data, || {
        let lines = findings.problems.iter().map(|line| printable(line.as_bytes()) + "\n");
        let inodes = counted(findings.inodes, "inode");
        format!("{}Checked {inodes}, and found {count}.\n", String::from_iter(lines))
    })?;
    let verdict = match findings.has_changed {
        true => "it was written during the check, so these may be none; check it while it is idle",
        false => "the file system is damaged",
    };
    ensure!(findings.problems.is_empty(), "{count}: {verdict}");
    Ok(())
}
