use std::time::Duration;

use shoal_io::sim;
use shoal_monitor::{Error, JoinToken, MonitorCount, Monitors, TokenError};
use shoal_wire::{Endpoint, Identity, Mode};

use crate::cluster::{Cluster, spec};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_pasted_token_admits_a_node_until_it_expires() {
    sim::run(0, async |world| {
        let cluster = Cluster::grown(world.clone(), MonitorCount::Three).await;
        let text = cluster.admin.join_token(MINUTE).await.unwrap().to_string();
        let token: JoinToken = format!(" {}\r\n\t{}\n", &text[..80], &text[80..]).parse().unwrap();
        assert_eq!((token.mode, &token.monitors), (Mode::Crc, &cluster.addresses()));
        let join = async |n| {
            let endpoint = Endpoint::new(&cluster.host(n), token.credential.clone(), token.mode);
            Monitors::new(endpoint.host(), &endpoint, token.monitors.clone())
                .join(&spec(&world, n))
                .await
        };
        // Any monitor can admit a node, not only the founder.
        world.crash(&cluster.host(1));
        assert_eq!(*join(4).await.unwrap().credential.identity(), Identity::Node(4));
        world.sleep(MINUTE * 2).await;
        let error = join(5).await.unwrap_err();
        assert!(
            matches!(error, Error::NotAdmitted { .. }) && error.to_string().contains("expired"),
            "{error}"
        );
    });
}

#[test]
fn a_token_that_is_cut_mistyped_or_newer_is_refused_by_name() {
    let text = sim::run(0, async |world| {
        let cluster = Cluster::found(world, MonitorCount::One).await;
        assert!(matches!(cluster.admin.join_token(Duration::MAX).await, Err(Error::Invalid(_))));
        cluster.admin.join_token(MINUTE).await.unwrap().to_string()
    });
    let error = |text: &str| text.parse::<JoinToken>().unwrap_err();
    assert_eq!(error(""), TokenError::NotAToken);
    assert_eq!(error("shoal node join"), TokenError::NotAToken);
    assert_eq!(error(&text.replacen("shoal1", "shoal2", 1)), TokenError::Version(2));
    for at in "shoal1-".len()..text.len() {
        let typo = if &text[at..=at] == "A" { "B" } else { "A" };
        assert_eq!(error(&text[..at]), TokenError::Damaged);
        assert_eq!(error(&[&text[..at], typo, &text[at + 1..]].concat()), TokenError::Damaged);
    }
}
