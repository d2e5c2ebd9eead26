//! What each procedure does, and what it answers.

use bytes::{Buf, Bytes};
use shoal_fs::Quota;

use crate::peer::*;
use crate::rig::{CLIENT, name, simulate};

#[test]
fn reads_and_writes_through_two_gateways_and_a_native_client_agree_with_a_plain_file() {
    simulate(async |rig, mut first, root| {
        let file = first.create(&root, "file", 0o644).await.unwrap();
        let (fs, ino) = (rig.native().await, first.stat(&file).await.unwrap().ino);
        let (native, mut peers) =
            (fs.open(ino).await.unwrap(), [first, rig.connect("second", CLIENT)]);
        let (mut plain, draw) = (Vec::new(), |below| rig.world.random_below(below) as usize);
        for turn in 0..300 {
            let (peer, offset, data) =
                (&mut peers[draw(2)], draw(30_000), vec![turn as u8; 1 + draw(9000)]);
            let (end, step) = (offset + data.len(), draw(6));
            if step < 2 {
                plain.resize(plain.len().max(end), 0);
                plain[offset..end].copy_from_slice(&data);
            }
            match step {
                0 => drop(peer.write(&file, offset as u64, draw(3) as u32, &data).await.unwrap()),
                1 => drop(native.write(Some(offset as u64), data.into()).await.unwrap()),
                2 => {
                    plain.resize(offset, 0);
                    assert_eq!(
                        peer.set(&file, &[Set::Size(offset as u64)]).await.unwrap().size,
                        offset as u64
                    );
                }
                3 => assert_eq!(native.read(0, 1 << 20).await.unwrap(), plain),
                _ => {
                    let expected = (
                        plain[offset.min(plain.len())..end.min(plain.len())].into(),
                        end >= plain.len(),
                    );
                    assert_eq!(
                        peer.read(&file, offset as u64, data.len() as u32).await,
                        Ok(expected)
                    );
                }
            }
        }
    });
}

#[test]
fn transfers_stay_within_their_limits() {
    simulate(async |_, mut peer, root| {
        let (file, data) = (peer.create(&root, "file", 0o644).await.unwrap(), vec![7; 1 << 20]);
        peer.write(&file, 1, UNSTABLE, &data).await.unwrap();
        assert_eq!(
            peer.read(&file, 0, u32::MAX).await.map(|it| (it.0.len(), it.1)),
            Ok((1 << 20, false))
        );
        assert_eq!(peer.read(&file, 1, 1 << 20).await, Ok((data, true)));
        assert_eq!(peer.read(&file, u64::MAX, 9).await, Ok((vec![], true)));
        assert_eq!(peer.write(&file, u64::MAX, UNSTABLE, b"x").await, Err(27));
        assert_eq!(peer.set(&file, &[Set::Size(u64::MAX)]).await, Err(27));
        assert_eq!(peer.contents(&root).await, Err(INVAL));
        assert_eq!(peer.write(&root, 0, UNSTABLE, b"x").await, Err(INVAL));
    });
}

#[test]
fn a_listing_has_each_name_once_whatever_its_limits() {
    simulate(async |_, mut peer, root| {
        let mut made = vec![(".".to_owned(), root.clone()), ("..".into(), root.clone())];
        for number in 0..700 {
            let name = format!("{number:0width$}", width = 3 + number % 250);
            made.push((name.clone(), peer.create(&root, &name, 0o644).await.unwrap()));
        }
        made.sort();
        for limits in [&[400][..], &[4096], &[u32::MAX], &[0, 600], &[512, 8192], &[u32::MAX; 2]] {
            let listed = peer.list(&root, limits).await.unwrap().into_iter().map(|it| (it.0, it.2));
            let expected =
                made.iter().cloned().map(|it| (it.0, Some(it.1).filter(|_| limits.len() == 2)));
            assert!(listed.eq(expected), "{limits:?}");
        }
        assert_eq!(peer.list(&root, &[120]).await, Err(10_005));
    });
}

#[test]
fn each_kind_of_inode_is_made_and_described() {
    simulate(async |rig, mut peer, root| {
        let mode = settings(&[Set::Mode(0o640)]);
        for (kind, device) in [(3, &[259, 70_000][..]), (4, &[1, 3]), (6, &[]), (7, &[])] {
            let arguments =
                [at(&root, &kind.to_string()), words(&[kind]), mode.clone(), words(device)];
            let made = peer.make(11, &arguments).await.unwrap();
            let stat = peer.stat(&made).await.unwrap();
            assert_eq!(
                (stat.kind, stat.mode, stat.device),
                (kind, 0o640, device.try_into().unwrap_or([0; 2]))
            );
            assert_eq!(peer.contents(&made).await, Err(INVAL));
        }
        let null = rig.native().await.resolve(b"4").await.unwrap();
        assert_eq!(null.inode.device, 0x103);
        assert_eq!(peer.make(11, &[at(&root, "file"), words(&[1])]).await, Err(10_007));
        let link =
            peer.make(10, &[at(&root, "link"), mode.clone(), opaque("../a b")]).await.unwrap();
        let mut results = peer.nfs(5, &[opaque(&link)]).await.unwrap();
        assert_eq!((results.maybe_stat().unwrap().kind, results.text()), (5, "../a b".into()));
        assert_eq!(peer.make(10, &[at(&root, "long"), mode, opaque([b'a'; 4096])]).await, Err(63));
        assert_eq!(peer.nfs(5, &[opaque(&root)]).await.err(), Some(INVAL));
    });
}

#[test]
fn bad_names_are_refused() {
    simulate(async |_, mut peer, root| {
        let long = "a".repeat(256);
        for (name, status) in
            [("", ACCES), ("a/b", ACCES), ("a\0", ACCES), (".", EXIST), ("..", EXIST), (&long, 63)]
        {
            assert_eq!(peer.create(&root, name, 0o644).await, Err(status), "{name:?}");
        }
        assert_eq!(peer.remove(&root, "..").await, Err(INVAL));
        assert_eq!(peer.look_up(&root, "absent").await, Err(NOENT));
        let file = peer.create(&root, &long[1..], 0o644).await.unwrap();
        assert_eq!(peer.look_up(&file, "a").await, Err(20));
    });
}

#[test]
fn an_unchecked_create_sets_only_the_size_of_a_file_that_exists() {
    simulate(async |_, mut peer, root| {
        let create = |name, all: &[Set]| [at(&root, name), words(&[0]), settings(all)];
        let file = peer
            .make(8, &create("file", &[Set::Mode(0o640), Set::Size(5), Set::Modified(8, 9)]))
            .await
            .unwrap();
        assert_eq!(peer.stat(&file).await.map(|it| (it.size, it.modified)), Ok((5, [8, 9])));
        assert_eq!(peer.create(&root, "file", 0o600).await, Err(EXIST));
        assert_eq!(
            peer.make(8, &create("file", &[Set::Mode(0o600), Set::Size(0)])).await,
            Ok(file.clone())
        );
        assert_eq!(peer.stat(&file).await.map(|it| (it.size, it.mode)), Ok((0, 0o640)));
        peer.mkdir(&root, "directory", 0o755).await.unwrap();
        assert_eq!(peer.make(8, &create("directory", &[])).await, Err(EXIST));
    });
}

#[test]
fn a_handle_follows_its_file_until_the_last_name_goes_and_then_the_space_is_freed() {
    simulate(async |rig, mut peer, root| {
        let (file, directory) = (
            peer.create(&root, "a", 0o644).await.unwrap(),
            peer.mkdir(&root, "d", 0o755).await.unwrap(),
        );
        peer.write(&file, 0, FILE_SYNC, b"data").await.unwrap();
        let mut linked = peer.nfs(15, &[opaque(&file), at(&root, "b")]).await.unwrap();
        assert_eq!(linked.maybe_stat().unwrap().links, 2);
        peer.rename((&root, "a"), (&directory, "c")).await.unwrap();
        peer.remove(&root, "b").await.unwrap();
        assert_eq!(peer.contents(&file).await, Ok(b"data".into()));
        assert_eq!(peer.nfs(13, &[at(&root, "d")]).await.err(), Some(66));
        rig.native()
            .await
            .unlink(&name(peer.stat(&directory).await.unwrap().ino, "c"))
            .await
            .unwrap();
        assert_eq!(peer.write(&file, 0, UNSTABLE, b"late").await, Err(STALE));
        peer.nfs(13, &[at(&root, "d")]).await.unwrap();
        assert_eq!(peer.stat(&directory).await, Err(STALE));
        rig.pass(20).await;
        assert_eq!(rig.model.objects(shoal_client::PoolId(2)).len(), 0);
    });
}

#[test]
fn a_guarded_change_of_attributes_needs_the_right_time() {
    simulate(async |_, mut peer, root| {
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        let [seconds, nanoseconds] = peer.stat(&file).await.unwrap().changed;
        let change = |seconds| {
            [opaque(&file), settings(&[Set::Mode(0o600)]), words(&[1, seconds, nanoseconds])]
        };
        assert_eq!(peer.nfs(2, &change(seconds + 1)).await.err(), Some(10_002));
        assert_eq!(peer.nfs(2, &change(seconds)).await.unwrap().change().1.mode, 0o600);
        assert_eq!(peer.set(&file, &[Set::Modified(1, 1_000_000_000)]).await, Err(INVAL));
    });
}

#[test]
fn a_guard_may_name_the_time_of_an_uncommitted_write() {
    simulate(async |rig, mut peer, root| {
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        rig.pass(1).await;
        peer.write(&file, 0, UNSTABLE, b"x").await.unwrap();
        let [seconds, nanoseconds] = peer.stat(&file).await.unwrap().changed;
        let change =
            [opaque(&file), settings(&[Set::Mode(0o600)]), words(&[1, seconds, nanoseconds])];
        assert_eq!(peer.nfs(2, &change).await.unwrap().change().1.mode, 0o600);
    });
}

#[test]
fn of_two_changes_with_the_same_guard_only_one_happens() {
    simulate(async |rig, mut peer, root| {
        let changes = [[Set::Mode(0o600), Set::Mode(0o640)], [Set::Size(1), Set::Size(2)]];
        for (round, gateway) in (0..36).zip(["first", "second", "second"].into_iter().cycle()) {
            let (file, sets) = match round {
                0..24 => (peer.create(&root, &round.to_string(), 0o644).await, changes[round % 2]),
                _ => (peer.mkdir(&root, &round.to_string(), 0o755).await, changes[0]),
            };
            let file = file.unwrap();
            let mut other = rig.connect(gateway, CLIENT);
            let before = other.stat(&file).await.unwrap();
            let guard = words(&[1, before.changed[0], before.changed[1]]);
            let [one, two] = sets.map(|set| [opaque(&file), settings(&[set]), guard.clone()]);
            // So that either gateway's change gives a later time.
            rig.pass(2).await;
            let (one, two) = tokio::join!(biased; peer.nfs(2, &one), other.nfs(2, &two));
            let mut failures = [one.err(), two.err()];
            failures.sort();
            assert_eq!(failures, [None, Some(10_002)], "round {round}");
        }
    });
}

#[test]
fn the_state_before_a_change_is_told_only_if_no_other_change_came_between() {
    simulate(async |rig, mut peer, root| {
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        let native = rig.native().await.open(peer.stat(&file).await.unwrap().ino).await.unwrap();
        let mut second = rig.connect("first", CLIENT);
        let (mut told, mut withheld) = (0, 0);
        for _ in 0..200 {
            // The call leaves the size alone, and only the other change adds to it.
            let size = peer.stat(&file).await.unwrap().size;
            let ours = async {
                rig.world.sleep(std::time::Duration::from_millis(rig.world.random_below(20))).await;
                peer.nfs(2, &[opaque(&file), settings(&[Set::ModifiedNow]), words(&[0])])
                    .await
                    .unwrap()
                    .change()
            };
            let theirs = async {
                rig.world.sleep(std::time::Duration::from_millis(rig.world.random_below(20))).await;
                match rig.world.random_below(2) {
                    0 => native.write(None, Bytes::from("x")).await.unwrap(),
                    _ => second.write(&file, size, UNSTABLE, b"x").await.unwrap(),
                }
            };
            match tokio::join!(biased; ours, theirs).0 {
                (Some(before), after) => told += (assert_eq!(u64::from(before), after.size), 1).1,
                (None, _) => withheld += 1,
            }
        }
        assert!(told > 0 && withheld > 0, "{told} and {withheld}");
    });
}

#[test]
fn the_file_system_is_described_with_its_quota() {
    simulate(async |rig, mut peer, root| {
        let (limited, fs) =
            (peer.mkdir(&root, "limited", 0o755).await.unwrap(), rig.native().await);
        let quota = Quota { bytes_max: Some(500), inodes_max: Some(9) };
        fs.set_quota(peer.stat(&limited).await.unwrap().ino, quota).await.unwrap();
        let mut describe = async |procedure, handle| {
            let mut results = peer.nfs(procedure, &[opaque(handle)]).await.unwrap();
            (results.maybe_stat(), results).1
        };
        let numbers = |mut results: Results| [0; 6].map(|_| results.0.get_u64());
        assert_eq!(numbers(describe(18, &root).await)[..3], [1000, 900, 900]);
        assert_eq!(numbers(describe(18, &limited).await), [500, 500, 500, 9, 9, 9]);
        let (mib, file_bytes) = (1 << 20, 1 << 28);
        assert_eq!(
            describe(19, &root).await.0,
            words(&[mib, mib, 4096, mib, mib, 4096, 128 << 10, file_bytes, 0, 0, 1, 27])
        );
        assert_eq!(describe(20, &root).await.0, words(&[65_000, 255, 1, 1, 0, 1]));
    });
}
