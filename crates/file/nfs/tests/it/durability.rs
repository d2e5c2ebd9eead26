//! What is committed stays, and the verifier tells when anything else may be gone.

use std::collections::BTreeMap;
use std::time::Duration;

use shoal_client::model::Space;
use shoal_fs::ROOT;

use crate::peer::*;
use crate::rig::{CLIENT, simulate};

#[test]
fn handles_and_stable_writes_outlive_a_gateway_and_its_verifier_does_not() {
    simulate(async |rig, mut peer, root| {
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        let mut verifiers = Vec::new();
        for (stability, gateway) in [(UNSTABLE, "first"), (1, "second"), (FILE_SYNC, "first")] {
            let mut peer = rig.mounted(gateway);
            let verifier = peer.write(&file, stability.into(), stability, b"x").await.unwrap();
            if stability == UNSTABLE {
                assert_eq!(peer.commit(&file).await, Ok(verifier));
            }
            rig.kill(gateway);
            assert!(!verifiers.contains(&verifier));
            verifiers.push(verifier);
        }
        let mut peer = rig.connect("first", CLIENT);
        assert_eq!(peer.contents(&file).await, Ok(b"xxx".into()));
        assert_eq!(peer.mount("/all").await, Ok(root));
        assert!(!verifiers.contains(&peer.commit(&file).await.unwrap()));
    });
}

#[test]
fn a_write_that_is_lost_in_the_background_fails_the_next_commit_and_changes_the_verifier() {
    simulate(async |rig, mut peer, root| {
        // While the file is still open, after a read has found the loss, and after it has been closed.
        for (name, seconds) in [("a", 0), ("b", 4), ("c", 20)] {
            let file = peer.create(&root, name, 0o644).await.unwrap();
            let verifier = peer.write(&file, 0, UNSTABLE, b"lost").await.unwrap();
            rig.model.set_space(Space::Full);
            rig.pass(seconds).await;
            assert!(peer.contents(&file).await.is_ok());
            assert_eq!(peer.commit(&file).await, Err(28));
            rig.model.set_space(Space::Free);
            rig.pass(5).await;
            assert_eq!(peer.contents(&file).await, Ok(vec![]));
            let next = peer.write(&file, 0, UNSTABLE, b"kept").await.unwrap();
            assert_ne!(next, verifier);
            assert_eq!(peer.commit(&file).await, Ok(next));
        }
    });
}

#[test]
fn a_gateway_that_was_fenced_changes_its_verifier_and_serves_on() {
    simulate(async |rig, _, root| {
        let mut peer = rig.mounted("first");
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        let verifier = peer.write(&file, 0, UNSTABLE, b"older").await.unwrap();
        rig.world.pause(&rig.world.host("first"));
        rig.mounted("second").write(&file, 0, FILE_SYNC, b"new").await.unwrap();
        rig.world.resume(&rig.world.host("first"));
        assert_eq!(peer.contents(&file).await, Ok(b"new".into()));
        assert_ne!(peer.commit(&file).await.unwrap(), verifier);
    });
}

#[test]
fn the_first_commit_or_write_after_a_lost_session_succeeds_with_a_new_verifier() {
    simulate(async |rig, _, root| {
        let (mut peer, gateway) = (rig.mounted("first"), rig.world.host("first"));
        let one = peer.create(&root, "one", 0o644).await.unwrap();
        let other = peer.create(&root, "other", 0o644).await.unwrap();
        let verifier = peer.write(&one, 0, UNSTABLE, b"lost").await.unwrap();
        peer.write(&other, 0, UNSTABLE, b"lost").await.unwrap();
        rig.world.pause(&gateway);
        rig.pass(70).await;
        rig.world.resume(&gateway);
        assert_ne!(peer.commit(&one).await.unwrap(), verifier);
        assert_ne!(peer.write(&other, 0, FILE_SYNC, b"kept").await.unwrap(), verifier);
        assert_eq!(peer.contents(&other).await, Ok(b"kept".into()));
    });
}

#[test]
fn a_change_that_is_cut_off_with_its_session_is_tried_again_only_if_that_does_no_harm() {
    simulate(async |rig, mut peer, root| {
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        peer.create(&root, "doomed", 0o644).await.unwrap();
        let [gateway, server] = ["first", "server"].map(|name| rig.world.host(name));
        let chmod = [opaque(&file), settings(&[Set::Mode(0o600)]), words(&[0])].concat();
        for (procedure, arguments, statuses) in
            [(2, chmod, [JUKEBOX, 0]), (12, at(&root, "doomed"), [IO, IO])]
        {
            peer.look_up(&root, "doomed").await.unwrap();
            let record = peer.record(NFS, procedure, &arguments);
            rig.world.partition(&gateway, &server);
            peer.send(&record).await;
            rig.pass(1).await;
            rig.world.break_connections(&gateway, &server);
            rig.pass(70).await;
            // The client is still there.
            peer.call(NFS, 0, &[]).await;
            rig.world.heal_all();
            let first = peer.receive().await.unwrap().words::<7>()[6];
            assert_eq!([first, peer.exchange(&record).await.words::<1>()[0]], statuses);
        }
    });
}

#[test]
fn files_that_are_closed_for_want_of_room_lose_nothing() {
    simulate(async |rig, mut peer, root| {
        let mut files = Vec::new();
        for number in 0..1100 {
            files.push(peer.create(&root, &number.to_string(), 0o644).await.unwrap());
        }
        let verifier = peer.commit(&files[0]).await.unwrap();
        for file in &files {
            assert_eq!(peer.write(file, 0, UNSTABLE, file).await, Ok(verifier));
        }
        for file in &files[..50] {
            assert_eq!(peer.commit(file).await, Ok(verifier));
        }
        rig.kill("first");
        let mut peer = rig.connect("first", CLIENT);
        for file in &files[..50] {
            assert_eq!(peer.contents(file).await.as_ref(), Ok(file));
        }
    });
}

#[test]
fn a_gateway_that_stops_or_idles_syncs_and_ends_its_session() {
    simulate(async |rig, mut peer, root| {
        let (file, fs) = (peer.create(&root, "file", 0o644).await.unwrap(), rig.native().await);
        peer.write(&file, 0, UNSTABLE, b"idle").await.unwrap();
        assert_eq!(fs.sessions().await.unwrap().len(), 1);
        rig.pass(35).await;
        assert_eq!(fs.sessions().await.unwrap(), []);
        peer.write(&file, 4, UNSTABLE, b" stop").await.unwrap();
        rig.gateway("first").stop().await;
        rig.kill("first");
        assert_eq!(
            (fs.sessions().await.unwrap(), fs.usage(ROOT).await.unwrap().bytes),
            (vec![], 9)
        );
        assert_eq!(rig.connect("second", CLIENT).contents(&file).await, Ok(b"idle stop".into()));
    });
}

/// This client heeds the verifier alone: after an error it only tries again.
#[test]
fn a_client_that_writes_again_when_the_verifier_changes_loses_nothing_amid_faults() {
    simulate(async |rig, mut peer, root| {
        let files = [
            peer.create(&root, "a", 0o644).await.unwrap(),
            peer.create(&root, "b", 0o644).await.unwrap(),
        ];
        let block = |number: u64| [number as u8 + 1; 100];
        // The verifier of each block that is not committed, once it has been written.
        let mut pending = BTreeMap::<u64, Option<u64>>::new();
        let (mut gateway, mut next, mut rewrites) = ("first", 0, 0);
        while next < 200 || !pending.is_empty() {
            match rig.world.random_below(40) {
                0 => rig.kill(gateway),
                1 => gateway = if gateway == "first" { "second" } else { "first" },
                2 => {
                    rig.world.pause(&rig.world.host(gateway));
                    rig.pass(70).await;
                    rig.world.resume(&rig.world.host(gateway));
                }
                3 => {
                    rig.model.set_space(Space::Full);
                    rig.pass(5).await;
                    rig.model.set_space(Space::Free);
                }
                4..8 => rig.world.sleep(Duration::from_millis(rig.world.random_below(8000))).await,
                8..16 => {
                    let which = rig.world.random_below(2);
                    if let Ok(now) = peer.commit(&files[which as usize]).await {
                        pending.retain(|number, verifier| {
                            number % 2 != which || *verifier != Some(now)
                        });
                        let lost = pending.iter_mut().filter(|it| it.0 % 2 == which);
                        rewrites += lost.filter_map(|it| it.1.take()).count();
                    }
                }
                _ if next < 200 => (_, next) = (pending.insert(next, None), next + 1),
                _ => {}
            }
            peer = rig.mounted(gateway);
            for (number, verifier) in pending.iter_mut().filter(|it| it.1.is_none()) {
                let file = &files[*number as usize % 2];
                *verifier =
                    peer.write(file, number / 2 * 100, UNSTABLE, &block(*number)).await.ok();
            }
        }
        assert!(rewrites > 0);
        ["first", "second"].into_iter().for_each(|gateway| rig.kill(gateway));
        for (which, file) in (0..).zip(&files) {
            let expected = Vec::from_iter((which..200).step_by(2).flat_map(block));
            assert!(rig.connect("first", CLIENT).contents(file).await == Ok(expected));
        }
    });
}
