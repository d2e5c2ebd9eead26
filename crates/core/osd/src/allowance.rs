//! The memory that a reactor gives to its clients: for requests in progress, and for their answers
//! until those have left. Whoever finds none waits, first come first served, and is not read meanwhile.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For each OSD of the reactor.
const CLIENT_BYTES_MAX: usize = 48 << 20;
/// What a request is taken to cost beyond its own bytes and its answer's data.
const OVERHEAD_BYTES: usize = 4096;
const BULK_BYTES_MIN: usize = 128 << 10;

/// One connection's way to the memory.
pub(crate) struct Allowance {
    all: Arc<Semaphore>,
    /// Half of it, for the large requests of all connections. A deeper queue would make no disk
    /// faster, and every other member must hold these writes too.
    bulk: Arc<Semaphore>,
    /// Half of it, for this connection's other requests, so that a client that stops reading its
    /// answers leaves room for the rest.
    own: Arc<Semaphore>,
    half_bytes: usize,
}

/// The memory of one request.
pub(crate) struct Grant([OwnedSemaphorePermit; 2]);

impl Allowance {
    pub fn new(osds: usize) -> Self {
        let half_bytes = osds.max(1) * CLIENT_BYTES_MAX / 2;
        let [all, bulk, own] = [2, 1, 1].map(|halves| Semaphore::new(halves * half_bytes).into());
        Self { all, bulk, own, half_bytes }
    }

    pub fn for_another_connection(&self) -> Self {
        let own = Arc::new(Semaphore::new(self.half_bytes));
        Self { all: self.all.clone(), bulk: self.bulk.clone(), own, half_bytes: self.half_bytes }
    }

    pub async fn reserve(&self, request_bytes: usize, answer_bytes: usize) -> Grant {
        let bytes = request_bytes.saturating_add(answer_bytes).saturating_add(OVERHEAD_BYTES);
        let cost = bytes.min(CLIENT_BYTES_MAX / 2) as u32;
        let is_bulk = request_bytes >= BULK_BYTES_MIN && answer_bytes == 0;
        let take = async |from: &Arc<Semaphore>| {
            from.clone().acquire_many_owned(cost).await.expect("it is never closed")
        };
        Grant([take(if is_bulk { &self.bulk } else { &self.own }).await, take(&self.all).await])
    }
}

impl Grant {
    pub fn release(&mut self) {
        self.0.iter_mut().for_each(|permit| drop(permit.split(permit.num_permits())));
    }

    /// Gives back all but what an answer of this size takes.
    pub fn shrink_to(&mut self, answer_bytes: usize) {
        for permit in &mut self.0 {
            let spare = permit.num_permits().saturating_sub(answer_bytes + OVERHEAD_BYTES);
            if spare > 0 {
                drop(permit.split(spare));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LARGE: usize = 4 << 20;

    fn take_all(allowance: &Allowance, request_bytes: usize, answer_bytes: usize) -> Vec<Grant> {
        std::iter::from_fn(|| allowance.reserve(request_bytes, answer_bytes).now_or_never())
            .collect()
    }

    #[test]
    fn large_writes_share_one_half_and_leave_the_other_to_reads() {
        let one = Allowance::new(1);
        let other = one.for_another_connection();
        let mut writes = take_all(&one, LARGE, 0);
        assert_eq!(writes.len(), 5);
        assert_eq!(take_all(&other, LARGE, 0).len(), 0);
        assert_eq!(take_all(&other, 100, LARGE).len(), 5);
        writes[0].shrink_to(100);
        assert_eq!(take_all(&other, LARGE, 0).len(), 1);
    }

    #[test]
    fn unread_answers_count_but_one_connection_cannot_take_everything() {
        let first = Allowance::new(1);
        let all = [first.for_another_connection(), first.for_another_connection(), first];
        let held = all.each_ref().map(|allowance| take_all(allowance, 100, LARGE));
        assert_eq!(held.each_ref().map(Vec::len), [5, 5, 1]);
    }
}
