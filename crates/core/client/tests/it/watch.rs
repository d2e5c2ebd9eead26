//! Watch and notify on the model, which shares its board with the OSDs.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use shoal_client::model::Model;
use shoal_client::{Client, Error, Event, Namespace, Notice, PoolId, Refusal, Watch};
use shoal_io::sim::{self, World};

const TIMEOUT: Duration = Duration::from_secs(3);

fn objects(client: &Client) -> Namespace {
    client.namespace(PoolId(1), "test")
}

fn simulate(test: impl AsyncFn(World, Model)) {
    for seed in sim::seeds(10) {
        sim::run(seed, |world| test(world.clone(), Model::new(world.host("cluster"))));
    }
}

async fn notice(watch: &mut Watch) -> Notice {
    match watch.next().await {
        Event::Notice(notice) => notice,
        other => panic!("{other:?}, with no fault"),
    }
}

#[test]
fn a_notifier_gets_each_watchers_reply_or_none_after_its_timeout() {
    simulate(async |world, model| {
        let [asker, prompt, silent, elsewhere] = [(); 4].map(|()| model.client());
        let mut answering = objects(&prompt).watch("a").await.unwrap();
        let _unread = objects(&silent).watch("a").await.unwrap();
        let _other = objects(&elsewhere).watch("b").await.unwrap();
        world.sleep(Duration::from_secs(60)).await;
        let answer = async {
            let notice = notice(&mut answering).await;
            assert_eq!((notice.from, &notice.payload[..]), (asker.id(), &b"ping"[..]));
            notice.reply("pong".into());
        };
        let began = world.elapsed();
        let (replies, ()) = join(objects(&asker).notify("a", "ping".into(), TIMEOUT), answer).await;
        assert_eq!(replies.unwrap(), [(prompt.id(), Some("pong".into())), (silent.id(), None)]);
        assert!(world.elapsed() - began >= TIMEOUT);
    });
}

#[test]
fn a_watch_that_is_dropped_still_replies_and_then_is_gone() {
    simulate(async |world, model| {
        let client = model.client();
        let objects = objects(&client);
        let mut watch = objects.watch("a").await.unwrap();
        assert_eq!(objects.watchers("a").await.unwrap(), [client.id()]);
        let answer = async move { notice(&mut watch).await.reply("bye".into()) };
        let (replies, ()) = join(objects.notify("a", Bytes::new(), TIMEOUT), answer).await;
        assert_eq!(replies.unwrap(), [(client.id(), Some("bye".into()))]);
        world.sleep(Duration::from_secs(1)).await;
        assert_eq!(objects.watchers("a").await.unwrap(), []);
    });
}

#[test]
fn under_faults_a_watcher_hears_of_every_notice_or_of_a_gap() {
    simulate(async |world, model| {
        let objects = objects(&model.client());
        let mut watch = objects.watch("a").await.unwrap();
        model.set_faults_per_1000(200);
        for round in 0..100_u8 {
            let timeout = Duration::from_millis(world.random_below(20));
            if objects.notify("a", vec![round].into(), timeout).await.is_err() {
                continue;
            }
            let heard = async {
                while matches!(watch.next().await, Event::Notice(it) if it.payload[0] != round) {}
            };
            tokio::select! {
                biased;
                () = heard => {}
                () = world.sleep(Duration::from_secs(60)) => panic!("notice {round} was lost in silence"),
            }
        }
    });
}

#[test]
fn payloads_timeouts_watchers_and_notices_in_flight_are_bounded() {
    sim::run(0, async |world| {
        let objects = objects(&Model::new(world.host("cluster")).client());
        let is_invalid = |error| matches!(error, Some(Error::Refused(Refusal::Invalid(_))));
        assert!(is_invalid(objects.notify("a", vec![0; 16_385].into(), TIMEOUT).await.err()));
        assert!(is_invalid(objects.notify("a", Bytes::new(), 11 * TIMEOUT).await.err()));
        let watches = join_all((0..1024).map(|_| objects.watch("a"))).await;
        assert!(watches.iter().all(Result::is_ok));
        assert!(is_invalid(objects.watch("a").await.err()));

        // Each reserves a little over 4 MiB for its replies, and frees that when it ends.
        for _ in 0..2 {
            let outcomes =
                join_all((0..5).map(|_| objects.notify("a", Bytes::new(), TIMEOUT))).await;
            let is_full = |it: &&Result<_, _>| matches!(it, Err(Error::Refused(Refusal::Full(_))));
            assert_eq!(outcomes.iter().filter(is_full).count(), 2);
        }
    });
}
