//! Makes each member's share of a write, and each heir's, from the newest prepared contents.

use bytes::Bytes;
use futures_util::future::try_join_all;
use shoal_erasure::{Extent, Rewrite};
use shoal_ops::{Edit, ObjectName, Stat};

use super::Gather;
use crate::tenure::{Setback, Tenure};

/// The edits of one write, by position.
#[derive(Default)]
pub(crate) struct Shares {
    /// Empty if the members are copies, which all take the edits as they are.
    pub members: Vec<Vec<Edit>>,
    /// Empty unless the group is being converted.
    pub heirs: Vec<Vec<Edit>>,
}

/// The caller keeps other writes off the object, which is `old` so far, until this one is prepared.
pub(crate) async fn spread(
    tenure: &Tenure,
    object: &ObjectName,
    old: Stat,
    edits: &[Edit],
) -> Result<Shares, Setback> {
    let (gather, mut shares) = (Gather::new(tenure, object, old)?, Shares::default());
    if gather.striping.is_coded() {
        let rewrite = Rewrite::new(gather.striping, old.size, edits, |at| gather.has(at))?;
        let fetches = rewrite.wants().map(async |(rows, from)| gather.bytes(rows, &from).await);
        let fetched = try_join_all(fetches).await?;
        shares.members = rewrite.finish(fetched.into_iter().flatten());
    }
    if tenure.inspect(|replica| !replica.heirs.is_empty())? {
        // The heirs may not have the object yet, so their parity is made from its data alone.
        let striping = tenure.heirs_striping(object)?;
        let rewrite = Rewrite::new(striping, old.size, edits, |_| false)?;
        let fetch = async |extent: Extent| {
            let runs = striping.origins(&extent).map(|it| gather.read(it.start, it.end - it.start));
            Ok::<_, Setback>(Bytes::from(try_join_all(runs).await?.concat()))
        };
        let fetched = try_join_all(rewrite.wanted_extents().map(fetch)).await?;
        shares.heirs = rewrite.finish(fetched);
    }
    Ok(shares)
}
