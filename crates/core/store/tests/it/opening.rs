//! Formatting and opening refuse what is not theirs, and survive being interrupted.

use std::time::Duration;

use shoal_io::sim;
use shoal_io::{Durability, Host, Open};
use shoal_store::{OpenError, Options, Store};

use crate::rig::{self, DIRECTORY, Rig, name, noise, simulate, small, write};

fn on_devices() -> Options {
    Options { data_path: Some("/dev/data".into()), log_path: Some("/dev/log".into()), ..small() }
}

fn with_devices(world: &sim::World) -> Host {
    let host = world.host("a");
    world.add_device(&host, "/dev/data", 32 << 20);
    world.add_device(&host, "/dev/log", 2 << 20);
    host
}

#[test]
fn a_directory_with_foreign_files_is_refused_untouched() {
    for file in ["notes.txt", "data", "store"] {
        sim::run(0, async |world| {
            let host = world.host("a");
            host.volume(DIRECTORY).await.unwrap().replace(file, "precious").await.unwrap();
            assert!(matches!(rig::format(&host, &small()).await, Err(OpenError::Foreign { .. })));
            let volume = host.volume(DIRECTORY).await.unwrap();
            assert_eq!(volume.list().await.unwrap(), [file]);
            assert_eq!(volume.read(file).await.unwrap().unwrap(), "precious");
        });
    }
}

#[test]
fn a_device_with_foreign_data_is_refused() {
    for (device, offset) in
        [("/dev/data", 510), ("/dev/data", (32 << 20) - 1), ("/dev/log", 65_600)]
    {
        sim::run(0, async |world| {
            let host = with_devices(&world);
            world.flip_byte(&host, device, offset);
            let error = rig::format(&host, &on_devices()).await.err().unwrap();
            assert!(matches!(&error, OpenError::Foreign { path, .. } if path == device), "{error}");
        });
    }
}

#[test]
fn a_store_on_devices_keeps_them_from_others_and_follows_a_rename() {
    sim::run(0, async |world| {
        let host = with_devices(&world);
        let store = rig::format(&host, &on_devices()).await.unwrap();
        assert_eq!(store.usage().total_bytes >> 20, 32);
        let mut rig = Rig::new(host, store, &small());
        rig.apply(&name("a"), vec![write(0, &noise(1, 100_000))]).await;

        rig.host = world.restart(&rig.host);
        let other = rig.host.volume("/other").await.unwrap();
        let error =
            Store::format(&rig.host, other.clone(), "".into(), &on_devices()).await.err().unwrap();
        assert!(error.to_string().contains("another store"), "{error}");
        let swapped = Options {
            data_path: on_devices().log_path,
            log_path: on_devices().data_path,
            ..small()
        };
        assert!(matches!(rig::open(&rig.host, &swapped).await, Err(OpenError::Damaged { .. })));

        world.add_device(&rig.host, "/dev/renamed", 2 << 20);
        let log = other.open_disk("/dev/log", Open::Existing).await.unwrap();
        let renamed = other.open_disk("/dev/renamed", Open::Existing).await.unwrap();
        renamed
            .write(0, vec![log.read(0, 2 << 20).await.unwrap().freeze()], Durability::Synced)
            .await
            .unwrap();
        world.flip_byte(&rig.host, "/dev/log", 0);
        rig.options.log_path = Some("/dev/renamed".into());
        let mut rig = rig.restart(&world).await;
        rig.options.log_path = None;
        let rig = rig.restart(&world).await;
        assert_eq!(rig.read(&name("a"), 0, 100_000).await.unwrap(), noise(1, 100_000));
    });
}

#[test]
fn a_store_is_locked_while_open_and_never_formatted_twice() {
    simulate(small(), async |world, rig| {
        let error = rig::open(&rig.host, &small()).await.err().unwrap();
        assert!(error.to_string().contains("in use"), "{error}");
        let host = world.restart(&rig.host);
        assert!(matches!(rig::format(&host, &small()).await, Err(OpenError::AlreadyFormatted(_))));
        assert_eq!(rig::open(&host, &small()).await.unwrap().identity(), "identity");
    });
}

#[test]
fn an_interrupted_format_can_be_repeated() {
    let mut outcomes = [0, 0];
    for seed in 0..60 {
        sim::run(seed, async |world| {
            let (host, options) =
                (with_devices(&world), [small(), on_devices()][seed as usize % 2].clone());
            let (own, same) = (host.clone(), options.clone());
            host.spawn(async move { rig::format(&own, &same).await.map(drop) }).detach();
            world.sleep(Duration::from_millis(seed)).await;
            let host = world.restart(&host);
            let identity = Store::identify(&host.volume(DIRECTORY).await.unwrap()).await.unwrap();
            outcomes[usize::from(identity.is_some())] += 1;
            let store = match rig::open(&host, &options).await {
                Err(OpenError::NotFormatted(_)) if identity.is_none() => {
                    rig::format(&host, &options).await
                }
                opened => opened,
            };
            assert_eq!(store.unwrap().audit().await.unwrap().objects, 0);
        });
    }
    assert!(outcomes[0] > 0 && outcomes[1] > 0, "{outcomes:?}");
}

#[test]
fn a_damaged_or_newer_store_says_so() {
    let cases = [("store", 0, "newer"), ("store", 20, "checksum"), ("data", 15, "not labelled")];
    for (file, offset, words) in cases {
        simulate(small(), async |world, rig| {
            let host = world.restart(&rig.host);
            world.flip_byte(&host, format!("{DIRECTORY}/{file}"), offset);
            let error = rig::open(&host, &small()).await.err().unwrap();
            assert!(error.to_string().contains(words), "{error}");
        });
    }
    for missing in ["tree", "store"] {
        simulate(small(), async |world, rig| {
            let host = world.restart(&rig.host);
            host.volume(DIRECTORY).await.unwrap().remove(missing).await.unwrap();
            assert!(matches!(rig::open(&host, &small()).await, Err(OpenError::Damaged { .. })));
        });
    }
}

#[test]
fn senseless_options_are_refused() {
    let cases = [
        Options { log_bytes: 4096, ..small() },
        Options { capacity_bytes: 0, ..small() },
        Options { memory_bytes: 1, ..small() },
        Options { data_path: Some("relative".into()), ..small() },
        Options { log_bytes: 3 << 20, ..on_devices() },
    ];
    for options in cases {
        let outcome =
            sim::run(0, async |world| rig::format(&with_devices(&world), &options).await.map(drop));
        assert!(matches!(outcome, Err(OpenError::Invalid(_))), "{options:?}");
    }
}
