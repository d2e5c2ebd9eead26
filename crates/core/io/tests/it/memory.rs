//! Buffers and checksums.

use shoal_io::{BLOCK_BYTES, Buffer, Crc32c, crc32c};

#[test]
fn buffers_of_every_size_are_aligned_and_their_own() {
    let lens = (0..=26)
        .flat_map(|shift| [(1 << shift) - 1, (1 << shift) + 1])
        .chain((1..70).map(|n| n * BLOCK_BYTES));
    for len in lens.filter(|len| *len > 0) {
        let (mut a, mut b) = (Buffer::new(len), Buffer::new(len));
        (a[0], a[len - 1], b[0], b[len - 1]) = (1, 1, 2, 2);
        assert_eq!((a.len(), a.as_ptr().addr() % BLOCK_BYTES, a[0], a[len - 1]), (len, 0, 1, 1));
    }
    assert!(Buffer::new(0).freeze().is_empty());
}

#[test]
fn the_checksum_is_crc32c_however_the_bytes_are_cut() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    let bytes = crate::noise(1, 10_000);
    for piece_bytes in [1, 7, 256, 4096] {
        let mut crc = Crc32c::new();
        bytes.chunks(piece_bytes).for_each(|piece| crc.update(piece));
        assert_eq!(crc.finish(), crc32c(&bytes));
    }
}
