//! What a later version stores or orders is refused, and never taken for something known. So is damage.

use std::time::Duration;

use bytes::Bytes;
use shoal_client::{Namespace, Transaction};
use shoal_image::Spec;
use shoal_iscsi::Error;

use crate::rig::{Rig, TARGET, disk, simulate};

/// The catalog's objects, and the key of a disk's record.
pub async fn catalog(rig: &Rig, image: &Spec) -> (Namespace, String) {
    let (client, id) = (rig.model.client(), rig.images.info(image).await.unwrap().id);
    let objects = client.namespace(client.pool_id("meta").await.unwrap(), "iscsi");
    (objects, format!("d{id:016x}.{:016x}", 0))
}

#[test]
fn a_disk_with_an_unknown_type_of_reservation_is_not_served() {
    for (kind, outcome) in [(7, Ok(())), (9, Err(0x301))] {
        simulate(async |rig| {
            let (objects, key) = catalog(&rig, &disk()).await;
            append(&objects, key, &[0x22, 4, 0x1a, 2, 0x08, kind]).await;
            let keys = format!("InitiatorName=iqn.test:one TargetName={TARGET}");
            assert_eq!(rig.gateways[0].connect().log_in(&keys).await, outcome);
        });
    }
}

/// Later fields of a protocol buffer override earlier ones, or add to them.
async fn append(objects: &Namespace, key: String, fields: &[u8]) {
    let old = objects.pair("catalog", key.clone()).await.unwrap().unwrap();
    let change = Transaction::new().set_pair(key, [&old[..], fields].concat());
    objects.transact("catalog", change).await.unwrap();
}

#[test]
fn a_disk_whose_record_is_out_of_bounds_is_not_served() {
    let last_revision = [&[0x10][..], &[0xff; 9], &[1]].concat();
    let long_port = [&[0x3a, 0xf1, 1][..], &[b'a'; 241]].concat();
    let registrations = [0x22, 2, 0x12, 0].repeat(129);
    for fields in [last_revision, long_port, registrations, [0x3a, 0].repeat(129)] {
        simulate(async |rig| {
            let (objects, key) = catalog(&rig, &disk()).await;
            append(&objects, key, &fields).await;
            let keys = format!("InitiatorName=iqn.test:one TargetName={TARGET}");
            assert_eq!(rig.gateways[0].connect().log_in(&keys).await, Err(0x301));
        });
    }
}

#[test]
fn a_target_that_is_out_of_bounds_is_not_served_but_can_be_removed() {
    let disks = Vec::from_iter((1..=64).flat_map(|snapshot| [0x1a, 2, 0x10, snapshot]));
    let long_name = [&[0x12, 0xe0, 1][..], &[b'a'; 224]].concat();
    let (twice, empty_secret) = ([0x1a, 0].repeat(2), vec![0x22, 5, 0x1a, 3, 0x0a, 1, b'a']);
    for fields in [disks, long_name, twice, empty_secret] {
        simulate(async |rig| {
            append(&catalog(&rig, &disk()).await.0, format!("t{TARGET}"), &fields).await;
            assert_eq!(rig.catalog.find(TARGET).await, Err(Error::Damaged));
            rig.catalog.remove(TARGET).await.unwrap();
        });
    }
}

#[test]
fn a_gateway_never_says_that_it_has_obeyed_an_unknown_order() {
    simulate(async |rig| {
        let (_peer, (objects, key)) =
            (rig.gateways[0].session("one").await, catalog(&rig, &disk()).await);
        // One effect, whose deed is the field 4 or 15.
        for (deed, is_obeyed) in [(0x22, true), (0x7a, false)] {
            let order = Bytes::from(vec![0x12, 2, deed, 0]);
            let replies = objects.notify(key.clone(), order, Duration::from_secs(5)).await.unwrap();
            let [(_, Some(reply))] = &replies[..] else { panic!("{replies:?}") };
            assert_eq!(!reply.is_empty(), is_obeyed);
        }
    });
}
