use std::collections::BTreeMap;

use shoal_ops::Refusal;
use shoal_ops::request::{ClientId, RequestId};
use shoal_pg::{Receipt, Receipts, Seen};

fn receipt(request: RequestId, written_ms: u64) -> Receipt {
    Receipt { request, outcome: Err(Refusal::CheckFailed(request.sequence as u32)), written_ms }
}

#[test]
fn an_applied_request_is_never_taken_for_a_new_one_whatever_the_clocks_say() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut receipts, mut applied) = (Receipts::default(), Vec::new());
        let mut sequences = BTreeMap::new();
        let (mut now_ms, mut done, mut forgotten) = (10_000_000, 0, 0);
        for _ in 0..12_000 {
            now_ms += random.u64(..[2, 400][seed as usize % 2]);
            let client = ClientId(random.u128(..[3, 200, 5000][seed as usize % 3]));
            let next = sequences.entry(client).or_insert(100);
            *next += 8;
            let (sequence, settled_below) = (*next - random.u64(..8), *next - 8 - random.u64(..90));
            let request =
                RequestId { client, sequence, stamp: now_ms + random.u64(..1000), settled_below };
            if receipts.look_up(&request) == Seen::Never {
                receipts.record(receipt(request, now_ms - random.u64(..1000)));
                applied.push(request);
            }
            let old = applied[random.usize(..applied.len())];
            match receipts.look_up(&old) {
                Seen::Never => panic!("seed {seed}: {old:?} would be applied twice"),
                Seen::Forgotten { .. } => forgotten += 1,
                Seen::Done(outcome) => {
                    assert_eq!(outcome, receipt(old, 0).outcome);
                    done += 1;
                }
            }
        }
        assert!(done > 0 && forgotten > 0 && applied.len() > 3000, "seed {seed}");
        let bytes = receipts.encode();
        assert!(bytes.len() < 300_000);
        assert_eq!(Receipts::decode(&bytes).unwrap(), receipts);
    }
}

#[test]
fn a_receipt_outlives_nine_minutes_and_not_thirteen() {
    let request = |client, stamp| RequestId {
        client: ClientId(client),
        sequence: 1,
        stamp,
        settled_below: 0,
    };
    let mut receipts = Receipts::default();
    receipts.record(receipt(request(1, 1000), 1000));
    receipts.record(receipt(request(2, 540_000), 540_000));
    assert!(matches!(receipts.look_up(&request(1, 1000)), Seen::Done(_)));
    receipts.record(receipt(request(3, 780_000), 780_000));
    assert_eq!(receipts.look_up(&request(1, 1000)), Seen::Forgotten { stamp: 1000 });
    assert_eq!(receipts.look_up(&request(4, 1001)), Seen::Never);
}
