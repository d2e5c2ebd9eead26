//! A client gets what its export gives it, and no more.

use shoal_fs::{ROOT, Replacing};
use shoal_nfs::{Export, Origin};

use crate::peer::*;
use crate::rig::{CLIENT, NAME, Rig, name, simulate};

/// Exports the new directory `inner` as `/part`, and returns its handle there.
async fn export_part(rig: &Rig, peer: &mut Peer, root: &Handle) -> Handle {
    let inner = peer.mkdir(root, "inner", 0o777).await.unwrap();
    let root = peer.stat(&inner).await.unwrap().ino;
    rig.exports.add(&Export { path: "/part".into(), root, ..rig.all.clone() }).await.unwrap();
    peer.mount("/part").await.unwrap()
}

#[test]
fn a_forged_handle_is_refused() {
    simulate(async |rig, mut peer, root| {
        let part = export_part(rig, &mut peer, &root).await;
        let inside = peer.create(&part, "inside", 0o644).await.unwrap();
        let flipped = (0..part.len() * 8).map(|bit| {
            let mut handle = part.clone();
            handle[bit / 8] ^= 1 << (bit % 8);
            handle
        });
        let spliced = (0..part.len()).flat_map(|cut| {
            [[&part[..cut], &root[cut..]].concat(), [&root[..cut], &part[cut..]].concat()]
        });
        let resized =
            (0..=64).map(|length| part.iter().copied().chain([0; 64]).take(length).collect());
        for forged in
            flipped.chain(spliced).chain(resized).filter(|it| ![&root, &part].contains(&it))
        {
            assert!(matches!(peer.stat(&forged).await, Err(STALE | 10_001)), "{forged:?}");
            let moved = peer.rename((&part, "inside"), (&forged, "out")).await;
            assert!(matches!(moved, Err(STALE | 10_001)), "{forged:?}");
        }
        assert_eq!(peer.rename((&part, "inside"), (&root, "out")).await, Err(18));
        assert_eq!(peer.nfs(15, &[opaque(inside), at(&root, "out")]).await.err(), Some(18));
    });
}

#[test]
fn no_way_leads_up_out_of_an_export() {
    simulate(async |rig, mut peer, root| {
        let part = export_part(rig, &mut peer, &root).await;
        let below = peer.mkdir(&part, "below", 0o777).await.unwrap();
        let deeper = peer.mkdir(&below, "deeper", 0o777).await.unwrap();
        peer.make(10, &[at(&part, "link"), settings(&[]), opaque("..")]).await.unwrap();
        assert_eq!(peer.look_up(&part, "..").await, Ok(part.clone()));
        assert_eq!(peer.list(&part, &[4096; 2]).await.unwrap()[1].2, Some(part.clone()));
        assert_eq!(peer.mount("/part/below/../../..").await, Ok(part.clone()));
        assert_eq!(peer.mount("//part/./below/deeper/").await, Ok(deeper.clone()));
        for (path, status) in
            [("/part/link", 20), ("/part/absent", NOENT), ("/partly", ACCES), ("/", ACCES)]
        {
            assert_eq!(peer.mount(path).await, Err(status), "{path}");
        }
        let inner = peer.stat(&part).await.unwrap().ino;
        rig.native()
            .await
            .rename(&name(inner, "below"), &name(ROOT, "out"), Replacing::Refused)
            .await
            .unwrap();
        assert_eq!(peer.look_up(&below, "..").await, Err(STALE));
        assert_eq!(peer.list(&deeper, &[4096]).await, Err(STALE));
    });
}

#[test]
fn a_host_that_is_not_allowed_is_refused_even_with_a_good_handle() {
    simulate(async |rig, _, root| {
        let mut stranger = rig.connect("first", "10.2.0.1:700");
        assert_eq!(stranger.mount("/all").await, Err(ACCES));
        assert_eq!(stranger.stat(&root).await, Err(ACCES));
        for procedure in [2, 5] {
            assert_eq!(stranger.call(MOUNT, procedure, &[]).await.0, words(&[0]));
        }
        assert!(stranger.receive().await.is_none());
        let _crowd = Vec::from_iter((0..1000).map(|_| rig.connect("first", "10.2.0.1:700")));
        rig.pass(1).await;
        let mut friends =
            Vec::from_iter((0..100).map(|_| rig.connect("first", "[::ffff:10.1.9.9]:700")));
        assert_eq!(friends[99].mount("/all").await, Ok(root));
    });
}

#[test]
fn handles_outlive_a_change_of_terms_which_binds_within_a_second() {
    simulate(async |rig, mut peer, root| {
        let file = peer.create(&root, "file", 0o666).await.unwrap();
        let strict = Export { is_read_only: true, needs_privileged_port: true, ..rig.all.clone() };
        rig.exports.replace(&strict).await.unwrap();
        rig.pass(1).await;
        assert_eq!(peer.write(&file, 0, UNSTABLE, b"x").await, Err(30));
        assert_eq!(peer.set(&file, &[Set::Size(1)]).await, Err(30));
        assert_eq!(peer.mkdir(&root, "new", 0o777).await, Err(30));
        assert_eq!(peer.remove(&root, "file").await, Err(30));
        assert_eq!(peer.rename((&root, "file"), (&root, "new")).await, Err(30));
        assert_eq!((peer.access(&file).await, peer.contents(&file).await), (1, Ok(vec![])));
        assert_eq!(rig.connect("first", "10.1.0.1:1024").stat(&file).await, Err(ACCES));
        rig.exports.remove("/all").await.unwrap();
        rig.pass(1).await;
        assert_eq!(peer.stat(&file).await, Err(STALE));
        rig.exports.add(&rig.all).await.unwrap();
        assert!(peer.write(&file, 0, UNSTABLE, b"x").await.is_ok());
    });
}

#[test]
fn a_later_file_system_of_the_same_name_is_out_of_reach() {
    simulate(async |rig, mut peer, root| {
        rig.exports.open_to_loopback().await.unwrap();
        assert_eq!(peer.mount("/example").await, Err(ACCES));
        let mut local = rig.connect("first", "127.0.0.1:40000");
        let old = local.mount("/example").await.unwrap();
        rig.catalog.remove(NAME).await.unwrap();
        rig.catalog.create(NAME, "data").await.unwrap();
        let new = local.mount("/example").await.unwrap();
        assert_eq!((local.stat(&old).await, peer.stat(&root).await), (Err(STALE), Err(STALE)));
        assert!(local.mkdir(&new, "directory", 0o755).await.is_ok());
        let origins = Vec::from_iter(rig.exports.list().await.unwrap().iter().map(|it| it.origin));
        assert_eq!(origins, [Origin::Orphaned, Origin::Automatic]);
    });
}

#[test]
fn exports_and_mounts_are_listed() {
    simulate(async |rig, mut peer, _| {
        let list = |items: &[&str]| {
            Vec::from_iter(items.iter().flat_map(|it| [words(&[1]), opaque(it)].concat()))
        };
        assert_eq!(
            peer.call(MOUNT, 5, &[]).await.0,
            [list(&["/all", "10.1.0.0/16"]), words(&[0, 0])].concat()
        );
        let mut other = rig.connect("first", "10.1.0.2:700");
        other.mount("/all").await.unwrap();
        rig.connect("first", CLIENT).call(MOUNT, 3, &opaque("/all")).await.end();
        assert_eq!(
            peer.call(MOUNT, 2, &[]).await.0,
            [list(&["10.1.0.2"]), opaque("/all"), words(&[0])].concat()
        );
        other.call(MOUNT, 4, &[]).await.end();
        assert_eq!(peer.call(MOUNT, 2, &[]).await.0, words(&[0]));
    });
}
