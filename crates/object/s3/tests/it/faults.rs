//! A cluster that is full or failing, and requests that are garbled at random.

use std::collections::BTreeMap;

use shoal_client::model::Space;
use shoal_io::sim::seeds;
use shoal_s3::{Limits, Options};
use tokio::io::AsyncWriteExt;

use crate::request::{Form, Request, delete, escape, etag, get, post, put};
use crate::rig::{MIB, check, check_with};
use crate::uploads::manifest;

const FORMS: [Form; 6] = [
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
        check_with(seed, Options::default(), Limits::default(), async |rig| {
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

/// Garbles before signing, to reach the parsers behind the signature, and after.
#[test]
fn a_garbled_request_is_refused_or_served_but_never_breaks_the_gateway() {
    for seed in seeds(4) {
        check_with(seed, Options::default(), Limits::default(), async |rig| {
            let draw = |below: usize| rig.world.random_below(below as u64) as usize;
            let garble = |text: &str| {
                let mut characters = Vec::from_iter(text.chars());
                let place = draw(characters.len() + 1);
                let removed = place..characters.len().min(place + draw(4));
                let words =
                    ["", "0", "-", "é", "%", "%00", "<", "&", "/", ",", "99999999999999999999"];
                characters.splice(removed, words[draw(words.len())].chars());
                String::from_iter(characters)
            };
            rig.send(put("/apart")).await.expect(200);
            rig.store("/apart/witness", "unharmed").await;
            rig.store("/box/from", "source").await;
            let upload = rig.start_upload("/box/key", &[]).await;
            let samples = [
                get("/box/from?partNumber=1").header("if-none-match", etag(b"")),
                get("/box/from").headers(&[
                    ("range", "bytes=1-2"),
                    ("if-range", "Fri, 24 May 2013 00:00:00 GMT"),
                ]),
                get("/box?list-type=2&max-keys=1&continuation-token=YQ&delimiter=o&prefix=f"),
                get("/box?uploads&key-marker=a&upload-id-marker=00&max-uploads=1"),
                get("/?max-buckets=1&continuation-token=a&prefix=b"),
                get(&format!("{upload}&max-parts=1&part-number-marker=0")),
                put(&format!("{upload}&partNumber=1")).headers(&[
                    ("x-amz-copy-source", "box/from"),
                    ("x-amz-copy-source-range", "bytes=0-5"),
                ]),
                put("/box/to?x-amz-meta-a=b")
                    .header("x-amz-decoded-content-length", 4)
                    .body("data"),
                put("/box/to").header("x-amz-trailer", "x-amz-checksum-crc32").body("data"),
                post(&upload)
                    .header("x-amz-mp-object-size", 1)
                    .body(manifest([(1, &b"source"[..])])),
                post("/box?delete").body("<Delete><Object><Key>t&#111;</Key></Object></Delete>"),
            ];
            for _ in 0..500 {
                let mut request =
                    samples[draw(samples.len())].clone().form(FORMS[draw(FORMS.len())]);
                let target = draw(4);
                match (target, request.uri.rsplit_once('='), request.headers.last_mut()) {
                    (0, Some((start, value)), _) => {
                        request.uri = format!("{start}={}", escape(&garble(value)))
                    }
                    (1, _, Some((_, value))) => *value = garble(value),
                    (2, ..) => request.body = garble(str::from_utf8(&request.body).unwrap()).into(),
                    _ => {}
                }
                let mut wire = String::from_utf8_lossy(&rig.wire(request)).into_owned();
                if target == 3 {
                    wire = garble(&wire);
                }
                let mut connection = rig.connect().await;
                connection.write(wire.as_bytes()).await.unwrap();
                if let Ok(reply) = connection.head().await {
                    assert!(
                        reply.status < 500 || reply.status == 501,
                        "{} for {wire}",
                        reply.status
                    );
                }
                let _ = connection.0.shutdown().await;
            }
            assert_eq!(rig.fetch("/apart/witness").await, b"unharmed");
        });
    }
}
