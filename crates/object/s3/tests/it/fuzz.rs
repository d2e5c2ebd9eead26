//! Any bytes as a request. Most are signed afterwards, so that they reach the parsers behind the signature.

use std::time::SystemTime;

use shoal_fuzz::Inputs;

use crate::faults::FORMS;
use crate::reply::Reply;
use crate::request::{BOB, Request, checksum, etag, get, post, put, request};
use crate::rig::{Rig, START, check};
use crate::samples::{ACL, POLICY, SETTINGS, TAGGING, form, signing_fields};
use crate::uploads::manifest;

const ROUNDS: usize = 2500;
const ROUNDS_PER_WORLD: usize = 500;
/// An input's first byte. Those below this choose among [`FORMS`].
const ANONYMOUS: u8 = FORMS.len() as u8;
/// It goes on the wire as it is.
const RAW: u8 = ANONYMOUS + 1;
/// The conditions in the signed policy of a form.
const CONDITIONS: u8 = RAW + 1;
/// Stands for the URI of an upload that is under way.
const UPLOAD: &str = "/UPLOAD";

/// The method and the URI, a line for each header, a blank line, and the body.
fn spell(way: u8, Request { method, uri, headers, body, .. }: Request) -> Vec<u8> {
    let lines: String = headers.iter().map(|(name, it)| format!("{name}:{it}\n")).collect();
    [vec![way], format!("{method} {uri}\n{lines}\n").into(), body].concat()
}

fn read(input: &[u8], upload: &str) -> Request {
    let end = input.windows(2).position(|it| it == b"\n\n");
    let (head, body) = input.split_at(end.map_or(input.len(), |end| end + 2));
    let head = String::from_utf8_lossy(head);
    let (line, headers) = head.split_once('\n').unwrap_or((&head, ""));
    let (method, uri) = line.split_once(' ').unwrap_or((line, "/"));
    let headers = Vec::from_iter(headers.lines().filter_map(|line| line.split_once(':')));
    request(method, &uri.replacen(UPLOAD, upload, 1)).headers(&headers).body(body)
}

fn keyed_form(conditions: &str) -> Request {
    form(&[signing_fields(conditions), vec![("key", "k".into())]].concat(), b"data")
}

fn object_requests() -> Vec<Request> {
    let chunks = format!(
        "3\r\ndat\r\n1\r\na\r\n0\r\nx-amz-checksum-crc32:{}\r\n\r\n",
        checksum("crc32", b"data")
    );
    vec![
        get("/box/from?partNumber=1").header("if-none-match", etag(b"")),
        get("/box/from")
            .headers(&[("range", "bytes=1-2"), ("if-range", "Fri, 24 May 2013 00:00:00 GMT")]),
        get("/box/k?attributes")
            .headers(&[("x-amz-object-attributes", "ETag,ObjectParts"), ("x-amz-max-parts", "1")]),
        get("/box?list-type=2&max-keys=1&continuation-token=YQ&delimiter=o&prefix=f"),
        get("/box?delimiter=%2F&key-marker=k&max-keys=2&version-id-marker=null&versions"),
        get("/box?uploads&key-marker=a&max-uploads=1"),
        get("/?max-buckets=1&continuation-token=a&prefix=b"),
        put(&format!("{UPLOAD}&partNumber=1")).headers(&[
            ("x-amz-copy-source", "box/from"),
            ("x-amz-copy-source-range", "bytes=0-5"),
        ]),
        get(&format!("{UPLOAD}&max-parts=1&part-number-marker=0")),
        post(UPLOAD).header("x-amz-mp-object-size", 6).body(manifest([(1, &b"source"[..])])),
        put("/box/to?x-amz-meta-a=b").body("data"),
        put("/box/to")
            .headers(&[
                ("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
                ("x-amz-decoded-content-length", "4"),
                ("x-amz-trailer", "x-amz-checksum-crc32"),
                ("content-encoding", "aws-chunked"),
            ])
            .body(chunks),
        put("/box/k").headers(&[("x-amz-tagging", "a=b&c=d"), ("x-amz-grant-read", "id=\"bob\"")]),
        put("/box/k?tagging").body(TAGGING),
        put("/box/copy").header("x-amz-copy-source", "/box/k?versionId=null"),
        post("/box?delete").body(
            "<Delete><Quiet>true</Quiet><Object><Key>t&#111;</Key><VersionId>null</VersionId>\
             <Size>4</Size></Object></Delete>",
        ),
    ]
}

/// The settings, and what depends on them.
fn bucket_requests() -> Vec<Request> {
    let mut all = vec![put("/box?policy").body(POLICY), put("/box?acl").body(ACL)];
    all.extend(SETTINGS.map(|(name, body)| put(&format!("/box?{name}")).body(body)));
    all.extend([
        put("/box/k").headers(&[
            ("x-amz-object-lock-mode", "GOVERNANCE"),
            ("x-amz-object-lock-retain-until-date", "2020-01-01T00:00:00Z"),
        ]),
        put("/box/k?retention").body(
            "<Retention><Mode>GOVERNANCE</Mode>\
             <RetainUntilDate>2021-01-01T00:00:00Z</RetainUntilDate></Retention>",
        ),
        request("OPTIONS", "/box/k")
            .headers(&[("origin", "https://a.test"), ("access-control-request-method", "GET")]),
    ]);
    all
}

/// In an order in which each is served.
fn samples() -> Vec<Vec<u8>> {
    let (data, now) = (put("/box/to").body("some data"), SystemTime::UNIX_EPOCH + START);
    let conditions = r#"["starts-with", "$key", ""], ["content-length-range", 1, "9"]"#;
    let mut all = Vec::new();
    for (way, signing) in (0..).zip(FORMS) {
        all.push(spell(way, data.clone()));
        all.push([vec![RAW], data.clone().form(signing).wire(now)].concat());
    }
    all.push(spell(ANONYMOUS, keyed_form(conditions)));
    all.push([vec![CONDITIONS], conditions.into()].concat());
    all.extend(object_requests().into_iter().chain(bucket_requests()).map(|it| spell(0, it)));
    all.push(spell(ANONYMOUS, get("/old/k").header("host", "box.web.localhost")));
    all
}

/// Returns the URI of an upload.
async fn furnish(rig: &Rig) -> String {
    rig.store("/box/k", "data").await;
    rig.store("/box/from", "source").await;
    rig.start_upload("/box/key", &[]).await
}

/// Only raw bytes may go unanswered, since their head need not end.
async fn play(rig: &Rig, input: &[u8], upload: &str) -> Option<Reply> {
    let (way, rest) = input.split_first()?;
    let way = way % (CONDITIONS + 1);
    let wire = match way {
        ANONYMOUS => read(rest, upload).unsigned(),
        RAW => rest.to_vec(),
        CONDITIONS => keyed_form(&String::from_utf8_lossy(rest)).unsigned(),
        _ => rig.wire(read(rest, upload).form(FORMS[usize::from(way)])),
    };
    let mut connection = rig.connect().await;
    drop(connection.write(&wire).await);
    let Ok(head) = connection.head().await else {
        assert_eq!(way, RAW, "no answer to {}", wire.escape_ascii());
        return None;
    };
    let (status, headers) = (head.status, Vec::new());
    let reply = connection.rest(head).await.unwrap_or(Reply { status, headers, body: Vec::new() });
    assert!(status < 500 || status == 501, "{}\n{}", wire.escape_ascii(), reply.text());
    Some(reply)
}

#[test]
fn no_request_is_the_gateways_own_fault_or_harms_another_user() {
    let mut inputs = Inputs::new(samples(), ROUNDS);
    while !inputs.is_over() {
        check(async |rig| {
            rig.send(put("/apart").by(BOB)).await.expect(200);
            rig.send(put("/apart/witness").by(BOB).body("unharmed")).await.expect(200);
            let upload = furnish(&rig).await;
            for input in inputs.by_ref().take(ROUNDS_PER_WORLD) {
                play(&rig, &input, &upload).await;
            }
            let witness = rig.send(get("/apart/witness").by(BOB)).await.expect(200);
            assert_eq!(witness.text(), "unharmed");
        });
    }
}

mod kept {
    use super::*;

    #[test]
    fn every_sample_is_served() {
        check(async |rig| {
            let (upload, mut refused) = (furnish(&rig).await, Vec::new());
            for sample in samples() {
                let reply = play(&rig, &sample, &upload).await.unwrap();
                if reply.status >= 400 {
                    refused.push(format!("{}: {}", sample.escape_ascii(), reply.text()));
                }
            }
            assert_eq!(refused, [""; 0]);
        });
    }
}
