//! What each user may do.

use shoal_nfs::Export;

use crate::peer::*;
use crate::rig::simulate;

const OWNER: &[u32] = &[1000, 100];
const MEMBER: &[u32] = &[1001, 101, 100];
const OTHER: &[u32] = &[1002, 102];
const ROOT: &[u32] = &[0, 0];

#[test]
fn a_files_mode_binds_all_but_its_owner_and_root() {
    simulate(async |_, mut peer, root| {
        for (mode, who, may_read, may_write, access) in [
            (0o444, OWNER, true, true, 0x01),
            (0o000, OWNER, true, true, 0),
            (0o000, ROOT, true, true, 0x0d),
            (0o640, MEMBER, true, false, 0x01),
            (0o606, MEMBER, false, false, 0),
            (0o660, OTHER, false, false, 0),
            (0o602, OTHER, false, true, 0x0c),
            (0o711, OTHER, true, false, 0x20),
        ] {
            let file = peer.acting_as(OWNER).create(&root, "file", mode).await.unwrap();
            let (peer, expected) =
                (peer.acting_as(who), |may| if may { None } else { Some(ACCES) });
            assert_eq!(peer.contents(&file).await.err(), expected(may_read), "{mode:o}");
            assert_eq!(
                peer.write(&file, 0, FILE_SYNC, b"x").await.err(),
                expected(may_write),
                "{mode:o}"
            );
            assert_eq!(
                peer.set(&file, &[Set::Size(9)]).await.err(),
                expected(may_write),
                "{mode:o}"
            );
            assert_eq!(
                peer.set(&file, &[Set::ModifiedNow]).await.err(),
                expected(may_write),
                "{mode:o}"
            );
            assert_eq!(peer.access(&file).await, access, "{mode:o}");
            peer.remove(&root, "file").await.unwrap();
        }
    });
}

#[test]
fn a_directorys_mode_guards_its_names() {
    simulate(async |_, mut peer, root| {
        let directory = peer.acting_as(OWNER).mkdir(&root, "directory", 0o741).await.unwrap();
        let file = peer.create(&directory, "file", 0o666).await.unwrap();
        let peer = peer.acting_as(MEMBER);
        assert_eq!(peer.look_up(&directory, "file").await, Err(ACCES));
        assert_eq!(peer.mount("/all/directory/..").await, Err(ACCES));
        assert!(peer.list(&directory, &[4096; 2]).await.unwrap().iter().all(|it| it.2.is_none()));
        let peer = peer.acting_as(OTHER);
        assert_eq!(peer.look_up(&directory, "file").await, Ok(file.clone()));
        assert_eq!(peer.list(&directory, &[4096]).await, Err(ACCES));
        assert_eq!(peer.create(&directory, "new", 0o644).await, Err(ACCES));
        assert_eq!(peer.create_once(&directory, "new", 1).await, Err(ACCES));
        assert_eq!(peer.mkdir(&directory, "new", 0o755).await, Err(ACCES));
        assert_eq!(peer.remove(&directory, "file").await, Err(ACCES));
        assert_eq!(peer.nfs(15, &[opaque(&file), at(&directory, "new")]).await.err(), Some(ACCES));
        assert_eq!(peer.rename((&directory, "file"), (&root, "new")).await, Err(ACCES));
        let own = peer.mkdir(&root, "own", 0o755).await.unwrap();
        assert_eq!(peer.rename((&root, "own"), (&directory, "new")).await, Err(ACCES));
        assert_eq!(peer.rename((&root, "directory"), (&own, "taken")).await, Err(ACCES));
        assert_eq!(peer.rename((&root, "directory"), (&root, "renamed")).await, Ok(()));
    });
}

#[test]
fn in_a_sticky_directory_only_an_owner_takes_a_name_away() {
    simulate(async |_, mut peer, root| {
        let shared = peer.mkdir(&root, "shared", 0o1777).await.unwrap();
        peer.acting_as(OWNER).create(&shared, "theirs", 0o666).await.unwrap();
        peer.acting_as(OTHER).create(&shared, "ours", 0o666).await.unwrap();
        assert_eq!(peer.remove(&shared, "theirs").await, Err(PERM));
        assert_eq!(peer.rename((&shared, "theirs"), (&shared, "new")).await, Err(PERM));
        assert_eq!(peer.rename((&shared, "ours"), (&shared, "theirs")).await, Err(PERM));
        assert_eq!(peer.remove(&shared, "ours").await, Ok(()));
    });
}

#[test]
fn only_root_gives_a_file_away_and_only_its_owner_changes_its_mode() {
    simulate(async |_, mut peer, root| {
        let file = peer.acting_as(MEMBER).create(&root, "file", 0o666).await.unwrap();
        for (who, set, outcome) in [
            (OTHER, Set::Mode(0o777), Some(PERM)),
            (OTHER, Set::Gid(102), Some(PERM)),
            (OTHER, Set::Modified(1, 1), Some(PERM)),
            (MEMBER, Set::Uid(1000), Some(PERM)),
            (MEMBER, Set::Gid(102), Some(PERM)),
            (MEMBER, Set::Gid(100), None),
            (ROOT, Set::Uid(5), None),
        ] {
            assert_eq!(peer.acting_as(who).set(&file, &[set]).await.err(), outcome);
        }
        assert_eq!(peer.stat(&file).await.map(|it| (it.owner, it.mode)), Ok(([5, 100], 0o666)));
    });
}

#[test]
fn nobody_gains_an_identity_by_a_files_mode() {
    simulate(async |_, mut peer, root| {
        let file = peer.acting_as(OWNER).create(&root, "file", 0o6777).await.unwrap();
        peer.acting_as(ROOT).write(&file, 0, UNSTABLE, b"x").await.unwrap();
        assert_eq!(peer.stat(&file).await.unwrap().mode, 0o6777);
        peer.acting_as(OTHER).write(&file, 0, UNSTABLE, b"x").await.unwrap();
        assert_eq!(peer.stat(&file).await.unwrap().mode, 0o777);
        for (who, set) in [(OTHER, Set::Size(0)), (ROOT, Set::Gid(7))] {
            assert_eq!(
                peer.acting_as(OWNER).set(&file, &[Set::Mode(0o6777)]).await.unwrap().mode,
                0o6777
            );
            assert_eq!(peer.acting_as(who).set(&file, &[set]).await.unwrap().mode, 0o777);
        }
        assert_eq!(
            peer.acting_as(OWNER).set(&file, &[Set::Mode(0o2755)]).await.unwrap().mode,
            0o755
        );
        let team = peer.mkdir(&root, "team", 0o2777).await.unwrap();
        let inside = peer.acting_as(OTHER).create(&team, "file", 0o2755).await.unwrap();
        assert_eq!(
            peer.stat(&inside).await.map(|it| (it.owner, it.mode)),
            Ok(([1002, 100], 0o755))
        );
    });
}

#[test]
fn a_squashed_root_is_nobody() {
    simulate(async |rig, mut peer, root| {
        peer.create(&root, "private", 0o660).await.unwrap();
        rig.exports
            .add(&Export { path: "/squashed".into(), trusts_root: false, ..rig.all.clone() })
            .await
            .unwrap();
        let root = peer.mount("/squashed").await.unwrap();
        let private = peer.look_up(&root, "private").await.unwrap();
        for who in [&[5, 0][..], &[5, 5, 0], ROOT] {
            assert_eq!(peer.acting_as(who).contents(&private).await, Err(ACCES));
        }
        let as_root = settings(&[Set::Mode(0o4755), Set::Uid(0), Set::Gid(0)]);
        let own = peer.make(8, &[at(&root, "own"), words(&[1]), as_root.clone()]).await.unwrap();
        assert_eq!(peer.stat(&own).await.unwrap().owner, [65_534; 2]);
        assert_eq!(peer.set(&own, &[Set::Uid(0)]).await, Err(PERM));
        assert_eq!(
            peer.make(11, &[at(&root, "disk"), words(&[3]), as_root, words(&[8, 0])]).await,
            Err(PERM)
        );
    });
}
