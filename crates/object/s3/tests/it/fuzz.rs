//! Mangled requests that are signed afterwards, so that they reach the parsers behind the signature.
//! `SHOAL_FUZZ_ROUNDS` makes it longer.

use shoal_io::sim::World;
use tokio::io::AsyncWriteExt;

use crate::faults::FORMS;
use crate::request::{Form, Request, escape, etag, get, post, put, request, split};
use crate::rig::{Setup, check_with};
use crate::samples::{ACL, POLICY, SETTINGS, TAGGING, form, signing_fields};
use crate::uploads::manifest;

const SCRAPS: [&str; 20] = [
    "",
    "<",
    ">",
    "</",
    "&",
    "&#0;",
    "<![CDATA[",
    "\"",
    "é",
    "-1",
    "99999999999999999999",
    "=",
    ",",
    ";",
    "*",
    "%",
    "/",
    "\r\n",
    "${",
    "0",
];
const ROUNDS_PER_WORLD: u64 = 2000;

fn rounds() -> u64 {
    std::env::var("SHOAL_FUZZ_ROUNDS").map_or(2 * ROUNDS_PER_WORLD, |it| it.parse().unwrap())
}

fn corpus() -> Vec<Request> {
    let retention = "<Retention><Mode>GOVERNANCE</Mode><RetainUntilDate>2020-01-01T00:00:00Z</RetainUntilDate></Retention>";
    let deletion = "<Delete><Quiet>true</Quiet><Object><Key>k</Key><VersionId>null</VersionId><Size>1</Size></Object></Delete>";
    let fields = [
        signing_fields(r#"["starts-with", "$key", ""], ["eq", "$tagging", ""]"#),
        vec![("key", "k".into())],
    ]
    .concat();
    let mut all =
        Vec::from_iter(SETTINGS.map(|(name, body)| put(&format!("/box?{name}")).body(body)));
    all.extend([
        put("/box?policy").body(POLICY),
        put("/box?acl").body(ACL),
        put("/box/k?tagging").body(TAGGING),
        put("/box/k?retention").body(retention),
        post("/box?delete").body(deletion),
        put("/box/k").headers(&[
            ("x-amz-tagging", "a=b&c=d"),
            ("x-amz-grant-read", "id=\"bob\", emailAddress=a"),
        ]),
        put("/box/k").headers(&[
            ("x-amz-object-lock-mode", "GOVERNANCE"),
            ("x-amz-object-lock-retain-until-date", "2020-01-01T00:00:00Z"),
        ]),
        put("/box/k").body("some data, in chunks").form(Form::UnsignedTrailer),
        put("/box/copy").header("x-amz-copy-source", "/box/k?versionId=null"),
        get("/box?delimiter=%2F&key-marker=k&max-keys=2&version-id-marker=null&versions"),
        get("/box/k?attributes")
            .headers(&[("x-amz-object-attributes", "ETag,ObjectParts"), ("x-amz-max-parts", "1")]),
        get("/old/k").headers(&[("host", "box.web.localhost"), ("range", "bytes=0-1")]),
        request("OPTIONS", "/box/k")
            .headers(&[("origin", "https://a.test"), ("access-control-request-method", "GET")]),
        form(&fields, b"data"),
    ]);
    all
}

fn mangle(world: &World, bytes: &[u8]) -> Vec<u8> {
    let below = |bound: usize| world.random_below(bound as u64) as usize;
    let mut bytes = bytes.to_vec();
    for _ in 0..1 + below(2) {
        let (start, from) = (below(bytes.len() + 1), below(bytes.len() + 1));
        let scrap = match below(4) {
            0 => bytes[from..bytes.len().min(from + below(60))].to_vec(),
            _ => SCRAPS[below(SCRAPS.len())].into(),
        };
        bytes.splice(start..bytes.len().min(start + below(4)), scrap);
    }
    bytes
}

#[test]
fn a_mangled_document_header_or_form_is_never_the_gateways_own_fault() {
    for seed in 0..rounds().div_ceil(ROUNDS_PER_WORLD) {
        check_with(Setup { seed, ..Setup::default() }, async |rig| {
            let (world, corpus, mut served) = (&rig.world, corpus(), 0);
            let text = |old: &str| {
                String::from_utf8_lossy(&mangle(world, old.as_bytes())).replace(['\r', '\n'], "")
            };
            rig.store("/box/k", "data").await;
            for _ in 0..ROUNDS_PER_WORLD {
                let mut request = corpus[world.random_below(corpus.len() as u64) as usize].clone();
                let place = world.random_below(request.headers.len() as u64 + 1) as usize;
                match request.headers.get_mut(place) {
                    Some((_, value)) => *value = text(value),
                    None if request.body.is_empty() => {
                        request.uri = format!("/{}", text(&request.uri[1..]))
                    }
                    None => request.body = mangle(world, &request.body),
                }
                let is_chunked = request.form == Form::UnsignedTrailer;
                let mut wire = rig.wire(request);
                if is_chunked {
                    let (head, body) = split(&wire);
                    let mut mangled = mangle(world, body);
                    mangled.resize(body.len(), b'\n');
                    wire = [head, &mangled].concat();
                }
                let reply = rig.send_raw(&wire).await;
                assert!(
                    reply.status < 500 || reply.status == 501,
                    "{}\n{}",
                    String::from_utf8_lossy(&wire),
                    reply.text()
                );
                served += u64::from(reply.status < 400);
            }
            assert!(served > ROUNDS_PER_WORLD / 50, "only {served} were served");
        });
    }
}

/// Garbles before signing, to reach the parsers behind the signature, and after.
#[test]
fn a_garbled_request_is_refused_or_served_but_never_breaks_the_gateway() {
    for seed in 0..rounds() / 1000 {
        check_with(Setup { seed, ..Setup::default() }, async |rig| {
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
