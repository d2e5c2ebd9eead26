//! Calls that are held up: they never run once their client has moved on, and keep nobody else back.

use std::time::Duration;

use futures_util::future::join_all;
use shoal_fs::ROOT;
use shoal_nfs::Export;
use tokio::io::AsyncWriteExt;

use crate::peer::*;
use crate::rig::{CLIENT, name, simulate};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    FrozenWithTheCallUnread,
    FrozenWithTheConnectionNew,
    FrozenWithTheCallBegun,
    Partitioned,
}

/// The old connection stays open, as when an address moves.
fn check_failover(trouble: Trouble) {
    simulate(async |rig, _, root| {
        let [gateway, server] = ["first", "server"].map(|name| rig.world.host(name));
        let (mut new, mut overwritten) = (rig.mounted("second"), Vec::new());
        for procedure in [7, 2, 12, 14] {
            let (mut old, name) = (rig.connect("first", CLIENT), procedure.to_string());
            old.stat(&root).await.unwrap();
            let file = new.create(&root, &name, 0o644).await.unwrap();
            let arguments = match procedure {
                7 => writing(&file, 0, FILE_SYNC, b"old"),
                2 => [opaque(&file), settings(&[Set::Size(0)]), words(&[0])].concat(),
                12 => at(&root, &name),
                _ => [at(&root, &name), at(&root, "moved")].concat(),
            };
            let record = old.record(NFS, procedure, &arguments);
            match trouble {
                Trouble::FrozenWithTheCallUnread | Trouble::FrozenWithTheConnectionNew => {
                    rig.world.pause(&gateway)
                }
                _ => rig.world.partition(&gateway, &server),
            }
            if trouble != Trouble::FrozenWithTheConnectionNew {
                old.send(&record).await;
            }
            rig.pass(1).await;
            if trouble == Trouble::FrozenWithTheCallBegun {
                rig.world.pause(&gateway);
            }
            rig.pass(5).await;
            assert_eq!(new.exchange(&record).await.words(), [0]);
            let file = match new.look_up(&root, &name).await {
                Ok(file) => file,
                Err(_) => new.create(&root, &name, 0o644).await.unwrap(),
            };
            new.write(&file, 0, FILE_SYNC, b"new").await.unwrap();
            rig.world.heal_all();
            rig.world.resume(&gateway);
            if trouble == Trouble::FrozenWithTheConnectionNew {
                old = rig.connect("first", CLIENT);
                old.send(&record).await;
            }
            rig.pass(20).await;
            if new.look_up(&root, &name).await.is_err()
                || new.contents(&file).await != Ok(b"new".into())
            {
                overwritten.push(procedure);
            }
        }
        assert_eq!(overwritten, [0; 0]);
    });
}

#[test]
fn a_change_in_a_frozen_gateways_socket_never_runs_after_its_client_has_moved() {
    check_failover(Trouble::FrozenWithTheCallUnread);
}

#[test]
fn a_change_on_a_connection_that_a_frozen_gateway_has_yet_to_accept_never_runs() {
    check_failover(Trouble::FrozenWithTheConnectionNew);
}

#[test]
fn a_change_that_waits_in_a_frozen_gateway_never_runs_after_its_client_has_moved() {
    check_failover(Trouble::FrozenWithTheCallBegun);
}

#[test]
fn a_change_that_waits_in_a_partitioned_gateway_never_runs_after_its_client_has_moved() {
    check_failover(Trouble::Partitioned);
}

#[test]
fn a_stuck_file_system_keeps_no_other_waiting() {
    simulate(async |rig, mut peer, root| {
        let file_system_id = rig.catalog.create("other", "data").await.unwrap().file_system.id;
        let (path, file_system) = ("/other".into(), "other".into());
        let export = Export { path, file_system, file_system_id, ..rig.all.clone() };
        rig.exports.add(&export).await.unwrap();
        let other = peer.mount("/other").await.unwrap();
        let file = peer.create(&root, "file", 0o644).await.unwrap();
        // Its lease is in the way for 11 s.
        let holder = rig.native().await;
        let ino = holder.look_up(&name(ROOT, "file")).await.unwrap().attributes.ino;
        holder.truncate(ino, 1).await.unwrap();
        rig.world.pause(&rig.world.host("native"));
        let write = writing(&file, 0, UNSTABLE, &vec![1; 1 << 20]);
        let read = [opaque(&file), words(&[0, 0, 1 << 20])].concat();
        let flood = async |(procedure, arguments): (u32, &Vec<u8>)| {
            let mut writer = rig.connect("first", CLIENT);
            for _ in 0..70 {
                let record = framed(&writer.record(NFS, procedure, arguments));
                writer.socket.write_all(&record).await.unwrap();
            }
            writer
        };
        let meanwhile = async {
            rig.pass(3).await;
            let began = rig.world.elapsed();
            peer.stat(&other).await.unwrap();
            assert!(rig.world.elapsed() - began < Duration::from_secs(1));
        };
        let floods =
            join_all([(7, &write), (6, &read), (6, &read), (6, &read), (6, &read)].map(flood));
        let (_writers, ()) = tokio::join!(biased; floods, meanwhile);
        rig.pass(20).await;
        peer.write(&file, 0, FILE_SYNC, &vec![2; 1 << 20]).await.unwrap();
    });
}
