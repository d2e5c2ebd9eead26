//! What reads, writes and objects cost, in shards and blocks.

use shoal_erasure::{Reading, Rewrite, Striping};
use shoal_ops::{Edit, Refusal};
use shoal_placement::{Layout, NameHash};

fn striping(k: u8, m: u8) -> Striping {
    Striping::new(Layout { k, m }, 4096, NameHash(7))
}

fn write(offset: u64, length: usize) -> Edit {
    Edit::Write { offset, data: vec![1; length].into() }
}

fn blocks_fetched(striping: Striping, old_size: u64, edits: &[Edit]) -> u64 {
    let rewrite = Rewrite::new(striping, old_size, edits, |_| true).unwrap();
    rewrite.wanted_extents().map(|it| (it.range.end - it.range.start) / 4096).sum()
}

#[test]
fn an_object_costs_what_its_layout_promises_and_at_most_a_block_for_each_shard() {
    for (k, m) in [(2, 1), (2, 4), (4, 2), (8, 3), (16, 4)] {
        let (striping, width) = (striping(k, m), u64::from(k + m));
        for size in (0..200_000).step_by(509) {
            let raw: u64 = striping
                .positions()
                .map(|at| striping.length(at, size).next_multiple_of(4096))
                .sum();
            assert!(raw <= size * width / u64::from(k) + width * 4096, "{size} in {k}+{m}");
        }
    }
}

#[test]
fn an_aligned_block_is_read_from_one_shard() {
    for block in 0..20 {
        let reading = Reading::new(striping(4, 2), block * 4096, 4096, |_| true).unwrap();
        let [extent] = reading.extents() else { panic!("{reading:?}") };
        assert_eq!(extent.range, block / 4 * 4096..(block / 4 + 1) * 4096);
    }
}

#[test]
fn a_small_overwrite_fetches_its_block_and_the_parity_and_whole_stripes_fetch_nothing() {
    assert_eq!(blocks_fetched(striping(16, 4), 1 << 20, &[write(70_000, 100)]), 5);
    assert_eq!(blocks_fetched(striping(2, 2), 1 << 20, &[write(4096, 4096)]), 1);
    assert_eq!(blocks_fetched(striping(4, 2), 1 << 20, &[write(16_384, 65_536)]), 0);
    assert_eq!(blocks_fetched(striping(4, 2), 12_345, &[Edit::Truncate(0), write(0, 777)]), 0);
    assert_eq!(
        blocks_fetched(striping(4, 2), 4 << 30, &[Edit::Zero { offset: 0, length: 4 << 30 }]),
        0
    );
}

#[test]
fn a_small_overwrite_brings_data_only_to_its_shard_and_the_parity() {
    let rewrite = Rewrite::new(striping(8, 3), 1 << 20, &[write(40_960, 4096)], |_| true).unwrap();
    let old = vec![vec![0; 4096].into(); rewrite.wanted_extents().count()];
    let has_data = |edits: &&Vec<Edit>| edits.iter().any(|edit| matches!(edit, Edit::Write { .. }));
    assert_eq!(rewrite.finish(old).iter().filter(has_data).count(), 4);
}

#[test]
fn a_transaction_that_is_scattered_too_widely_is_refused() {
    let far_apart: Vec<_> = (0..3000).map(|at| write(at << 20, 1)).collect();
    let specks = (0..2000).map(|at| write(2 * at + 1, 1));
    for edits in [far_apart, [write(0, 16_384)].into_iter().chain(specks).collect()] {
        let refusal = Rewrite::new(striping(4, 2), 4 << 30, &edits, |_| true).err();
        assert!(matches!(refusal, Some(Refusal::Invalid(why)) if why.contains("separate places")));
    }
}
