//! A cluster that is full or failing.

use std::collections::BTreeMap;

use shoal_client::model::Space;
use shoal_io::sim::seeds;

use crate::request::{Form, Request, delete, get, post, put};
use crate::rig::{MIB, Setup, check, check_with};
use crate::uploads::manifest;

pub const FORMS: [Form; 6] = [
    Form::Hashed,
    Form::Unsigned,
    Form::Presigned(60),
    Form::SignedChunks,
    Form::SignedTrailer,
    Form::UnsignedTrailer,
];

#[test]
fn a_full_cluster_refuses_writes_and_still_reads_and_deletes() {
    check(async |rig| {
        for (path, length) in [("/box/tiny", 1), ("/box/large", MIB), ("/box/listed", MIB)] {
            rig.store(path, rig.noise(length)).await;
        }
        let upload = rig.start_upload("/box/key", &[]).await;
        let part = put(&format!("{upload}&partNumber=1")).body("part");
        rig.send(part.clone()).await.expect(200);
        rig.model.set_space(Space::Full);
        for write in [
            put("/box/new").body("tiny"),
            put("/box/new").body(vec![0; 13 * MIB]),
            put("/box/new").header("x-amz-copy-source", "box/large"),
            post("/box/new?uploads"),
            part,
            put("/new"),
        ] {
            let reply = rig.send(write).await.refused(507, "InsufficientStorage");
            assert!(reply.one("Message").contains("the cluster is full"));
        }
        assert_eq!(rig.fetch("/box/large").await.len(), MIB);
        for path in ["/box/tiny", "/box/large", &upload] {
            rig.remove(path).await;
        }
        let list = post("/box?delete").body("<Delete><Object><Key>listed</Key></Object></Delete>");
        assert_eq!(rig.send(list).await.one("Deleted"), "<Key>listed</Key>");
        rig.remove("/box").await;
    });
}

#[test]
fn a_read_that_fails_midway_breaks_the_connection() {
    check(async |rig| {
        rig.store("/box/key", rig.noise(25 * MIB)).await;
        let mut connection = rig.connect().await;
        connection.write(&rig.wire(get("/box/key"))).await.unwrap();
        let head = connection.head().await.unwrap().expect(200);
        rig.model.set_faults_per_1000(1000);
        assert!(connection.rest(head).await.is_err());
        rig.send(get("/box/key")).await.refused(503, "ServiceUnavailable");
    });
}

/// What one key may hold. A write that failed may have happened, or may happen at any later time.
struct Possible {
    acknowledged: Option<Vec<u8>>,
    doubtful: Vec<Option<Vec<u8>>>,
}

#[test]
fn through_faults_a_key_holds_what_was_last_acknowledged() {
    for seed in seeds(6) {
        check_with(Setup { seed, ..Setup::default() }, async |rig| {
            let draw = |below: usize| rig.world.random_below(below as u64) as usize;
            let send = async |request| {
                rig.connect_to(draw(2)).await.exchange(&rig.wire(request)).await.unwrap()
            };
            let (mut keys, mut reads) = (BTreeMap::new(), 0);
            rig.model.set_faults_per_1000(seed % 3 * 15);
            for _ in 0..200 {
                let path = format!("/box/{}", draw(12));
                let fresh = Possible { acknowledged: None, doubtful: Vec::new() };
                let key = keys.entry(path.clone()).or_insert(fresh);
                let data = rig.noise(draw([10, 5000, 50_000][draw(3)]));
                let with_data = |request: Request| Request {
                    chunk_bytes: 500 + draw(10_000),
                    ..request.form(FORMS[draw(FORMS.len())]).body(&*data)
                };
                let (reply, written) = match draw(6) {
                    0 => (send(delete(&path)).await, None),
                    1 | 2 => (send(with_data(put(&path))).await, Some(data)),
                    3 => {
                        let created = send(post(&format!("{path}?uploads"))).await;
                        let Some(id) = created.all("UploadId").pop() else { continue };
                        let upload = format!("{path}?uploadId={id}");
                        if send(with_data(put(&format!("{upload}&partNumber=1")))).await.status
                            != 200
                        {
                            continue;
                        }
                        (send(post(&upload).body(manifest([(1, &data[..])]))).await, Some(data))
                    }
                    _ => {
                        let reply = send(get(&path)).await;
                        let seen = match reply.status {
                            503 => continue,
                            404 => None,
                            _ => Some(reply.expect(200).body),
                        };
                        assert!(seen == key.acknowledged || key.doubtful.contains(&seen), "{path}");
                        reads += 1;
                        continue;
                    }
                };
                if matches!(reply.status, 200 | 204) {
                    key.acknowledged = written;
                } else {
                    reply.refused(503, "ServiceUnavailable");
                    key.doubtful.push(written);
                }
            }
            assert!(reads > 20);
        });
    }
}
