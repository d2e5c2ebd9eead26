//! Going through a bucket, and doing what is due. Each action holds only if its grounds still do.

use std::cell::RefCell;
use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shoal_table::Table;

use super::grounds::{Grounds, Standing};
use super::{Deadline, Rule, Step};
use crate::collector::report;
use crate::format::{Id, milliseconds};
use crate::view::{Found, View};
use crate::{Bucket, Condition, Configuration, Error, Governance, ListQuery, ObjectInfo};

const PAGE_ITEMS: usize = 1000;
const KEYS_IN_FLIGHT: usize = 8;
/// What a rule that drops lone delete markers does to one.
static DROP_MARKER: Step = Step { deadline: Some(Deadline::Date(0)), class: None, spared: 0 };

pub(super) struct Pass {
    bucket: Bucket,
    query: ListQuery,
    /// The last version of the page before. Its key may go on in the next.
    last: Option<Candidate>,
    /// The last key that has been seen whole.
    finished: Bytes,
    /// Classes to which a move has failed. They wait for the next pass, and hold up nothing else.
    shunned: RefCell<BTreeSet<String>>,
}

#[derive(Clone)]
struct Candidate {
    key: Bytes,
    place: Option<Id>,
    info: ObjectInfo,
    /// If it is noncurrent.
    superseded: Option<Standing>,
    is_oldest: bool,
}

impl Pass {
    pub fn new(bucket: Bucket, after: Bytes) -> Self {
        let query = ListQuery { after: after.clone(), limit: PAGE_ITEMS, ..ListQuery::default() };
        Self { bucket, query, last: None, finished: after, shunned: RefCell::default() }
    }

    /// Returns the key after which another pass could go on, unless this was the last page.
    pub async fn page(&mut self, now_ms: u64) -> Result<Option<Bytes>, Error> {
        let profile = self.bucket.profile();
        let Configuration { lifecycle, has_expiries, .. } = profile.configuration();
        let has_steps =
            |it: &Rule| it.drops_lone_markers || it.current.len() + it.noncurrent.len() > 0;
        if !has_expiries && !lifecycle.iter().any(has_steps) {
            return Ok(None);
        }
        let after_place = self.last.as_ref().and_then(|last| last.place);
        let listing = self.bucket.list_places(&self.query, after_place).await?;
        let mut candidates = Vec::new();
        for (key, (place, info)) in listing.items {
            let newer = self.last.as_ref().filter(|last| last.key == key);
            let superseded = newer.map(|it| Standing::behind(&it.info, it.superseded, &info));
            let is_oldest = newer.is_none();
            if let Some(last) =
                self.last.replace(Candidate { key, place, info, superseded, is_oldest: true })
            {
                self.finished = if is_oldest { last.key.clone() } else { self.finished.clone() };
                candidates.push(Candidate { is_oldest, ..last });
            }
        }
        match &listing.next {
            Some(key) => self.query.after = key.clone(),
            None => candidates.extend(self.last.take()),
        }
        // The versions of one key go in turn, since they would only undo each other's attempts.
        let keys = candidates.chunk_by(|a, b| a.key == b.key).map(async |versions| {
            for candidate in versions {
                tolerate(self.treat(candidate, now_ms).await)?;
            }
            Ok::<_, Error>(())
        });
        let mut keys = stream::iter(keys).buffer_unordered(KEYS_IN_FLIGHT);
        while let Some(outcome) = keys.next().await {
            outcome?;
        }
        Ok(listing.next.map(|_| self.finished.clone()))
    }

    async fn treat(&self, candidate: &Candidate, now_ms: u64) -> Result<(), Error> {
        let (Candidate { key, info, superseded, is_oldest, .. }, bucket) =
            (candidate, &self.bucket);
        let (profile, day) = (bucket.profile(), bucket.gateway().settings.day);
        let unchanged = Condition::Unchanged(info.stamp);
        if superseded.is_none() && info.expires.is_some_and(|at| milliseconds(at) <= now_ms) {
            return bucket.delete(key, &unchanged).await.map(drop);
        }
        let is_lone_marker = info.is_marker && superseded.is_none() && *is_oldest;
        let standing = superseded.unwrap_or(Standing::of_latest(info));
        let (mut due, mut tags) = (Vec::new(), None);
        for rule in
            profile.configuration().lifecycle.iter().filter(|it| it.filter.may_take(key, info.size))
        {
            let steps = if superseded.is_some() { &rule.noncurrent } else { &rule.current };
            let drop = (is_lone_marker && rule.drops_lone_markers).then_some(&DROP_MARKER);
            let when = |step| Some((standing.due_ms(step, day, now_ms)?, step));
            let steps = Vec::from_iter(steps.iter().chain(drop).filter_map(when));
            if !steps.is_empty()
                && !rule.filter.tags.is_empty()
                && tags.is_none()
                && !info.is_marker
            {
                tags = Some(bucket.version(key, Some(info.version)).await?.metadata.tags);
            }
            if rule.filter.takes_tags(tags.as_deref().unwrap_or_default()) {
                due.extend(steps);
            }
        }
        let grounds = |class: Option<&String>| {
            let steps = due.iter().map(|(_, step)| *step).filter(|it| it.class.as_ref() == class);
            let noncurrent = superseded.map(|_| steps.collect());
            Grounds { stamp: info.stamp, noncurrent, day, now_ms }
        };
        let is_deleted = due.iter().any(|(_, step)| step.class.is_none());
        let outcome = match superseded {
            _ if !is_deleted => Err(Error::Locked("no deletion is due")),
            None if !info.is_marker => bucket.delete(key, &unchanged).await.map(drop),
            None if !is_lone_marker => Ok(()),
            _ => self.remove(candidate, &grounds(None)).await,
        };
        // Of several moves the last counts. A version that is locked still moves.
        let moves = due.iter().filter_map(|(ms, step)| Some((ms, step.class.as_ref()?)));
        match (outcome, moves.max()) {
            (Err(Error::Locked(_)), Some((_, class)))
                if !info.is_marker && *class != info.class =>
            {
                self.move_to(class, candidate, &grounds(Some(class))).await
            }
            (outcome, _) => outcome,
        }
    }

    async fn move_to(
        &self,
        class: &str,
        Candidate { key, info, .. }: &Candidate,
        grounds: &Grounds<'_>,
    ) -> Result<(), Error> {
        if self.shunned.borrow().contains(class) {
            return Ok(());
        }
        match self.bucket.transition(key, info.version, class, grounds).await {
            outcome @ Err(Error::Unavailable(_) | Error::Full(_) | Error::NoSuchClass) => {
                self.shunned.borrow_mut().insert(class.into());
                report("move objects to another storage class", outcome);
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn remove(&self, candidate: &Candidate, grounds: &Grounds<'_>) -> Result<(), Error> {
        let Candidate { key, info, .. } = candidate;
        let check = async |table: &Table, view: &View, found: &Found| {
            grounds.check(table, view, found).await
        };
        self.bucket.remove_version(key, info.version, Governance::Heeded, check).await.map(drop)
    }

    pub async fn abort_uploads(&self, now_ms: u64) -> Result<(), Error> {
        let (profile, day) = (self.bucket.profile(), self.bucket.gateway().settings.day);
        for Rule { filter, abort_uploads_after_days, .. } in &profile.configuration().lifecycle {
            let Some(days) = abort_uploads_after_days else { continue };
            let prefix = filter.prefix.clone().into();
            let mut query = ListQuery { prefix, limit: PAGE_ITEMS, ..ListQuery::default() };
            let mut after_upload = None;
            loop {
                let mut listing = self.bucket.list_uploads(&query, after_upload.as_deref()).await?;
                for (key, upload) in &listing.items {
                    if Deadline::Days(*days).due_ms(upload.created, day) <= now_ms {
                        tolerate(self.bucket.abort_upload(key, &upload.id).await)?;
                    }
                }
                let Some(next) = listing.next else { break };
                (query.after, after_upload) =
                    (next, listing.items.pop().map(|(_, upload)| upload.id));
            }
        }
        Ok(())
    }
}

/// One object's trouble does not hold up the rest. The next pass meets it again.
fn tolerate(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Err(Error::Unavailable(_) | Error::NoSuchBucket) => return outcome,
        Ok(())
        | Err(Error::PreconditionFailed | Error::Locked(_) | Error::DeleteMarker(..))
        | Err(Error::NoSuchKey | Error::NoSuchVersion | Error::NoSuchUpload) => {}
        Err(error) => tracing::warn!(%error, "a lifecycle rule cannot be applied to an object"),
    }
    Ok(())
}
