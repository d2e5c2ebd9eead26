//! A node's gateway for S3 and Swift, which share its ports. Each reactor runs a copy.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use rustls::ServerConfig;
use shoal_buckets::Buckets;
use shoal_client::access::{DATA_POOL, META_POOL};
use shoal_client::{Client, Config, PoolId};
use shoal_http::limits::BUFFERED_BYTES_MAX;
use shoal_http::{Memory, Request, Response, Server};
use shoal_io::{Host, Listener};
use shoal_monitor::MapWatch;
use shoal_placement::ClusterMap;

use super::certificate::{Certificate, Files};
use super::part::Stop;
use super::{Domain, Settings};
use crate::session::reach;

const POOLS: [&str; 2] = [META_POOL, DATA_POOL];
/// How long a gateway waits before it says what for.
const QUIET_WAIT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Gateway {
    /// One or two.
    doors: Vec<Door>,
    options: shoal_s3::Options,
    buckets: shoal_buckets::Settings,
}

#[derive(Clone)]
struct Door {
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It also collects garbage, carries out lifecycle rules, and speaks for the others in the log.
    First,
    Further,
}

struct Protocols {
    s3: shoal_s3::Gateway,
    swift: shoal_swift::Gateway,
}

impl Protocols {
    async fn answer(&self, request: Request<'_>) -> Response {
        if shoal_swift::claims(&request.head) && !self.s3.is_virtual_host(&request.head) {
            return Box::pin(self.swift.answer(request)).await;
        }
        self.s3.answer(request).await
    }
}

/// The one that the settings of the node in `directory` ask for, if any.
pub async fn certificate_of(settings: &Settings, directory: &Path) -> Result<Option<Certificate>> {
    let (chain, key) = match settings {
        Settings { https: None, .. } => return Ok(None),
        Settings { https_certificate: Some(chain), https_key, .. } => {
            (chain, https_key.as_ref().unwrap_or(chain))
        }
        _ => bail!("`https` in node.toml needs `https_certificate`: name a PEM file"),
    };
    let files = Files { chain: directory.join(chain), key: directory.join(key) };
    Certificate::load(files).await.map(Some)
}

impl Gateway {
    /// The one that the settings ask for, if any.
    pub fn of(settings: &Settings, certificate: Option<&Certificate>) -> Option<Self> {
        let plain = settings.s3.map(|address| Door { address, tls: None });
        let secure = (settings.https.zip(certificate))
            .map(|(address, it)| Door { address, tls: Some(it.server_config()) });
        let doors: Vec<_> = plain.into_iter().chain(secure).collect();

        let names = |domains: &Option<Vec<Domain>>, usual| match domains {
            Some(domains) => domains.iter().map(|domain| domain.0.clone()).collect(),
            None => usual,
        };
        let mut options = shoal_s3::Options::default();
        options.region = settings.region();
        options.domains = names(&settings.s3_domains, options.domains);
        options.website_domains = names(&settings.website_domains, options.website_domains);
        let mut buckets = shoal_buckets::Settings::default();
        if let Some(day_ms) = settings.lifecycle_day_ms {
            buckets.day = Duration::from_millis(day_ms.get().into());
        }
        (!doors.is_empty()).then_some(Self { doors, options, buckets })
    }

    /// Listens at once. Connections wait until the pools exist.
    pub fn start(
        self,
        host: Host,
        member: Config,
        role: Role,
        stop: Stop,
    ) -> Result<impl Future<Output = Result<()>>> {
        let listeners = self.listen(&host)?;
        Ok(async move {
            tokio::select! {
                _ = stop => {}
                Err(error) = self.serve(&host, &member, role, listeners) => {
                    tracing::error!("the gateway at {} has stopped: {error}", self.urls());
                }
            }
            Ok(())
        })
    }

    fn listen(&self, host: &Host) -> io::Result<Vec<Listener>> {
        self.doors.iter().map(|door| host.net().listen_plain(door.address)).collect()
    }

    fn urls(&self) -> String {
        let url = |Door { address, tls }: &Door| match tls {
            Some(_) => format!("https://{address}"),
            None => format!("http://{address}"),
        };
        self.doors.iter().map(url).collect::<Vec<_>>().join(" and ")
    }

    async fn serve(
        &self,
        host: &Host,
        member: &Config,
        role: Role,
        mut listeners: Vec<Listener>,
    ) -> io::Result<()> {
        let (endpoint, monitors) = reach(host, member);
        let watch = monitors.subscribe();
        let client = Client::attach(endpoint, monitors, Default::default());
        let memory = Memory::new(host.clone(), BUFFERED_BYTES_MAX);
        loop {
            let pools = self.await_pools(host, &watch, role).await;
            let buckets =
                match Buckets::open(host.clone(), client.clone(), self.buckets.clone()).await {
                    Ok(buckets) => buckets,
                    Err(error) => {
                        tracing::warn!("the gateway at {} cannot serve yet: {error}", self.urls());
                        host.sleep(RETRY_DELAY).await;
                        continue;
                    }
                };
            let _collector = (role == Role::First).then(|| {
                tracing::info!("serving S3 and Swift at {}", self.urls());
                host.spawn(buckets.clone().run_collector())
            });
            // Pools that are removed and made again have new ids, so the buckets are opened anew.
            let replaced = async {
                until(&watch, |map| (pools_in(map) != Some(pools)).then_some(())).await;
                self.listen(host)
            };
            listeners = tokio::select! {
                ended = self.admit(host, buckets, &memory, listeners) => return ended,
                successors = replaced => successors?,
            };
        }
    }

    async fn admit(
        &self,
        host: &Host,
        buckets: Buckets,
        memory: &Memory,
        listeners: Vec<Listener>,
    ) -> io::Result<()> {
        let options = self.options.clone();
        let protocols = Rc::new(Protocols {
            s3: shoal_s3::Gateway::new(host.clone(), buckets.clone(), memory.clone(), options),
            swift: shoal_swift::Gateway::new(host.clone(), buckets, memory.clone()),
        });
        let servers = self.doors.iter().zip(listeners).map(|(door, listener)| {
            let server = Server { tls: door.tls.clone(), ..Server::new(host.clone()) };
            let protocols = protocols.clone();
            server.serve(listener, async move |request| protocols.answer(request).await)
        });
        try_join_all(servers).await.map(drop)
    }

    async fn await_pools(&self, host: &Host, watch: &MapWatch, role: Role) -> [PoolId; 2] {
        let is_late = host.timeout(QUIET_WAIT, until(watch, pools_in)).await.is_err();
        if is_late && role == Role::First {
            tracing::warn!(
                "the gateway at {} waits for the monitors, and for the pools `meta` and `data`; \
                 `shoal pool create` makes them",
                self.urls()
            );
        }
        until(watch, pools_in).await
    }
}

fn pools_in(map: &ClusterMap) -> Option<[PoolId; 2]> {
    let [meta, data] = POOLS.map(|name| map.pool_by_name(name));
    Some([meta?.id, data?.id])
}

async fn until<T>(watch: &MapWatch, find: impl Fn(&ClusterMap) -> Option<T>) -> T {
    let mut map = watch.current();
    loop {
        if let Some(found) = find(&map) {
            return found;
        }
        map = watch.changed(map.epoch()).await;
    }
}
