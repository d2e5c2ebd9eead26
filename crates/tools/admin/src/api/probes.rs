//! What machines ask without logging in.

use shoal_monitor::Liveness;

use crate::call::{Outcome, response};
use crate::failure::Failure::Unavailable;
use crate::{Admin, metrics};

pub fn live() -> Outcome {
    Ok(response("text/plain", "ok\n"))
}

/// It goes by this node alone, so that one failure does not make every node unready.
pub async fn ready(admin: &Admin) -> Outcome {
    let status = admin.observer.status().await;
    let status = status.map_err(|_| Unavailable("no quorum of monitors answers".into()))?;
    let mut own = status.osds.iter().filter(|osd| osd.node_name == admin.options.node);
    match own.find(|osd| osd.is_in && osd.liveness != Liveness::Up) {
        Some(osd) => Err(Unavailable(format!("osd.{} of this node is not up", osd.id))),
        None => live(),
    }
}

pub async fn metrics(admin: &Admin) -> Outcome {
    let status = admin.observer.status().await.ok();
    Ok(response(metrics::CONTENT_TYPE, metrics::render(status.as_deref())))
}
