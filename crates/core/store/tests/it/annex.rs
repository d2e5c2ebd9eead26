//! A store whose log and tree lie apart from its data, and moving them under crashes.

use std::time::Duration;

use fastrand::Rng;
use shoal_io::Host;
use shoal_io::sim::{self, Fault, World};
use shoal_store::{OpenError, Options, Store};

use crate::rig::{self, DIRECTORY, KIB, Rig, name, noise, shard, simulate, small, write};

const PLACES: [Option<&str>; 3] = [None, Some("/flash/a"), Some("/flash/b")];

fn in_annex(path: &str) -> Options {
    Options { metadata_path: Some(path.into()), ..small() }
}

async fn relocate(host: Host, to: Option<&str>) -> Result<(), OpenError> {
    Store::move_metadata(&host, host.volume(DIRECTORY).await?, &small(), to, drop).await
}

async fn names(host: &Host, path: &str) -> Vec<String> {
    host.volume(path).await.unwrap().list().await.unwrap()
}

/// Demands one whole copy, and no trace of another.
async fn sole_place(host: &Host) -> Option<&'static str> {
    let mut places = Vec::new();
    for place in PLACES {
        match (place, &names(host, place.unwrap_or(DIRECTORY)).await.join(" ")[..]) {
            (None, "data log store tree") | (Some(_), "log owner tree") => places.push(place),
            (None, "data store") | (Some(_), "") => {}
            (_, found) => panic!("{place:?} holds {found}"),
        }
    }
    assert_eq!(places.len(), 1, "{places:?}");
    places[0]
}

async fn history(seed: u64, world: World) {
    let (mut rng, host) = (Rng::with_seed(seed), world.host("a"));
    let options = Options { metadata_path: PLACES[rng.usize(..3)].map(Into::into), ..small() };
    let mut rig = Rig::new(host.clone(), rig::format(&host, &options).await.unwrap(), &options);
    let data = |number: u64| noise(number, [100, 100 * KIB][number as usize % 2]);
    for round in 0..10 {
        // One of them is only in the log, and undecided.
        rig.apply(&name(2 * round), vec![write(0, &data(2 * round))]).await;
        rig.prepare(shard(1), &name(2 * round + 1), vec![write(0, &data(2 * round + 1))]).await;
        let (mut host, mut reached) = (rig.host.clone(), None);
        for _ in 0..rng.u8(1..4) {
            if rng.bool() {
                world.kill(&host);
            }
            host = world.restart(&host);
            let to = PLACES[rng.usize(..3)];
            let moving = host.spawn(relocate(host.clone(), to));
            let patience = Duration::from_millis(rng.u64(..400));
            let outcome = world.host("watch").timeout(patience, moving).await;
            reached = outcome.ok().map(|outcome| outcome.map(|()| to).unwrap());
        }
        rig.host = host;
        rig = rig.restart(&world).await;
        rig.host = world.restart(&rig.host);
        let place = sole_place(&rig.host).await;
        assert!(reached.is_none_or(|to| to == place));
        rig = rig.restart(&world).await;
        assert!(rig.store.paths().tree.starts_with(place.unwrap_or(DIRECTORY)));
        for number in 0..2 * round + 2 {
            assert!(rig.read(&name(number), 0, 100 * KIB).await.unwrap() == data(number));
        }
        assert_eq!(rig.store.audit().await.unwrap().objects, 2 * round + 2);
    }
}

#[test]
fn a_move_that_is_cut_off_anywhere_leaves_one_whole_copy() {
    sim::seeds(20).for_each(|seed| sim::run(seed, |world| history(seed, world)));
}

#[test]
fn a_move_that_fails_leaves_the_metadata_where_it_was() {
    let faults = [("log", Fault::Sync), ("tree", Fault::Write), ("tree", Fault::Read)];
    for (file, fault) in faults {
        simulate(small(), async |world, mut rig| {
            rig.apply(&name("a"), vec![write(0, &noise(1, 10))]).await;
            rig.host = world.restart(&rig.host);
            world.fail_io(&rig.host, format!("/flash/a/{file}"), fault, 1);
            let error = relocate(rig.host.clone(), Some("/flash/a")).await.unwrap_err();
            assert!(error.to_string().contains("/flash/a"), "{error}");
            assert_eq!(sole_place(&rig.host).await, None);
            let rig = rig.restart(world).await;
            assert_eq!(rig.read(&name("a"), 0, 10).await.unwrap(), noise(1, 10));
        });
    }
}

#[test]
fn a_directory_that_holds_anything_else_is_refused_untouched() {
    simulate(small(), async |world, rig| {
        let host = world.restart(&rig.host);
        let other = host.volume("/other").await.unwrap();
        let other = Store::format(&host, other, "".into(), &in_annex("/flash/a")).await.unwrap();
        other.close().await.unwrap();
        let host = world.restart(&host);
        for taken in ["/flash/a", "/other"] {
            let before = names(&host, taken).await;
            let refusal = relocate(host.clone(), Some(taken)).await;
            assert!(matches!(refusal, Err(OpenError::Foreign { .. })), "{refusal:?}");
            assert_eq!(names(&host, taken).await, before);
        }
        let refusal = relocate(host.clone(), Some("flash")).await;
        assert!(matches!(refusal, Err(OpenError::Invalid(_))), "{refusal:?}");
    });
}

#[test]
fn a_store_does_not_open_with_an_earlier_copy_of_its_metadata() {
    simulate(in_annex("/flash/a"), async |world, rig| {
        let host = world.restart(&rig.host);
        let earlier = host.volume("/flash/a").await.unwrap().read("owner").await.unwrap().unwrap();
        for to in [None, Some("/flash/a")] {
            relocate(host.clone(), to).await.unwrap();
        }
        host.volume("/flash/a").await.unwrap().replace("owner", earlier).await.unwrap();
        let refusal = rig::open(&host, &rig.options).await.err().unwrap();
        assert!(matches!(refusal, OpenError::NoMetadata(_)), "{refusal}");
    });
}
