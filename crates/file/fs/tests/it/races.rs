//! Clients that work at the same time, while their servers fail.

use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use shoal_fs::{Fault, Fs, Kind, Lock, LockFamily, LockMode, Patience, ROOT, Replacing};
use shoal_io::sim;

use crate::faults::simulate;
use crate::rig::{Rig, inode, list, name, open};

const CLIENTS: [&str; 3] = ["one", "two", "three"];
const ROUNDS: u8 = 25;

pub fn lock(mode: LockMode) -> Lock {
    Lock {
        family: LockFamily::Record.into(),
        mode: mode.into(),
        owner: 1,
        first: 0,
        last: 9,
        pid: 1,
    }
}

/// `judge` gets a new client, and what each racer returned.
fn race<T>(racer: impl AsyncFn(&Rig, Fs, u8) -> T, judge: impl AsyncFn(Fs, Vec<T>)) {
    for seed in sim::seeds(8) {
        sim::run(seed, async |world| {
            let rig = &Rig::new(world).await;
            let run = async |(number, client)| racer(rig, rig.mount(client).await, number).await;
            let results = rig.amid_failovers(&CLIENTS, join_all((0..).zip(CLIENTS).map(run))).await;
            judge(rig.mount("judge").await, results).await;
            rig.check_and_empty().await;
        });
    }
}

#[test]
fn every_append_lands_whole_and_in_its_own_place() {
    let append = async |rig: &Rig, fs: Fs, number: u8| {
        let (file, mut placed) = (open(&fs, "log").await, Vec::new());
        for round in 0..ROUNDS {
            let record = vec![1 + number, round, 0xFF];
            placed.push((file.write(None, record.clone().into()).await.unwrap(), record));
            rig.pause(800).await;
        }
        placed
    };
    race(append, async |fs, placed| {
        let mut placed = placed.concat();
        placed.sort();
        let expected = Vec::from_iter(placed.into_iter().flat_map(|(_, record)| record));
        assert_eq!(open(&fs, "log").await.read(0, 1 << 20).await.unwrap(), expected);
    });
}

#[test]
fn a_client_that_expects_more_of_each_append_and_truncates_instead_starves_nobody() {
    simulate(async |rig| {
        let (one, two) = (rig.mount("one").await, rig.mount("two").await);
        let (own, other) = (open(&one, "log").await, open(&two, "log").await);
        let pause = Duration::from_millis(50);
        own.write(None, "a".into()).await.unwrap();
        let churn = async {
            for _ in 0..100 {
                own.expect_more();
                rig.world.sleep(pause).await;
                one.truncate(own.ino(), 0).await.unwrap();
                rig.world.sleep(pause).await;
                own.write(None, "a".into()).await.unwrap();
            }
        };
        tokio::select! {
            biased;
            () = churn => panic!("the other client never had its turn"),
            landed = other.write(None, "b".into()) => assert_eq!(landed, Ok(0)),
        }
    });
}

#[test]
fn a_counter_under_a_lock_loses_no_step() {
    let count = async |rig: &Rig, fs: Fs, _| {
        let file = open(&fs, "counter").await;
        for _ in 0..ROUNDS {
            file.lock(lock(LockMode::Exclusive), Patience::Wait, pending()).await.unwrap();
            let old = file.read(0, 1).await.unwrap().first().copied().unwrap_or(0);
            rig.pause(500).await;
            file.write(Some(0), vec![old + 1].into()).await.unwrap();
            file.lock(lock(LockMode::Unlocked), Patience::Try, pending()).await.unwrap();
        }
    };
    race(count, async |fs, _| {
        assert_eq!(open(&fs, "counter").await.read(0, 9).await.unwrap(), [3 * ROUNDS][..]);
    });
}

#[test]
fn one_client_creates_each_name_and_one_takes_it_away() {
    let contend = async |rig: &Rig, fs: Fs, number: u8| {
        let mut wins = 0;
        for round in 0..ROUNDS {
            match fs.create(&name(ROOT, round), inode(Kind::File)).await {
                Ok(_) => wins += 1,
                Err(fault) => assert_eq!(fault, Fault::Exists),
            }
            rig.pause(400).await;
        }
        // Longer than any other racer takes to finish creating.
        rig.world.sleep(Duration::from_secs(120)).await;
        let mut takes = 0;
        for round in 0..ROUNDS {
            let own = name(ROOT, format!("{round} of {number}"));
            match fs.rename(&name(ROOT, round), &own, Replacing::Refused).await {
                Ok(()) => takes += 1,
                Err(fault) => assert_eq!(fault, Fault::NotFound),
            }
            rig.pause(400).await;
        }
        (wins, takes)
    };
    race(contend, async |fs, scores| {
        let total = scores.iter().fold((0, 0), |sum, score| (sum.0 + score.0, sum.1 + score.1));
        assert_eq!((total, list(&fs, ROOT).await.len()), ((ROUNDS, ROUNDS), ROUNDS.into()));
    });
}
