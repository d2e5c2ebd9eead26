//! One reactor's share of a node's S3 gateway.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use shoal_buckets::Buckets;
use shoal_client::{Client, Config, PoolId};
use shoal_io::{Host, Listener};
use shoal_monitor::MapWatch;
use shoal_placement::ClusterMap;

use super::part::Stop;
use crate::session::reach;

const POOLS: [&str; 2] = ["meta", "data"];
/// How long a gateway waits before it says what for.
const QUIET_WAIT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Gateway {
    pub member: Config,
    pub address: SocketAddr,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It also collects garbage, and speaks for the others in the log.
    First,
    Further,
}

impl Gateway {
    /// Listens at once. Connections wait until the pools exist.
    pub fn start(self, host: Host, stop: Stop) -> Result<impl Future<Output = Result<()>>> {
        let listener = host.net().listen_plain(self.address)?;
        Ok(async move {
            tokio::select! {
                _ = stop => {}
                Err(error) = self.serve(&host, listener) => {
                    tracing::error!("the gateway at {} has stopped: {error}", self.address);
                }
            }
            Ok(())
        })
    }

    async fn serve(&self, host: &Host, mut listener: Listener) -> std::io::Result<()> {
        let (endpoint, monitors) = reach(host, &self.member);
        let watch = monitors.subscribe();
        let client = Client::attach(endpoint, monitors, Default::default());
        loop {
            let pools = self.await_pools(host, &watch).await;
            let buckets =
                match Buckets::open(host.clone(), client.clone(), Default::default()).await {
                    Ok(buckets) => buckets,
                    Err(error) => {
                        tracing::warn!("the gateway at {} cannot serve yet: {error}", self.address);
                        host.sleep(RETRY_DELAY).await;
                        continue;
                    }
                };
            let _collector = (self.role == Role::First).then(|| {
                tracing::info!("serving S3 at http://{}", self.address);
                host.spawn(buckets.clone().run_collector())
            });
            // Pools that are removed and made again have new ids, so the buckets are opened anew.
            let replaced = async {
                until(&watch, |map| (pools_in(map) != Some(pools)).then_some(())).await;
                host.net().listen_plain(self.address)
            };
            listener = tokio::select! {
                ended = shoal_s3::serve(host.clone(), buckets, listener, Default::default()) => {
                    return ended;
                }
                successor = replaced => successor?,
            };
        }
    }

    async fn await_pools(&self, host: &Host, watch: &MapWatch) -> [PoolId; 2] {
        let is_late = host.timeout(QUIET_WAIT, until(watch, pools_in)).await.is_err();
        if is_late && self.role == Role::First {
            tracing::warn!(
                "the gateway at {} waits for the monitors, and for the pools `meta` and `data`; \
                 `shoal pool create` makes them",
                self.address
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
