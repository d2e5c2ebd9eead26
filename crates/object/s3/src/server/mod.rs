//! Accepting connections, and keeping their number bounded.

mod connection;
mod watch;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Listener, Task};

use crate::gateway::Gateway;
use watch::Watch;

/// A connection that has rested for less is likely to have a request on its way.
const EVICTABLE_AFTER: Duration = Duration::from_secs(1);
const FULL_RETRY: Duration = Duration::from_millis(50);

type Connections = RefCell<BTreeMap<u64, (Rc<Watch>, Task<()>)>>;

pub async fn run(gateway: Rc<Gateway>, listener: Listener) -> std::io::Result<()> {
    let connections = Rc::new(Connections::default());
    let mut number = 0;
    loop {
        let stream = listener.accept().await?;
        make_room(&gateway, &connections).await;
        number += 1;
        let watch = Rc::new(Watch::new(gateway.host.clone()));
        let serving = connection::serve(gateway.clone(), stream, watch.clone());
        let registry = Rc::downgrade(&connections);
        let task = gateway.host.spawn(async move {
            serving.await;
            if let Some(connections) = registry.upgrade() {
                connections.borrow_mut().remove(&number);
            }
        });
        connections.borrow_mut().insert(number, (watch, task));
    }
}

/// At the limit, the connection that has been idle longest gives way. Otherwise a few thousand silent
/// ones would shut everybody out.
async fn make_room(gateway: &Gateway, connections: &Connections) {
    while connections.borrow().len() >= gateway.limits.connections_max {
        let idle =
            |(number, (watch, _)): (&u64, &(Rc<Watch>, _))| Some((watch.idle_since()?, *number));
        let longest = connections.borrow().iter().filter_map(idle).min();
        match longest {
            Some((since, number)) if since + EVICTABLE_AFTER <= gateway.host.now() => {
                connections.borrow_mut().remove(&number);
            }
            _ => gateway.host.sleep(FULL_RETRY).await,
        }
    }
}
