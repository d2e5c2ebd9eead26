//! Persistent reservations, by initiators that wander between gateways, against a plain model.

use std::collections::BTreeSet;

use bytes::Buf;
use fastrand::Rng;
use shoal_io::sim;

use crate::peer::{Fault, Peer};
use crate::rig::{simulate, simulate_seed};

const INITIATORS: usize = 4;
const STEPS: usize = 200;
const CLEARED: u16 = 0x2a03;
const RELEASED: u16 = 0x2a04;
const PREEMPTED: u16 = 0x2a05;

#[derive(Clone, Debug, Default)]
struct Model {
    /// Zero for one that is not registered.
    keys: [u64; INITIATORS],
    /// Zero without a reservation.
    kind: u8,
    taker: usize,
    generation: u32,
    attentions: [BTreeSet<u16>; INITIATORS],
}

impl Model {
    fn holds(&self, who: usize) -> bool {
        self.kind != 0 && self.keys[who] != 0 && (self.kind >= 7 || self.taker == who)
    }

    fn may_write(&self, who: usize) -> bool {
        match self.kind {
            0 => true,
            1 | 3 => self.taker == who,
            _ => self.keys[who] != 0,
        }
    }

    fn may_read(&self, who: usize) -> bool {
        self.may_write(who) || [1, 5, 7].contains(&self.kind)
    }

    fn holders_key(&self) -> u64 {
        if self.kind >= 7 { 0 } else { self.keys[self.taker] }
    }

    fn warn_registrants(&mut self, sender: usize, code: u16) {
        for who in (0..INITIATORS).filter(|who| *who != sender && self.keys[*who] != 0) {
            self.attentions[who].insert(code);
        }
    }

    fn release(&mut self, sender: usize) {
        if std::mem::take(&mut self.kind) >= 5 {
            self.warn_registrants(sender, RELEASED);
        }
    }

    fn apply(&mut self, who: usize, action: u8, kind: u8, keys: [u64; 2]) -> Result<(), Fault> {
        let ([key, other], is_valid) = (keys, [1, 3, 5, 6, 7, 8].contains(&kind));
        let takes_over = self.kind != 0 && other == self.holders_key();
        match action {
            0..=5 if key != self.keys[who] => return Err(Fault::Conflict),
            1..=5 if key == 0 => return Err(Fault::Conflict),
            0 | 6 => {
                if other == 0 && self.kind < 7 && self.holds(who) {
                    self.release(who);
                }
                self.keys[who] = other;
            }
            1 if !is_valid => return Err(Fault::Check(5, 0x2400)),
            1 if self.kind == 0 => (self.kind, self.taker) = (kind, who),
            1 if self.holds(who) && self.kind == kind => {}
            1 => return Err(Fault::Conflict),
            2 if !self.holds(who) => {}
            2 if self.kind != kind => return Err(Fault::Check(5, 0x2604)),
            2 => self.release(who),
            3 => {
                self.warn_registrants(who, CLEARED);
                self.keys = [0; INITIATORS];
            }
            _ if takes_over && !is_valid => return Err(Fault::Check(5, 0x2400)),
            _ if !takes_over && other == 0 => return Err(Fault::Check(5, 0x2600)),
            _ if !takes_over && !self.keys.contains(&other) => return Err(Fault::Conflict),
            _ => {
                for victim in 0..INITIATORS {
                    let is_hit = self.keys[victim] != 0 && [0, self.keys[victim]].contains(&other);
                    if is_hit && victim != who {
                        self.attentions[victim].insert(PREEMPTED);
                    }
                    if is_hit && !(takes_over && victim == who) {
                        self.keys[victim] = 0;
                    }
                }
                if takes_over {
                    if self.kind != kind {
                        self.warn_registrants(who, RELEASED);
                    }
                    (self.kind, self.taker) = (kind, who);
                }
            }
        }
        if self.keys == [0; INITIATORS] {
            self.kind = 0;
        }
        self.generation += u32::from(![1, 2].contains(&action));
        Ok(())
    }
}

/// The generation, and the body.
async fn report(peer: &mut Peer, action: u8) -> (u32, Vec<u8>) {
    let data = peer.call(&[0x5e, action, 0, 0, 0, 0, 0, 64, 0, 0], &[], 1 << 14).await.unwrap();
    assert_eq!((&data[4..]).get_u32() as usize, data.len() - 8);
    ((&data[..]).get_u32(), data[8..].into())
}

async fn check_reports(peer: &mut Peer, model: &Model) {
    let (generation, keys) = report(peer, 0).await;
    let mut keys = Vec::from_iter(keys.chunks(8).map(|mut key| key.get_u64()));
    let mut expected = Vec::from_iter(model.keys.into_iter().filter(|key| *key != 0));
    [&mut keys, &mut expected].into_iter().for_each(|keys| keys.sort());
    assert_eq!((generation, keys), (model.generation, expected));

    let (_, held) = report(peer, 1).await;
    let held = (!held.is_empty()).then(|| ((&held[..]).get_u64(), held[13]));
    assert_eq!(held, (model.kind != 0).then(|| (model.holders_key(), model.kind)));

    let (mut rest, mut keys) = (&report(peer, 3).await.1[..], [0; INITIATORS]);
    while !rest.is_empty() {
        let entry = rest.split_off(..24 + (&rest[20..]).get_u32() as usize).unwrap();
        let port = str::from_utf8(&entry[28..]).unwrap().trim_end_matches('\0');
        let who =
            port.strip_prefix("iqn.test:").and_then(|it| it.strip_suffix(",i,0x800102030405"));
        let who: usize = who.unwrap().parse().unwrap();
        assert_eq!(entry[12..14], if model.holds(who) { [1, model.kind] } else { [0, 0] });
        keys[who] = (&entry[..]).get_u64();
    }
    assert_eq!(keys, model.keys);
}

#[test]
fn every_gateway_follows_the_model_as_soon_as_a_change_has_returned() {
    for seed in sim::seeds(10) {
        simulate_seed(seed, async |rig| {
            let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
            let mut peers = Vec::new();
            for who in 0..INITIATORS {
                peers.push(rig.gateways[who % 2].session(&who.to_string()).await);
            }
            for _ in 0..STEPS {
                let who = random.usize(..INITIATORS);
                if random.u8(..10) == 0 {
                    peers[who] = rig.gateways[random.usize(..2)].session(&who.to_string()).await;
                }
                let action = random.choice([0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 4, 5, 6, 6]).unwrap();
                let kind = if random.u8(..3) == 0 { model.kind } else { random.u8(1..=8) };
                let key = if random.u8(..8) == 0 { random.u64(..4) } else { model.keys[who] };
                let keys = [key, random.u64(..4)];
                let step = format!("{who} asks {action}, {kind}, {keys:?} of {model:?}");
                let outcome = peers[who].reserve(action, kind, keys).await;
                assert_eq!(outcome, model.apply(who, action, kind, keys), "{step}");
                for (who, peer) in peers.iter_mut().enumerate() {
                    let attentions = BTreeSet::from_iter(peer.attentions().await);
                    assert_eq!(attentions, std::mem::take(&mut model.attentions[who]), "{step}");
                    let refusal = |is_allowed: bool| (!is_allowed).then_some(Fault::Conflict);
                    assert_eq!(peer.read(0).await.err(), refusal(model.may_read(who)), "{step}");
                    assert_eq!(
                        peer.write(0, 1).await.err(),
                        refusal(model.may_write(who)),
                        "{step}"
                    );
                }
                check_reports(&mut peers[random.usize(..INITIATORS)], &model).await;
            }
        });
    }
}

#[test]
fn of_two_that_preempt_each_other_at_once_exactly_one_wins() {
    simulate(async |rig| {
        let [a, b] = &rig.gateways;
        let (mut one, mut two) = (a.session("one").await, b.session("two").await);
        for _ in 0..20 {
            for (peer, key) in [(&mut one, 11), (&mut two, 22)] {
                peer.attentions().await;
                peer.reserve(6, 0, [0, key]).await.unwrap();
            }
            let outcomes = tokio::join!(one.reserve(5, 3, [11, 22]), two.reserve(5, 3, [22, 11]));
            assert_ne!(outcomes.0.is_ok(), outcomes.1.is_ok());
        }
    });
}

#[test]
fn registrations_are_bounded_and_all_can_be_preempted_at_once() {
    simulate_seed(0, async |rig| {
        for number in 0..127 {
            let mut peer = rig.gateways[1].session(&format!("{number:0>200}")).await;
            peer.reserve(0, 0, [0, 7]).await.unwrap();
        }
        let mut last = rig.gateways[0].session("last").await;
        last.reserve(0, 0, [0, 8]).await.unwrap();
        let mut late = rig.gateways[1].session("late").await;
        assert_eq!(late.reserve(0, 0, [0, 9]).await, Err(Fault::Check(5, 0x5504)));
        last.reserve(5, 1, [8, 7]).await.unwrap();
        late.reserve(0, 0, [0, 9]).await.unwrap();
    });
}
