//! The replies to recent changes, so that one which a client sends again is not done again.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::Instant;
use tokio::sync::OnceCell;

use crate::rpc::Reply;
use crate::status::Outcome;

const REPLIES_MAX: usize = 16_384;
/// Linux waits up to ten minutes before it sends a call again.
const AGE_MAX: Duration = Duration::from_secs(11 * 60);

/// It has no port, which may differ once the client has connected again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub xid: u32,
    pub digest: u64,
    pub client: IpAddr,
}

#[derive(Default)]
pub struct Replies {
    by_key: RefCell<BTreeMap<Key, Rc<OnceCell<Reply>>>>,
    by_age: RefCell<VecDeque<(Instant, Key)>>,
}

impl Replies {
    /// A repeat of a call that is still under way waits for that one. An error is not kept.
    pub async fn once(
        &self,
        key: Key,
        now: Instant,
        work: impl Future<Output = Outcome<Reply>>,
    ) -> Outcome<Reply> {
        self.place(key, now).get_or_try_init(|| work).await.cloned()
    }

    fn place(&self, key: Key, now: Instant) -> Rc<OnceCell<Reply>> {
        let (mut by_key, mut by_age) = (self.by_key.borrow_mut(), self.by_age.borrow_mut());
        while let Some(&(since, oldest)) = by_age.front()
            && (by_age.len() > REPLIES_MAX
                || now - since > AGE_MAX && Rc::strong_count(&by_key[&oldest]) == 1)
        {
            by_age.pop_front();
            by_key.remove(&oldest);
        }
        let new = || {
            by_age.push_back((now, key));
            Rc::default()
        };
        by_key.entry(key).or_insert_with(new).clone()
    }
}
