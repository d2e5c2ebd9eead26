//! File systems.

use serde::Deserialize;
use serde_json::json;
use shoal_fs::{Fault, Fs, Options, ROOT};
use shoal_mds::Catalog;

use crate::call::{Call, Outcome, data, done};
use crate::failure::Failure::{self, Unavailable};
use crate::service::PATIENCE;
use crate::{Admin, forms};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewFileSystem {
    name: String,
    pool: String,
}

async fn catalog(admin: &Admin) -> Result<Catalog, Failure> {
    Ok(Catalog::open(admin.host.clone(), admin.client.clone()).await?)
}

pub async fn list(admin: &Admin) -> Outcome {
    let (entries, status) = (catalog(admin).await?.list().await?, admin.observer.status().await?);
    let entries = entries.iter().map(|entry| forms::file_system_data(entry, &status.pools));
    data(json!({ "file_systems": Vec::from_iter(entries) }))
}

pub async fn create(admin: &Admin, call: &Call) -> Outcome {
    let NewFileSystem { name, pool } = call.body()?;
    catalog(admin).await?.create(&name, &pool).await?;
    done()
}

/// Only its server knows this, so it takes a short session.
pub async fn status(admin: &Admin, call: &Call) -> Outcome {
    let options =
        Options { name: format!("{}:dashboard", admin.options.node), ..Options::default() };
    let client = admin.client.another();
    let fs = Fs::mount(admin.endpoint.clone(), client, &call.names[0], options).await?;
    let ask = async {
        Ok::<_, Fault>((fs.usage(ROOT).await?, fs.sessions().await?, fs.snapshots().await?))
    };
    let answer = admin.host.timeout(PATIENCE, ask).await;
    let answer = answer.map_err(|_| Unavailable("no metadata server answers".into()))?;
    // It has written nothing, so a failed goodbye loses nothing.
    let _ = admin.host.timeout(PATIENCE, fs.unmount()).await;
    let (usage, clients, snapshots) = answer.map_err(|fault| Unavailable(fault.to_string()))?;
    data(json!({
        "bytes": usage.bytes,
        "inodes": usage.inodes,
        "snapshots": snapshots.len(),
        "clients": Vec::from_iter(clients.iter().map(forms::client_data)),
    }))
}
