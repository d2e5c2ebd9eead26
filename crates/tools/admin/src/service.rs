//! The admin port: what it holds, and the way of a request through its guards.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http::Method;
use shoal_client::Client;
use shoal_http::{Memory, Request, Response};
use shoal_io::{Host, Task};
use shoal_monitor::{Deed, Monitors};
use shoal_wire::Endpoint;
use tokio::sync::Semaphore;

use crate::api::{self, Download};
use crate::call::{self, Call, Outcome};
use crate::failure::Failure::{self, Forbidden, Unauthorized};
use crate::observer::Observer;
use crate::routes::Routes;
use crate::throttle::Throttle;
use crate::tokens::Tokens;
use crate::{Account, assets, guards};

pub(crate) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const TICKET_LIFETIME: Duration = Duration::from_secs(30);
/// Of monitors and OSDs alike. A person is waiting.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);
/// Beyond it the answer goes out, and only the node's log has the action.
const AUDIT_PATIENCE: Duration = Duration::from_secs(3);
const DOWNLOADS_BYTES_MAX: u32 = 256 << 20;

pub struct Options {
    /// The name of the node that serves.
    pub node: String,
    /// Asked at each request, so that a change holds at once. Its error is logged.
    pub accounts: Box<dyn Fn() -> LocalBoxFuture<'static, Result<Vec<Account>, String>>>,
}

pub struct Admin {
    pub(crate) host: Host,
    pub(crate) options: Options,
    pub(crate) endpoint: Endpoint,
    pub(crate) monitors: Monitors,
    pub(crate) client: Client,
    pub(crate) observer: Rc<Observer>,
    pub(crate) sessions: RefCell<Tokens<Account>>,
    pub(crate) tickets: RefCell<Tokens<Download>>,
    pub(crate) throttle: RefCell<Throttle>,
    /// One at a time, so that logins take at most one core from the OSDs.
    pub(crate) hashing: std::sync::Arc<Semaphore>,
    pub(crate) memory: Memory,
    routes: Routes,
    _observing: Task<()>,
}

impl Admin {
    /// It may do what the endpoint's credential may. It waits for nothing.
    pub fn new(endpoint: Endpoint, monitors: &Monitors, options: Options) -> Self {
        let (host, monitors) = (endpoint.host().clone(), monitors.with_patience(PATIENCE));
        let brief = shoal_client::Options::default().with_timeout(PATIENCE);
        let observer = Rc::new(Observer::new(&host, &monitors));
        Self {
            client: Client::attach(endpoint.clone(), monitors.clone(), brief),
            sessions: Tokens::new(&host, SESSION_LIFETIME).into(),
            tickets: Tokens::new(&host, TICKET_LIFETIME).into(),
            throttle: RefCell::default(),
            hashing: Semaphore::new(1).into(),
            memory: Memory::new(host.clone(), DOWNLOADS_BYTES_MAX),
            routes: Routes::described(),
            _observing: host.spawn(observer.clone().run()),
            observer,
            host,
            options,
            endpoint,
            monitors,
        }
    }

    pub async fn answer(&self, mut request: Request<'_>) -> Response {
        // hyper leaves the body out.
        if request.head.method == Method::HEAD {
            request.head.method = Method::GET;
        }
        let file = assets::find(request.head.uri.path());
        let mut response = match file.filter(|_| request.head.method == Method::GET) {
            Some(file) => file,
            None => self.serve(request).await.unwrap_or_else(|failure| failure.response()),
        };
        guards::harden(response.headers_mut());
        response
    }

    async fn serve(&self, request: Request<'_>) -> Outcome {
        let (method, path) = (request.head.method.clone(), request.head.uri.path());
        let (route, names) = self.routes.find(&method, path)?;
        if path.starts_with("/api/") {
            if guards::is_cross_site(&request.head.headers) {
                return Err(Forbidden("requests from other sites are refused".into()));
            }
            if !guards::is_private(request.peer) {
                return Err(Forbidden(
                    "from another host the dashboard needs HTTPS: give the node a \
                     --dashboard-certificate, or come through an SSH tunnel"
                        .into(),
                ));
            }
        }
        let account = match route.is_open {
            true => None,
            false => Some(self.account(call::token(&request)).await?),
        };
        let call = Call::read(request, route, names).await?;
        let outcome = Box::pin(api::perform(self, &route.operation, &call)).await;
        if let Some(account) = account.filter(|_| method != Method::GET) {
            self.observer.expire();
            let (operation, ending) =
                (&route.operation, outcome.as_ref().map_or("failed", |_| "done"));
            tracing::info!("{operation} {:?} for {:?}: {ending}", call.names, account.name);
            let words = [operation.clone()].into_iter().chain(call.subject());
            let action = format!("dashboard {}", Vec::from_iter(words).join(" "));
            let deed = Deed { action, login: account.name.clone(), has_failed: outcome.is_err() };
            if let Err(error) = self.monitors.with_patience(AUDIT_PATIENCE).record(deed).await {
                tracing::warn!("{operation} is not in the audit log: {error}");
            }
        }
        outcome
    }

    /// A session ends with its account, or its password.
    async fn account(&self, token: &str) -> Result<Account, Failure> {
        let account = self.sessions.borrow().get(token).cloned();
        match account {
            Some(account) if self.accounts().await?.contains(&account) => Ok(account),
            _ => Err(Unauthorized("log in first")),
        }
    }

    pub(crate) async fn accounts(&self) -> Result<Vec<Account>, Failure> {
        (self.options.accounts)().await.map_err(|why| {
            tracing::warn!("nobody can use the dashboard: {why}");
            Failure::Broken("the accounts cannot be read; the node's log says why".into())
        })
    }
}
