use std::time::Duration;

use shoal_io::sim;
use shoal_monitor::{Monitor, MonitorCount, MonitorError};
use shoal_placement::Candidacy;
use shoal_wire::Authority;

use crate::cluster::{Cluster, VOLUME, founding, voters};

#[test]
fn monitors_grow_to_the_wanted_count_and_rest_only_at_odd_numbers() {
    let cases = [
        (MonitorCount::One, [1, 1, 1, 1, 1]),
        (MonitorCount::Three, [1, 3, 3, 3, 3]),
        (MonitorCount::Five, [1, 3, 3, 5, 5]),
    ];
    for (wanted, counts) in cases {
        sim::run(1, async |world| {
            let mut cluster = Cluster::found(world, wanted).await;
            for count in counts {
                let node = cluster.join(Candidacy::Candidate).await;
                cluster.start(node);
                cluster.world.sleep(Duration::from_secs(3)).await;
                let status = cluster.admin.status().await.unwrap();
                assert_eq!(voters(&status), (1..=count).collect::<Vec<_>>());
            }
            assert_eq!(cluster.admin.status().await.unwrap().monitors.len(), wanted as usize);
        });
    }
}

#[test]
fn only_candidates_that_run_become_monitors() {
    sim::run(2, async |world| {
        let mut cluster = Cluster::found(world, MonitorCount::Three).await;
        let gateway = cluster.join(Candidacy::Never).await;
        cluster.start(gateway);
        cluster.join(Candidacy::Candidate).await;
        for _ in 0..2 {
            let node = cluster.join(Candidacy::Candidate).await;
            cluster.start(node);
        }
        assert_eq!(voters(&cluster.until(|status| voters(status).len() == 3).await), [1, 4, 5]);
    });
}

#[test]
fn a_learner_that_died_is_not_given_a_vote_until_it_returns() {
    sim::run(3, async |world| {
        let mut cluster = Cluster::found(world, MonitorCount::Three).await;
        let (second, third) =
            (cluster.join(Candidacy::Candidate).await, cluster.join(Candidacy::Candidate).await);
        cluster.start(second);
        cluster.until(|status| status.monitors.len() == 2).await;
        cluster.world.sleep(Duration::from_secs(1)).await;
        cluster.world.crash(&cluster.host(second));
        cluster.start(third);
        cluster.world.sleep(Duration::from_secs(5)).await;
        assert_eq!(voters(&cluster.admin.status().await.unwrap()), [1]);
        cluster.start(second);
        cluster.until(|status| voters(status).len() == 3).await;
    });
}

#[test]
fn growth_finishes_whenever_the_power_fails() {
    for seed in sim::seeds(20) {
        sim::run(seed, async |world| {
            let mut cluster = Cluster::found(world.clone(), MonitorCount::Five).await;
            for _ in 2..=5 {
                cluster.join(Candidacy::Candidate).await;
            }
            (2..=5).for_each(|node| cluster.start(node));
            for _ in 0..4 {
                world.sleep(Duration::from_millis(world.random_below(250))).await;
                let node = [1, 1, 2, 3, 4, 5][world.random_below(6) as usize];
                world.crash(&cluster.host(node));
                cluster.start(node);
            }
            cluster.admin = cluster.as_node(1);
            cluster
                .until(|status| status.monitors.iter().filter(|it| it.in_quorum).count() == 5)
                .await;
        });
    }
}

#[test]
fn founding_twice_is_harmless_and_never_replaces_another_cluster() {
    sim::run(4, async |world| {
        let (host, founding) = (world.host("node-1"), founding(&world, MonitorCount::One));
        let volume = host.volume(VOLUME).await.unwrap();
        let (ours, other) = (Authority::generate().unwrap(), Authority::generate().unwrap());
        Monitor::found(&host, &volume, &ours, &founding).await.unwrap();
        let refusal = Monitor::found(&host, &volume, &other, &founding).await;
        assert!(matches!(refusal, Err(MonitorError::Foreign(_))), "{refusal:?}");
        Monitor::found(&host, &volume, &ours, &founding).await.unwrap();
    });
}
