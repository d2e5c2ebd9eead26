//! Reads any bytes as a diff, and uses images whose catalog has one value replaced.

use std::time::Duration;

use shoal_client::Transaction;
use shoal_client::model::Model;
use shoal_fuzz::Inputs;
use shoal_image::diff::{Record, Writer};
use shoal_image::{Access, Error, Image, Images, SIZE_MAX};
use shoal_io::sim::{self, World};

use crate::diffs::{FIRST, SECOND, read};
use crate::rig::{META, OBJECT, Rig, filled, spec};

/// As an input's first byte. Any other names a pair of the catalog.
const DIFF: u8 = 0;

/// An image with a snapshot, a clone of that, and garbage.
async fn build(world: World) -> Rig {
    let model = Model::new(world.host("cluster"));
    let images = Images::new(world.host("operator"), model.client()).await.unwrap();
    images.create_with(&spec("disk"), 4 * OBJECT, OBJECT).await.unwrap();
    let rig = Rig { world, model, images };
    let disk = rig.open("disk").await;
    disk.write(10, filled(1, OBJECT)).await.unwrap();
    disk.create_snapshot("kept").await.unwrap();
    disk.create_snapshot("gone").await.unwrap();
    disk.remove_snapshot("gone").await.unwrap();
    disk.close().await.unwrap();
    rig.images.create_clone(&spec("disk@kept"), &spec("clone")).await.unwrap();
    rig
}

fn pairs(rig: &Rig) -> Vec<(Vec<u8>, Vec<u8>)> {
    let all = rig.model.objects(META).into_iter().flat_map(|(_, object)| object.pairs);
    all.map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

fn sound_pairs() -> Vec<(Vec<u8>, Vec<u8>)> {
    sim::run(0, async |world| pairs(&build(world).await))
}

async fn use_image(image: &Image) -> Result<(), Error> {
    let size = image.size();
    image.read(0, size.min(2 * OBJECT)).await?;
    image.extents(0, size).await?;
    image.write(size.saturating_sub(5), filled(2, 5)).await?;
    image.create_snapshot("new").await?;
    image.discard(0, size).await?;
    image.changes("new", 0, size).await?;
    image.resize(OBJECT + 1).await?;
    image.roll_back("new").await?;
    if image.info().await?.parent.is_some() {
        image.flatten().await?;
    }
    image.remove_snapshot("new").await
}

/// Returns the failures.
async fn exercise(images: &Images) -> Vec<Error> {
    let mut failures = Vec::new();
    failures.extend(images.children(&spec("disk")).await.err());
    failures.extend(images.info(&spec("disk@kept")).await.err());
    for name in ["clone", "disk"] {
        failures.extend(images.visit(&spec(name), Access::Write, use_image).await.err());
    }
    failures.extend(images.rename(&spec("disk"), "other").await.err());
    failures.extend(images.remove(&spec("clone")).await.err());
    failures.extend(images.collect().await.err());
    failures
}

fn try_out(key: &[u8], value: &[u8]) -> Vec<Error> {
    sim::run(0, async |world| {
        let rig = build(world).await;
        let replace = Transaction::new().set_pair(key.to_vec(), value.to_vec());
        rig.model.client().namespace(META, "images").transact("catalog", replace).await.unwrap();
        let (host, images) = rig.process("user").await;
        host.timeout(Duration::from_secs(600), exercise(&images)).await.expect("the images hang")
    })
}

fn check_diff(bytes: &[u8]) {
    let Ok((preamble, records)) = read(bytes) else { return };
    let mut writer = Writer::new(Vec::new(), &preamble).unwrap();
    for record in &records {
        let end = match record {
            Record::Data { offset, data } => offset + data.len() as u64,
            Record::Zeros(range) => range.end,
        };
        assert!(end <= preamble.size.unwrap_or(SIZE_MAX).min(SIZE_MAX));
        writer.write(record).unwrap();
    }
    assert_eq!(read(&writer.finish().unwrap()).unwrap(), (preamble, records));
}

#[test]
fn no_diff_or_stored_value_makes_images_panic_or_hang() {
    let pairs = sound_pairs();
    let diffs = [FIRST, SECOND].map(|diff| (DIFF, diff));
    let values = (DIFF + 1..).zip(pairs.iter().map(|(_, value)| &value[..]));
    let samples = values.chain(diffs).map(|(place, value)| [&[place][..], value].concat());
    for input in Inputs::new(samples, 200) {
        match input.split_first() {
            None => {}
            Some((&DIFF, diff)) => check_diff(diff),
            Some((place, value)) => {
                let (key, sound) = &pairs[usize::from(place - 1) % pairs.len()];
                let failures = try_out(key, value);
                assert!(value != sound.as_slice() || failures.is_empty(), "{failures:?}");
            }
        }
    }
}

mod kept {
    use super::*;

    #[test]
    fn a_header_that_no_change_could_have_written_is_damage() {
        const LARGEST: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
        // A field that is repeated replaces the first.
        let fields = [
            (b"\x09anotherx".to_vec(), "belies the catalog"),
            (b"\x10\x7f".to_vec(), "belies the catalog"),
            (b"\x2a\x01x".to_vec(), "another image"),
            ([&b"\x40"[..], LARGEST].concat(), "largest image"),
            ([&b"\x60"[..], LARGEST].concat(), "counter"),
            (b"\x5a\x02\x08\x7f".to_vec(), "out of order"),
            (b"\x70\x7f".to_vec(), "rolls back"),
        ];
        let (key, header) = sound_pairs().into_iter().find(|(key, _)| key[0] == b'h').unwrap();
        for (field, fault) in fields {
            let failures = try_out(&key, &[header.clone(), field].concat());
            let is_named = |it: &Error| matches!(it, Error::Damaged(why) if why.contains(fault));
            assert!(failures.iter().any(is_named), "{fault}: {failures:?}");
        }
    }
}
