//! Registering with a model of rpcbind.

use std::cell::RefCell;
use std::collections::BTreeMap;

use shoal_io::sim;
use shoal_nfs::rpcbind::register;
use tokio::io::DuplexStream;

use crate::peer::*;

/// From a program and a network to an address.
type Table = RefCell<BTreeMap<(u32, String), String>>;

async fn serve(socket: DuplexStream, table: &Table) {
    let mut peer = Peer::new(socket, 0);
    while let Some(mut call) = peer.receive().await {
        let ([xid], head, [procedure], _anonymous) =
            (call.words(), call.words(), call.words(), call.words::<4>());
        let ([program, version], network, address, _owner) =
            (call.words(), call.text(), call.text(), call.text());
        assert_eq!((head, version), ([0, 2, 100_000, 3], 3));
        let is_done = match procedure {
            1 => {
                *table.borrow_mut().entry((program, network)).or_insert(address.clone()) == address
            }
            2 => table.borrow_mut().remove(&(program, network)).is_some(),
            _ => panic!("procedure {procedure}"),
        };
        peer.send(&words(&[xid, 1, 0, 0, 0, 0, is_done.into()])).await;
    }
}

fn check(test: impl AsyncFnOnce(DuplexStream, &Table)) {
    sim::run(0, async |_| {
        let ((near, far), table) = (tokio::io::duplex(1000), Table::default());
        tokio::join!(test(near, &table), serve(far, &table));
    });
}

#[test]
fn both_programs_are_registered_for_each_network_and_withdrawn() {
    check(async |mut socket, table| {
        let registration = register(&mut socket, "[::]:2049".parse().unwrap()).await.unwrap();
        let networks = [("tcp", "0.0.0.0.8.1"), ("tcp6", "::.8.1")];
        let expected =
            [NFS, MOUNT].map(|program| networks.map(|it| ((program, it.0.into()), it.1.into())));
        assert_eq!(*table.borrow(), expected.into_iter().flatten().collect());
        registration.withdraw(&mut socket).await.unwrap();
        assert!(table.borrow().is_empty());
    });
}

#[test]
fn another_servers_registration_is_left_alone() {
    check(async |mut socket, table| {
        table.borrow_mut().insert((MOUNT, "tcp".into()), "0.0.0.0.9.9".into());
        let before = table.borrow().clone();
        let refusal = register(&mut socket, "10.0.0.1:2049".parse().unwrap()).await.err().unwrap();
        assert!(refusal.to_string().contains("another NFS server"));
        assert_eq!(*table.borrow(), before);
    });
}
