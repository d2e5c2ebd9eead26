//! Reading the committed state of a whole object, while writes to it go on.

use shoal_ops::{Answer, ObjectName, Query, Refusal, Version};
use shoal_pg::State;

use super::Gather;
use crate::recovery::Remote;
use crate::replica::Replica;
use crate::service::PATIENCE;
use crate::tenure::{Setback, Tenure};

/// Answers all the queries from one version.
pub(crate) async fn read(
    tenure: &Tenure,
    object: &ObjectName,
    queries: &[Query],
) -> Result<Vec<Answer>, Setback> {
    // Every member has all but the data.
    let is_data = |query: &&Query| matches!(query, Query::Data { .. });
    let local = queries.iter().map(|query| if is_data(&query) { &Query::Stat } else { query });
    let local: Vec<_> = local.cloned().collect();
    steadily(tenure, object, async || {
        let mut answers = read_metadata(tenure, object, &local).await?;
        for (query, answer) in queries.iter().zip(&mut answers) {
            if let (Query::Data { offset, length }, Answer::Stat(stat)) = (query, &*answer) {
                let gather = Gather::new(tenure, object, *stat)?;
                *answer = Answer::Data(gather.read(*offset, *length).await?);
            }
        }
        Ok(answers)
    })
    .await
}

/// From this member, or from another if it is damaged here.
async fn read_metadata(
    tenure: &Tenure,
    object: &ObjectName,
    queries: &[Query],
) -> Result<Vec<Answer>, Setback> {
    let own = Remote::member(tenure, tenure.seat()).read(object, queries).await;
    let Err(Setback::Refused(Refusal::Damaged(_))) = own else { return own };
    tenure.osd.suspects.add(tenure.shard.pg.pool, object);
    let (sources, committed) =
        tenure.inspect(|replica| (replica.sources(), Version(replica.group.committed().0)))?;
    for seat in sources {
        match Remote::member(tenure, seat).read_through(object, Some(committed), queries).await {
            Err(Setback::Refused(Refusal::Damaged(_))) => {}
            answers => return answers,
        }
    }
    own
}

/// Makes an attempt, and if a write overtakes it, another with writes to the object held off.
pub(crate) async fn steadily<T>(
    tenure: &Tenure,
    object: &ObjectName,
    attempt: impl AsyncFn() -> Result<T, Setback>,
) -> Result<T, Setback> {
    match attempt().await {
        Err(Setback::Overtaken) => tracing::trace!(target: "rare", "a write overtakes a gather"),
        outcome => return outcome,
    }
    let Tenure { service, osd, shard, .. } = tenure;
    let hold = async {
        let turn = osd.admission.turn(object).lock().await;
        let is_still = |replica: &Replica| {
            replica.group.state() == State::Frozen || !osd.store.has_prepared(*shard, object)
        };
        tenure.until(is_still).await.map(|()| turn)
    };
    // Whoever has the turn may be waiting for the caller's own learner.
    let _turn =
        service.host.timeout(3 * PATIENCE, hold).await.map_err(|_| Setback::Overtaken)??;
    attempt().await.map_err(|setback| match setback {
        Setback::Overtaken => Setback::Failed(format!("the members differ on {object}")),
        setback => setback,
    })
}
