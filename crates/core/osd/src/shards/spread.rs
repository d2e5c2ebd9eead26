//! Makes each member's share of a write, and each heir's, from the newest prepared contents.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use shoal_erasure::{Extent, Rewrite};
use shoal_ops::{Edit, ObjectName, Stat};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Gather;
use crate::tenure::{Setback, Tenure};

/// For each OSD. One write may need more, and then has it all.
const WORKSPACE_BYTES: u32 = 16 << 20;

/// The memory for old blocks and their parity, which can be far more than a client sent.
pub(crate) struct Workspace(Arc<Semaphore>);

impl Default for Workspace {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WORKSPACE_BYTES as usize)))
    }
}

/// The edits of one write, by position.
#[derive(Default)]
pub(crate) struct Shares {
    /// Empty if the members are copies, which all take the edits as they are.
    pub members: Vec<Vec<Edit>>,
    /// Empty unless the group is being converted.
    pub heirs: Vec<Vec<Edit>>,
    /// To be held until the write is decided.
    pub memory: Option<OwnedSemaphorePermit>,
}

/// The caller keeps other writes off the object, which is `old` so far, until this one is prepared.
pub(crate) async fn spread(
    tenure: &Tenure,
    object: &ObjectName,
    old: Stat,
    edits: &[Edit],
) -> Result<Shares, Setback> {
    let (gather, mut shares) = (Gather::new(tenure, object, old)?, Shares::default());
    let plan = |striping| Rewrite::new(striping, old.size, edits, |at| gather.has(at));
    let for_members = gather.striping.is_coded().then(|| plan(gather.striping)).transpose()?;
    let mut for_heirs = None;
    if tenure.inspect(|replica| !replica.heirs.is_empty())? {
        // The heirs may not have the object yet, so their parity is made from its data alone.
        let striping = tenure.heirs_striping(object)?;
        for_heirs = Some((striping, Rewrite::new(striping, old.size, edits, |_| false)?));
    }
    let rewrites = for_members.iter().chain(for_heirs.iter().map(|(_, rewrite)| rewrite));
    let bytes = rewrites.map(Rewrite::overhead_bytes).sum::<u64>().min(WORKSPACE_BYTES.into());
    shares.memory = tenure.osd.workspace.0.clone().acquire_many_owned(bytes as u32).await.ok();

    if let Some(rewrite) = for_members {
        let fetches = rewrite.wants().map(async |(rows, from)| gather.bytes(rows, &from).await);
        let fetched = try_join_all(fetches).await?;
        shares.members = rewrite.finish(fetched.into_iter().flatten());
    }
    if let Some((striping, rewrite)) = for_heirs {
        let fetch = async |extent: Extent| {
            let runs = striping.origins(&extent).map(|it| gather.read(it.start, it.end - it.start));
            Ok::<_, Setback>(Bytes::from(try_join_all(runs).await?.concat()))
        };
        let fetched = try_join_all(rewrite.wanted_extents().map(fetch)).await?;
        shares.heirs = rewrite.finish(fetched);
    }
    Ok(shares)
}
