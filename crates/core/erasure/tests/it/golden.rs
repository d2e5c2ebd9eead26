//! Parity is a stored format. These bytes were made by ISA-L 2.30, with `gf_gen_cauchy1_matrix` and
//! `ec_encode_data`, from the first bytes of each 4 KiB of `pattern`.

use shoal_erasure::{Rewrite, Striping};
use shoal_ops::Edit;
use shoal_placement::{Layout, NameHash};

const PARITY: &[(u8, &[&str])] = &[
    (2, &["2db772a86cff3b15d13f74ac6b8fd7333d99074c9453b78a2bee0ac46457b074"]),
    (
        2,
        &[
            "2db772a86cff3b15d13f74ac6b8fd7333d99074c9453b78a2bee0ac46457b074",
            "b5054e94504a8eda1e03c6eb57b39996098d3bfed36f8b459e21c5f8d6108c48",
        ],
    ),
    (
        3,
        &[
            "5a88655d384c2a98fe7cdb500e4b0fa2dbfd345398860c635a43c567ebcbf55f",
            "4cb9a956c91001acbdd72fcfc0a4dfde6342cb1318fc34fde206cc5d278e91a2",
        ],
    ),
    (
        4,
        &[
            "88d1fb4de0d10592ca23cdadeb630e3412db2f1f3539c31c384765891b936445",
            "5d3c2b9dbd7d2a170533e0e73b1b08cda99b3f327fe9748e5d88749936d9b409",
        ],
    ),
    (
        6,
        &[
            "a035a9d53f67b0ed02caa3f32f42b126025faf3dcf3f9479653b639e6635f09c",
            "ff8445436415043bfa48f265b9b3975712f62d6c59d3fd30734f601c37a31c84",
        ],
    ),
    (
        8,
        &[
            "7e4ae5322fbb0a56b4956a47e10b5409ddcabb24b3b6d51434261f0372579cd7",
            "8a76c9e02d3f21dbd31813fb6bbe463aa705365d4f431ec0428bd58e0bab8184",
            "d9f95d1a4ea62f9b72c72aa1cd2c88e421b4b492b045024e9c0da0fa81835a25",
        ],
    ),
    (
        16,
        &[
            "3492813b6a10bdfc241c85ae81ef27289a15e713e6dae59ada1668a8a9c296d9",
            "e19effd80674eacac60a116cb4373f992c7a43eacebf0ae217bbef0c50204039",
            "7ec40cfe6294cbfb04b433204d860c17def32203a82d3163090c40a7794553c8",
            "03b50d87a423fecf7335e84ec5efe72b3784316cb32156dae17434b416d2cb5c",
        ],
    ),
];

fn pattern(offset: u32) -> u8 {
    (offset.wrapping_mul(2_654_435_761) >> 24) as u8
}

#[test]
fn parity_is_that_of_isa_l_and_shards_start_at_the_position_that_the_hash_gives() {
    for (k, parity) in PARITY {
        let layout = Layout { k: *k, m: parity.len() as u8 };
        let data: Vec<u8> = (0..u32::from(*k) * 4096).map(pattern).collect();
        for hash in [0, 1, 0xffff_fffe] {
            let striping = Striping::new(layout, 4096, NameHash(hash));
            let write = [Edit::Write { offset: 0, data: data.clone().into() }];
            let mut shards = Rewrite::new(striping, 0, &write, |_| true).unwrap().finish([]);
            shards.rotate_left(hash as usize % layout.width());
            let expected = data.chunks(4096).map(|unit| hex::encode(&unit[..32]));
            for (edits, expected) in
                shards.iter().zip(expected.chain(parity.iter().map(|it| it.to_string())))
            {
                let [Edit::Truncate(4096), Edit::Write { offset: 0, data }] = &edits[..] else {
                    panic!("{edits:?}")
                };
                assert_eq!(hex::encode(&data[..32]), expected, "{layout}");
            }
        }
    }
}
