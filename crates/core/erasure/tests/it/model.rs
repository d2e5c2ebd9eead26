//! Random edits of a coded object, beside the same edits of a plain one.

use bytes::Bytes;
use fastrand::Rng;
use shoal_erasure::{Extent, Reading, Rewrite, Striping, common_edits, fold, recoded_rows};
use shoal_ops::Edit;
use shoal_ops::model::Object;
use shoal_placement::{Layout, NameHash, Position};

fn fetch(shards: &[Object], extent: &Extent) -> Bytes {
    let data = &shards[usize::from(extent.position.0)].data;
    let clip = |at: u64| data.len().min(at as usize);
    Bytes::copy_from_slice(&data[clip(extent.range.start)..clip(extent.range.end)])
}

fn amount(rng: &mut Rng, most: u64) -> u64 {
    match rng.u8(..3) {
        0 => rng.u64(..=most),
        1 => rng.u64(..=most) / 4096 * 4096,
        _ => rng.u64(..=most.min(5000)),
    }
}

fn edit(rng: &mut Rng, most: u64) -> Edit {
    match rng.u8(..20) {
        0 => Edit::Delete,
        1 => Edit::SetPair { key: vec![rng.u8(..4)].into(), value: vec![rng.u8(..)].into() },
        2..5 => Edit::Truncate(amount(rng, most)),
        5..9 => Edit::Zero { offset: amount(rng, most), length: amount(rng, most) },
        _ => {
            let mut data = vec![0; amount(rng, most / 2) as usize];
            rng.fill(&mut data);
            Edit::Write { offset: amount(rng, most), data: data.into() }
        }
    }
}

#[test]
fn any_k_shards_give_the_object_and_the_edits_of_the_others() {
    let mut deltas = 0;
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let (k, m) = [(2, 1), (2, 4), (3, 2), (4, 2), (8, 3), (16, 4)][seed as usize % 6];
        let (layout, unit) = (Layout { k, m }, 4096 << rng.u8(..3));
        let (striping, most) = (
            Striping::new(layout, unit, NameHash(rng.u32(..))),
            u64::from(unit) * u64::from(k) * 3,
        );
        let (mut plain, mut shards) = (Object::default(), vec![Object::default(); layout.width()]);
        for _ in 0..25 {
            let mut order: Vec<_> = striping.positions().collect();
            rng.shuffle(&mut order);
            let present = &order[..rng.usize(k.into()..=layout.width())];
            let is_present = |at: Position| present.contains(&at);

            let edits: Vec<_> = (0..rng.u8(1..4)).map(|_| edit(&mut rng, most)).collect();
            let rewrite =
                Rewrite::new(striping, plain.data.len() as u64, &edits, is_present).unwrap();
            let wanted: Vec<_> = rewrite.wanted_extents().collect();
            deltas += usize::from(
                rewrite.wants().any(|(_, from)| from.len() == usize::from(m) + 1 && k > m + 2),
            );
            let each = rewrite.finish(wanted.iter().map(|extent| fetch(&shards, extent)));
            let mut rebuilt = shards.clone();
            edits.iter().for_each(|edit| plain.apply(edit));
            for (shard, edits) in shards.iter_mut().zip(&each) {
                edits.iter().for_each(|edit| shard.apply(edit));
            }

            let size = plain.data.len() as u64;
            let pieces = || order[..k.into()].iter().map(|at| &each[usize::from(at.0)][..]);
            for (position, old) in striping.positions().zip(&mut rebuilt) {
                common_edits(pieces().next().unwrap()).iter().for_each(|edit| old.apply(edit));
                old.apply(&Edit::Truncate(striping.length(position, size)));
                for range in recoded_rows(pieces()) {
                    let data = fetch(&shards, &Extent { position, range: range.clone() });
                    old.apply(&Edit::Write { offset: range.start, data });
                }
                assert_eq!(old.pairs, plain.pairs);
            }
            assert!(rebuilt == shards, "seed {seed}");

            for (offset, length) in
                [(0, u64::MAX), (amount(&mut rng, most), amount(&mut rng, most))]
            {
                let reading = Reading::new(striping, offset, length, is_present).unwrap();
                assert!(reading.extents().iter().all(|extent| is_present(extent.position)));
                let read =
                    reading.assemble(size, reading.extents().iter().map(|it| fetch(&shards, it)));
                let expected =
                    offset.min(size) as usize..offset.saturating_add(length).min(size) as usize;
                assert!(read.unwrap() == plain.data[expected], "seed {seed}");
            }

            let mut folds: Vec<_> =
                order.iter().map(|at| (*at, fold(&shards[usize::from(at.0)].data))).collect();
            assert!(striping.is_consistent(&folds), "seed {seed}");
            let mut wrong = shards[usize::from(order[0].0)].data.clone();
            if let Some(at) = rng.choice(0..wrong.len()) {
                wrong[at] ^= rng.u8(1..);
                folds[0].1 = fold(&wrong);
                assert!(!striping.is_consistent(&folds), "seed {seed}");
            }
        }
    }
    assert!(deltas > 50, "{deltas}");
}

#[test]
fn a_fold_tells_apart_blocks_that_are_filled_with_one_byte_or_change_places() {
    let blocks = |bytes: [u8; 2]| fold(&bytes.map(|byte| [byte; 4096]).concat());
    assert_ne!(blocks([1, 2]), blocks([2, 1]));
    assert_ne!(blocks([0xaa, 0]), blocks([0xbb, 0]));
}

#[test]
fn a_shard_of_the_wrong_length_is_not_taken_and_too_few_shards_give_no_reading() {
    let striping = Striping::new(Layout { k: 4, m: 2 }, 4096, NameHash(0));
    let reading = Reading::new(striping, 0, 100, |_| true).unwrap();
    assert_eq!(reading.assemble(100, [Bytes::from(vec![1; 99])]), None);
    assert_eq!(reading.assemble(100, []), None);
    assert!(Reading::new(striping, 0, 100, |at| at.0 >= 3).is_none());
}
