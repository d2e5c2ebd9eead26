//! Ceph's format for diffs. The expected bytes are laid out by hand from its specification.

use std::io;

use shoal_image::diff::{Preamble, Reader, Record, Writer};

pub const FIRST: &[u8] = b"rbd diff v1\n\
    f\x01\0\0\0a\
    t\x02\0\0\0bc\
    s\0\x01\0\0\0\0\0\0\
    w\x05\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0xyz\
    z\x10\0\0\0\0\0\0\0\xf0\0\0\0\0\0\0\0\
    e";
/// With a record of a kind that we do not know.
pub const SECOND: &[u8] = b"rbd diff v2\n\
    f\x05\0\0\0\0\0\0\0\x01\0\0\0a\
    t\x06\0\0\0\0\0\0\0\x02\0\0\0bc\
    p\x01\0\0\0\0\0\0\0\x01\
    s\x08\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\
    w\x13\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0xyz\
    z\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\xf0\0\0\0\0\0\0\0\
    e";

fn example() -> (Preamble, Vec<Record>) {
    let preamble = Preamble { from: Some("a".into()), to: Some("bc".into()), size: Some(256) };
    (preamble, vec![Record::Data { offset: 5, data: "xyz".into() }, Record::Zeros(16..256)])
}

pub fn read(bytes: &[u8]) -> io::Result<(Preamble, Vec<Record>)> {
    let mut reader = Reader::new(bytes)?;
    let records =
        std::iter::from_fn(|| reader.next_record().transpose()).collect::<io::Result<_>>()?;
    Ok((reader.preamble, records))
}

#[test]
fn both_versions_are_read_and_the_first_is_written() {
    let (preamble, records) = example();
    let mut writer = Writer::new(Vec::new(), &preamble).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    assert_eq!(writer.finish().unwrap(), FIRST);
    assert_eq!([read(FIRST).unwrap(), read(SECOND).unwrap()], [example(), example()]);
}

#[test]
fn a_diff_that_is_cut_anywhere_is_refused() {
    for whole in [FIRST, SECOND] {
        for length in 0..whole.len() {
            assert!(read(&whole[..length]).unwrap_err().to_string().contains("cut short"));
        }
    }
}

#[test]
fn a_malformed_diff_is_refused_with_its_fault() {
    let altered = |whole: &[u8], place: usize, byte| {
        [&whole[..place], &[byte], &whole[(place + 1).min(whole.len())..]].concat()
    };
    for (bytes, fault) in [
        (altered(FIRST, 10, b'3'), "does not begin"),
        (altered(FIRST, 12, b'q'), "tag 0x71"),
        (altered(FIRST, 16, 0xff), "name has"),
        (altered(FIRST, FIRST.len() - 2, 0xff), "past the image's size"),
        (altered(FIRST, FIRST.len(), 0), "more follows"),
        (altered(SECOND, 13, 6), "not as long as it says"),
    ] {
        let error = read(&bytes).unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}
