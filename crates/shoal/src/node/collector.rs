//! Frees the space of removed images and snapshots, on each node that is a monitor.

use std::time::Duration;

use shoal_client::{Client, Config};
use shoal_image::Images;
use shoal_io::{Address, Host};
use tokio::sync::watch;

use crate::session::reach;

const INTERVAL: Duration = Duration::from_secs(5);

/// `monitors` has their addresses, and `own` is the one that this node would have among them.
pub async fn run(
    host: Host,
    member: Config,
    own: Address,
    monitors: watch::Receiver<Vec<Address>>,
) {
    let mut connected = None;
    loop {
        // At odd times, so that the first to look usually leaves the others nothing to do.
        host.sleep(INTERVAL.mul_f32(0.5 + (host.random_u64() % 256) as f32 / 256.0)).await;
        let known = connected.take();
        if !monitors.borrow().contains(&own) {
            continue;
        }
        let collect = async {
            let images = match known {
                Some(images) => images,
                None => {
                    let member = Config { monitors: monitors.borrow().clone(), ..member.clone() };
                    let (endpoint, monitors) = reach(&host, &member);
                    let client = Client::attach(endpoint, monitors, Default::default());
                    Images::new(host.clone(), client).await?
                }
            };
            images.collect().await.map(|()| images)
        };
        // After an error it starts afresh, as the pool `meta` may be a new one.
        match collect.await {
            Ok(images) => connected = Some(images),
            Err(error) => tracing::debug!("removed images may still take space: {error}"),
        }
    }
}
