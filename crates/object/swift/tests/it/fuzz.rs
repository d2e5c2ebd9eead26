//! Any bytes as a request, with a token or without.

use shoal_fuzz::Inputs;
use tokio::io::AsyncReadExt;

use crate::rig::{Rig, START, check};
use crate::temporary;
use crate::wire::{Reply, Request, ask, begin};

const ROUNDS: usize = 2400;
/// A cluster lasts for so many, before the damage has left too little to work on.
const ROUNDS_PER_WORLD: usize = 300;
/// A manifest can describe far more than was stored.
const READ_BYTES_MAX: u64 = 1 << 20;
/// An input's first byte.
const AS_ALICE: u8 = 0;
const ANONYMOUS: u8 = 1;
/// It goes on the wire as it is.
const RAW: u8 = 2;
const WITNESS: &str = "/v1/AUTH_bob/apart/witness";

fn requests() -> Vec<Request> {
    let url = temporary::query("k", "GET", "box/key");
    vec![
        ask("GET /auth/v1.0").with("x-auth-user: alice:swift").with("x-auth-key: alice's secret"),
        ask("GET ?format=xml&prefix=b&delimiter=o&marker=a&end_marker=z&limit=5&reverse=on"),
        ask("GET box?path=s&marker=s/1&limit=2").with("accept: text/*;q=0.2, application/json;q=0.9"),
        ask("GET box?prefix=s&delimiter=/&format=json"),
        ask("POST").with("x-account-meta-a: b").with("x-remove-account-meta-c: d"),
        ask("PUT other").with("x-container-read: .r:*.a.org,.r:-b,bob:x,.rlistings").with("x-versions-location: old"),
        ask("POST box").with("x-history-location: old").with("x-container-meta-access-control-allow-origin: *"),
        ask("OPTIONS box/key").with("origin: http://a").with("access-control-request-method: GET"),
        ask("PUT box/new").with(&format!("x-delete-at: {}", START + 99)).with("content-type: a/b").body("data"),
        ask("POST box/key").with("x-delete-after: 9999").with("x-object-meta-a: b"),
        ask("PUT box/dynamic").with("x-object-manifest: box/s%2F"),
        ask("GET box/dynamic").with("range: bytes=1-5"),
        ask("GET box/key").with("range: bytes=0-1,-2,3-").with("if-none-match: \"a\", W/\"b\""),
        ask("HEAD box/key").with("if-modified-since: Sat, 01 Jan 2000 00:00:00 GMT"),
        ask("COPY box/key").with("destination: /box/c%20d").with("destination-account: AUTH_alice").with("range: bytes=1-"),
        ask("PUT box/static?multipart-manifest=put")
            .body(r#"[{"path":"/box/s/1","size_bytes":"10","range":"1-3"},{"path":"box/s/2","etag":null,"size_bytes":10}]"#),
        ask("GET box/static?multipart-manifest=get&format=raw"),
        ask("POST ?bulk-delete").with("accept: text/xml").body("box/new\n/box/c%20d\nother"),
        ask(&format!("GET box/key?{url}&filename=a.txt")),
        ask("GET box/key?temp_url_sig=sha1:AAAAAAAAAAAAAAAAAAAAAAAAAAA=&temp_url_expires=2030-01-01T00:00:00Z&temp_url_ip_range=10.0.0.0/8"),
    ]
}

/// The method and the target, a line for each header, a blank line, and the body.
fn spell(way: u8, Request { method, target, headers, body }: Request) -> Vec<u8> {
    let lines: String = headers.iter().map(|(name, it)| format!("{name}:{it}\n")).collect();
    [vec![way], format!("{method} {target}\n{lines}\n").into(), body].concat()
}

fn read(input: &[u8]) -> Request {
    let end = input.windows(2).position(|it| it == b"\n\n");
    let (head, body) = input.split_at(end.map_or(input.len(), |end| end + 2));
    let head = String::from_utf8_lossy(head);
    let (line, headers) = head.split_once('\n').unwrap_or((&head, ""));
    headers.lines().filter(|line| line.contains(':')).fold(ask(line), Request::with).body(body)
}

fn samples() -> Vec<Vec<u8>> {
    let mut all = Vec::from_iter(requests().into_iter().map(|it| spell(AS_ALICE, it)));
    let url = format!("GET box/key?{}", temporary::query("k", "GET", "box/key"));
    all.extend([spell(ANONYMOUS, ask(&url)), [vec![RAW], ask("GET /info").wire()].concat()]);
    all
}

/// Only raw bytes may go unanswered, since their head need not end.
async fn play(rig: &Rig, input: &[u8]) -> Option<Reply> {
    let (way, rest) = input.split_first()?;
    let way = way % (RAW + 1);
    let wire = match way {
        AS_ALICE => read(rest).with(&rig.alice).wire(),
        ANONYMOUS => read(rest).wire(),
        _ => rest.to_vec(),
    };
    let Ok((mut reply, stream)) = begin(rig.connect().await, &wire).await else {
        assert_eq!(way, RAW, "no answer to {}", wire.escape_ascii());
        return None;
    };
    let length: u64 = reply.header("content-length").map_or(0, |it| it.parse().unwrap());
    if !wire.trim_ascii_start().starts_with(b"HEAD") {
        // It may break off, as when a segment has changed.
        drop(stream.take(length.min(READ_BYTES_MAX)).read_to_end(&mut reply.body).await);
    }
    assert!(reply.status < 500 || reply.status == 501, "{}\n{}", wire.escape_ascii(), reply.text());
    // An object has an ETag, and whatever type it was given.
    let is_json = reply.header("content-type").is_some_and(|it| it.starts_with("application/json"))
        && reply.header("etag").is_none();
    let is_whole = length > 0 && reply.body.len() as u64 == length;
    if is_json && is_whole {
        reply.json();
    }
    Some(reply)
}

#[test]
fn no_request_makes_the_gateway_fail_or_harms_another_account() {
    let mut inputs = Inputs::new(samples(), ROUNDS);
    while !inputs.is_over() {
        check(async |rig| {
            rig.as_bob(ask("PUT /v1/AUTH_bob/apart")).await.is(201);
            rig.as_bob(ask(&format!("PUT {WITNESS}")).body("unharmed")).await.is(201);
            for path in ["old", "box/key", "box/s/1", "box/s/2"] {
                rig.store(path, if path == "old" { "" } else { "0123456789" }).await;
            }
            rig.send(ask("POST").with("x-account-meta-temp-url-key: k")).await.is(204);
            for request in requests() {
                let reply = play(&rig, &spell(AS_ALICE, request.clone())).await.unwrap();
                let is_forged = request.target.contains("sha1:");
                assert!(reply.status < 300 || is_forged, "{request:?}: {}", reply.text());
            }
            for input in inputs.by_ref().take(ROUNDS_PER_WORLD) {
                play(&rig, &input).await;
            }
            assert_eq!(rig.as_bob(ask(&format!("GET {WITNESS}"))).await.is(200).text(), "unharmed");
        });
    }
}
