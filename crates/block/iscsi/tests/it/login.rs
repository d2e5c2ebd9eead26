//! Who may log in, what is agreed, and what discovery shows.

use md5::{Digest, Md5};
use shoal_iscsi::{Admission, Credential, Error, Reach};

use crate::peer::{Pdu, Peer, cdb, text};
use crate::rig::{Gateway, Rig, TARGET, disk, simulate};

const SECRET: &str = "the initiator's secret";
const MUTUAL_SECRET: &str = "the target's secret";

fn names(initiator: &str) -> String {
    format!("InitiatorName=iqn.test:{initiator} TargetName={TARGET}")
}

fn credential(user: &str, secret: &str) -> Option<Credential> {
    Some(Credential::new(user.into(), secret.into()).unwrap())
}

fn list(items: &str) -> Vec<String> {
    items.split_whitespace().map(Into::into).collect()
}

fn response(algorithm: &str, id: u8, secret: &str, challenge: &str) -> String {
    let input = [&[id], secret.as_bytes(), &hex::decode(&challenge[2..]).unwrap()].concat();
    match algorithm {
        "5" => format!("0x{}", hex::encode(Md5::digest(&input))),
        _ => format!("0x{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, &input))),
    }
}

/// Also gives the right response for `secret`.
async fn challenged(rig: &Rig, algorithms: &str, secret: &str) -> (Peer, String) {
    let mut peer = rig.gateways[0].connect();
    let first = text(&format!("{} AuthMethod=None,CHAP", names("one")));
    assert_eq!(peer.login_step(0x81, &first).await, Ok(0));
    assert_eq!(peer.keys["AuthMethod"], "CHAP");
    assert_eq!(peer.login_step(0x81, &text(&format!("CHAP_A={algorithms}"))).await, Ok(0));
    let [algorithm, id, challenge] = ["CHAP_A", "CHAP_I", "CHAP_C"].map(|key| &peer.keys[key]);
    let response = response(algorithm, id.parse().unwrap(), secret, challenge);
    (peer, response)
}

async fn demand_chap(rig: &Rig, mutual: Option<Credential>) {
    let admission = Admission { chap: credential("ann", SECRET), mutual, ..Admission::default() };
    rig.catalog.set_admission(TARGET, admission).await.unwrap();
}

#[test]
fn each_key_gets_the_answer_that_its_rule_gives() {
    simulate(async |rig| {
        let offers = [
            ("HeaderDigest", "SHA1,CRC32C,None", "CRC32C"),
            ("DataDigest", "SHA1", "Reject"),
            ("MaxBurstLength", "0x100000", "1048576"),
            ("FirstBurstLength", "1048576", "262144"),
            ("MaxRecvDataSegmentLength", "512", "262144"),
            ("InitialR2T", "No", "Yes"),
            ("ImmediateData", "No", "No"),
            ("DataPDUInOrder", "Perhaps", "Reject"),
            ("MaxConnections", "8", "1"),
            ("MaxOutstandingR2T", "0", "Reject"),
            ("ErrorRecoveryLevel", "2", "0"),
            ("DefaultTime2Wait", "2", "2"),
            ("X-com.example.colour", "blue", "NotUnderstood"),
        ];
        let keys: String = offers.iter().map(|(key, value, _)| format!("{key}={value} ")).collect();
        let peer = rig.gateways[0].session_with("one", &keys).await;
        for (key, _, answer) in offers {
            assert_eq!(peer.keys[key], answer, "{key}");
        }
        assert_eq!(peer.keys["TargetPortalGroupTag"], "1");
    });
}

#[test]
fn after_the_login_only_the_size_of_a_segment_can_change() {
    simulate(async |rig| {
        let mut peer = rig.gateways[0].session_with("one", "X#NodeArchitecture=test").await;
        assert!(!peer.keys.contains_key("X#NodeArchitecture"));
        let keys =
            text("MaxRecvDataSegmentLength=1024 MaxBurstLength=512 X-com.example.colour=blue");
        let request = peer.numbered(Pdu::new(0x04, 0x80, &keys).with_word(20, u32::MAX));
        peer.send(&request).await;
        let expected = text("MaxBurstLength=Reject X-com.example.colour=NotUnderstood");
        assert_eq!(peer.receive().await.unwrap().data, expected);
        peer.begin(&cdb(0x88, 0, 0, 4), &[], 2048).await;
        assert_eq!(peer.receive().await.unwrap().data.len(), 1024);
    });
}

#[test]
fn a_login_may_be_continued_in_the_middle_of_a_key() {
    simulate(async |rig| {
        let (mut peer, keys) = (rig.gateways[0].connect(), text(&names("one")));
        assert_eq!(peer.login_step(0x44, &keys[..5]).await, Ok(0x04));
        assert_eq!(peer.login_step(0x87, &keys[5..]).await, Ok(0x87));
        assert_eq!(peer.attentions().await, [0x2900]);
    });
}

#[test]
fn a_bad_login_is_told_why_and_cut_off() {
    simulate(async |rig| {
        let good = names("one");
        for (flags, keys, status) in [
            (0x87, "InitiatorName=iqn.test:one TargetName=iqn.test:absent", 0x203),
            (0x87, "InitiatorName=iqn.test:one", 0x207),
            (0x87, &format!("TargetName={TARGET}"), 0x207),
            (0x87, &names(&"x".repeat(300)), 0x207),
            (0x87, &format!("{good} SessionType=Odd"), 0x209),
            (0x87, &format!("{good} {good}"), 0x200),
            (0x87, &format!("{good} bare"), 0x200),
            (0x81, &format!("{good} AuthMethod=KRB5"), 0x201),
            (0x84, &good, 0x200),
            (0x0c, &good, 0x200),
        ] {
            let mut peer = rig.gateways[0].connect();
            assert_eq!(peer.login_step(flags, &text(keys)).await, Err(status), "{keys}");
            assert!(peer.is_cut_off().await);
        }
        let mut peer = rig.gateways[0].connect();
        peer.begin_write(0, 1).await;
        assert!(peer.is_cut_off().await);
        assert_eq!(rig.stored(0).await, 0);
    });
}

#[test]
fn an_initiator_must_be_on_each_list_and_without_lists_only_a_loopback_gateway_admits_it() {
    simulate(async |rig| {
        let public = &Gateway::new(rig.world.host("public"), &rig.model, Reach::Network);
        for (gateway, initiators, networks, name, address, is_admitted) in [
            (&rig.gateways[0], "", "", "one", "127.0.0.1", true),
            (public, "", "", "one", "127.0.0.1", false),
            (public, "", "", "one", "10.0.0.1", false),
            (public, "iqn.test:ONE", "", "One", "10.0.0.1", true),
            (&rig.gateways[0], "iqn.test:one", "", "two", "127.0.0.1", false),
            (public, "", "10.0.0.7/24", "two", "[::ffff:10.0.0.1]", true),
            (public, "", "10.0.0.0/24 ::1", "two", "10.0.1.1", false),
            (public, "iqn.test:one", "10.0.0.1", "one", "10.0.0.1", true),
            (public, "iqn.test:one", "10.0.0.1", "one", "10.0.0.2", false),
            (public, "iqn.test:one", "10.0.0.1", "two", "10.0.0.1", false),
        ] {
            let (initiators, networks) = (list(initiators), list(networks));
            let admission = Admission { initiators, networks, ..Admission::default() };
            rig.catalog.set_admission(TARGET, admission.clone()).await.unwrap();
            let outcome = gateway.connect_from(address).log_in(&names(name)).await;
            assert_eq!(outcome.err(), (!is_admitted).then_some(0x202), "{admission:?}, {address}");
            let shown = discover(gateway.connect_from(address), name).await;
            assert_eq!(shown.len(), 2 * usize::from(is_admitted));
        }
    });
}

async fn discover(mut peer: Peer, name: &str) -> Vec<String> {
    let keys = "SessionType=Discovery MaxRecvDataSegmentLength=512";
    peer.log_in(&format!("InitiatorName=iqn.test:{name} {keys}")).await.unwrap();
    let (mut request, mut tag, mut answer) = (text("SendTargets=All"), u32::MAX, Vec::new());
    loop {
        let pdu = peer.numbered(Pdu::new(0x04, 0x80, &request).with_word(20, tag));
        peer.send(&pdu).await;
        let reply = peer.receive().await.unwrap();
        answer.extend(&reply.data);
        if reply.header[1] == 0x80 {
            break;
        }
        (request, tag) = (Vec::new(), reply.word(20));
    }
    peer.begin_write(0, 1).await;
    assert_eq!(peer.receive().await.unwrap().header[0], 0x3f, "discovery takes no commands");
    list(&String::from_utf8(answer).unwrap().replace('\0', " "))
}

#[test]
fn a_long_list_of_targets_comes_in_parts() {
    simulate(async |rig| {
        for number in 10..30 {
            let spec = format!("data/{number}").parse().unwrap();
            rig.images.create(&spec, 4096).await.unwrap();
            rig.catalog
                .add(&format!("{TARGET}{number}"), &[spec], Admission::default())
                .await
                .unwrap();
        }
        let pairs = discover(rig.gateways[0].connect(), "one").await;
        assert_eq!(
            pairs[40..],
            list(&format!("TargetName={TARGET}29 TargetAddress=127.0.0.1:3260,1"))
        );
    });
}

#[test]
fn chap_proves_both_sides_with_either_digest() {
    simulate(async |rig| {
        demand_chap(&rig, credential("shoal", MUTUAL_SECRET)).await;
        for (offered, chosen) in [("5", "5"), ("8,7,6,5", "7")] {
            let (mut peer, proof) = challenged(&rig, offered, SECRET).await;
            let keys = format!("CHAP_N=ann CHAP_R={proof} CHAP_I=9 CHAP_C=0bAQIDBA==");
            assert_eq!(peer.login_step(0x81, &text(&keys)).await, Ok(0x81));
            assert_eq!(peer.keys["CHAP_N"], "shoal");
            assert_eq!(peer.keys["CHAP_R"], response(chosen, 9, MUTUAL_SECRET, "0x01020304"));
            peer.log_in("").await.unwrap();
            assert_eq!(peer.attentions().await, [0x2900]);
        }
    });
}

#[test]
fn chap_refuses_a_wrong_proof_and_every_way_around_it() {
    simulate(async |rig| {
        demand_chap(&rig, credential("shoal", MUTUAL_SECRET)).await;
        let (_, earlier) = challenged(&rig, "5", SECRET).await;
        for (secret, flags, keys) in [
            (MUTUAL_SECRET, 0x81, "CHAP_N=ann CHAP_R=PROOF CHAP_I=1 CHAP_C=0x01"),
            (SECRET, 0x81, "CHAP_N=bob CHAP_R=PROOF"),
            (SECRET, 0x81, "CHAP_N=ann CHAP_R=0x"),
            (SECRET, 0x81, &format!("CHAP_N=ann CHAP_R={earlier}")),
            (SECRET, 0x81, "CHAP_N=ann CHAP_R=PROOF CHAP_I=1 CHAP_C=OWN"),
            (SECRET, 0x81, "AuthMethod=None"),
            (SECRET, 0x87, ""),
        ] {
            let (mut peer, proof) = challenged(&rig, "5", secret).await;
            let keys = keys.replace("PROOF", &proof).replace("OWN", &peer.keys["CHAP_C"]);
            assert_eq!(peer.login_step(flags, &text(&keys)).await, Err(0x201), "{keys}");
            assert!(!peer.keys.contains_key("CHAP_R") && peer.is_cut_off().await);
        }
        for (flags, more) in [(0x83, ""), (0x83, "AuthMethod=None"), (0x87, "AuthMethod=CHAP")] {
            let keys = text(&format!("{} {more}", names("one")));
            assert_eq!(rig.gateways[0].connect().login_step(flags, &keys).await, Err(0x201));
        }
        demand_chap(&rig, None).await;
        let (mut peer, proof) = challenged(&rig, "5", SECRET).await;
        let keys = text(&format!("CHAP_N=ann CHAP_R={proof} CHAP_I=1 CHAP_C=0x01"));
        assert_eq!(peer.login_step(0x81, &keys).await, Err(0x201));
    });
}

#[test]
fn a_target_is_checked_when_it_is_added_and_never_shows_its_secrets() {
    simulate(async |rig| {
        let add = async |name, admission| rig.catalog.add(name, &[disk()], admission).await;
        for name in [TARGET, "iqn.test:same-image"] {
            assert!(matches!(add(name, Admission::default()).await, Err(Error::Exists(_))));
        }
        let (chap, none) = (credential("ann", SECRET), Admission::default);
        for (name, admission) in [
            ("disk", none()),
            ("iqn.a b", none()),
            ("iqn.a", Admission { networks: list("10.0.0.0/33"), ..none() }),
            ("iqn.a", Admission { mutual: chap.clone(), ..none() }),
            ("iqn.a", Admission { mutual: chap.clone(), chap: chap.clone(), ..none() }),
        ] {
            assert!(matches!(add(name, admission).await, Err(Error::Invalid(_))));
        }
        assert!(Credential::new("ann".into(), "short".into()).is_err());
        assert_eq!(format!("{chap:?}"), r#"Some(Credential { user: "ann", .. })"#);
    });
}

#[test]
fn a_discovery_that_insists_on_chap_may_prove_the_secret_of_any_target_that_admits_it() {
    simulate(async |rig| {
        demand_chap(&rig, None).await;
        for (user, initiators) in [("bob", ""), ("eve", "iqn.test:two")] {
            let image = format!("data/{user}").parse().unwrap();
            rig.images.create(&image, 512).await.unwrap();
            let admission = Admission {
                initiators: list(initiators),
                chap: credential(user, &user.repeat(4)),
                mutual: credential("target", MUTUAL_SECRET),
                ..Admission::default()
            };
            rig.catalog.add(&format!("iqn.test:{user}"), &[image], admission).await.unwrap();
        }
        for (user, secret, more, outcome) in [
            ("ann", SECRET, "", Ok(0x81)),
            ("bob", "bobbobbobbob", "CHAP_I=7 CHAP_C=0x0102", Ok(0x81)),
            ("bob", SECRET, "", Err(0x201)),
            ("eve", "eveeveeveeve", "", Err(0x201)),
        ] {
            let mut peer = rig.gateways[0].connect();
            let first = text("InitiatorName=iqn.test:one SessionType=Discovery AuthMethod=CHAP");
            assert_eq!(peer.login_step(0x81, &first).await, Ok(0));
            assert_eq!(peer.login_step(0x81, &text("CHAP_A=5")).await, Ok(0));
            let proof =
                response("5", peer.keys["CHAP_I"].parse().unwrap(), secret, &peer.keys["CHAP_C"]);
            let last = text(&format!("CHAP_N={user} CHAP_R={proof} {more}"));
            assert_eq!(peer.login_step(0x81, &last).await, outcome, "{user}");
            if !more.is_empty() {
                assert_eq!(peer.keys["CHAP_R"], response("5", 7, MUTUAL_SECRET, "0x0102"));
            }
            if outcome.is_ok() {
                peer.log_in("").await.unwrap();
            }
        }
        let either = text("InitiatorName=iqn.test:one SessionType=Discovery AuthMethod=CHAP,None");
        assert_eq!(rig.gateways[0].connect().login_step(0x81, &either).await, Ok(0x81));
    });
}
