//! Accepting connections, and keeping their number bounded.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use shoal_io::{Host, Listener, Task};

use crate::limits::CONNECTIONS_MAX;
use crate::watch::Watch;
use crate::{Request, Response, connection, time};

/// A connection that has rested for less is likely to have a request on its way.
const EVICTABLE_AFTER: Duration = Duration::from_secs(1);
const FULL_RETRY: Duration = Duration::from_millis(50);

type Connections = RefCell<BTreeMap<u64, (Rc<Watch>, Task<()>)>>;

pub struct Server {
    pub host: Host,
    pub connections_max: usize,
    /// With it, the listener speaks only HTTPS.
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What the connections of one listener share.
pub(crate) struct Shared<A> {
    pub server: Server,
    pub answer: A,
    /// The `Date` header, and the second that it is good for.
    date: RefCell<(i64, HeaderValue)>,
}

impl Server {
    pub fn new(host: Host) -> Self {
        Self { host, connections_max: CONNECTIONS_MAX, tls: None }
    }

    /// Serves on this reactor. It ends only if the listener fails; dropping it closes every connection.
    pub async fn serve(
        self,
        listener: Listener,
        answer: impl AsyncFn(Request<'_>) -> Response + 'static,
    ) -> std::io::Result<()> {
        let date = RefCell::new((-1, HeaderValue::from_static("")));
        let shared = Rc::new(Shared { server: self, answer, date });
        let (server, connections) = (&shared.server, Rc::new(Connections::default()));
        let mut number = 0;
        loop {
            let stream = listener.accept().await?;
            make_room(server, &connections).await;
            number += 1;
            let watch = Rc::new(Watch::new(server.host.clone()));
            let serving = connection::serve(shared.clone(), stream, watch.clone());
            let registry = Rc::downgrade(&connections);
            let task = server.host.spawn(async move {
                serving.await;
                if let Some(connections) = registry.upgrade() {
                    connections.borrow_mut().remove(&number);
                }
            });
            connections.borrow_mut().insert(number, (watch, task));
        }
    }
}

impl<A> Shared<A> {
    pub fn date(&self) -> HeaderValue {
        let (now, mut date) = (self.server.host.wall(), self.date.borrow_mut());
        if date.0 != time::seconds(now) {
            *date = (time::seconds(now), time::http(now));
        }
        date.1.clone()
    }
}

/// At the limit, the connection that has been idle longest gives way. Otherwise a few thousand silent
/// ones would shut everybody out.
async fn make_room(server: &Server, connections: &Connections) {
    while connections.borrow().len() >= server.connections_max {
        let idle =
            |(number, (watch, _)): (&u64, &(Rc<Watch>, _))| Some((watch.idle_since()?, *number));
        let longest = connections.borrow().iter().filter_map(idle).min();
        match longest {
            Some((since, number)) if since + EVICTABLE_AFTER <= server.host.now() => {
                connections.borrow_mut().remove(&number);
            }
            _ => server.host.sleep(FULL_RETRY).await,
        }
    }
}
