//! The jobs that published reference architectures report.

use crate::{Job, Kind, Pattern};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SWEEP: [u32; 4] = [1, 8, 32, 128];

pub fn built_in(target: Kind) -> Vec<Job> {
    let job = |block_bytes, read_percent, pattern, depth| Job {
        target,
        block_bytes,
        read_percent,
        pattern,
        depth,
    };
    match target {
        Kind::Object | Kind::Image => {
            let sweep = |reads| SWEEP.map(|depth| job(4 * KIB, reads, Pattern::Random, depth));
            let large = [100, 0].map(|reads| job(4 * MIB, reads, Pattern::Sequential, 8));
            [100, 0, 70].into_iter().flat_map(sweep).chain(large).collect()
        }
        Kind::S3 => [(4 * KIB, 32), (64 * KIB, 32), (MIB, 16), (32 * MIB, 4), (64 * MIB, 4)]
            .into_iter()
            .flat_map(|(size, depth)| {
                [job(size, 100, Pattern::Random, depth), job(size, 0, Pattern::Sequential, depth)]
            })
            .collect(),
    }
}
