//! Good requests, damaged at random. `SHOAL_FUZZ_ROUNDS` says how many.

use fastrand::Rng;

use crate::rig::{START, check_seed};
use crate::temporary;
use crate::wire::{Request, ask, exchange};

const ROUNDS: u64 = 3000;
/// A cluster lasts for so many, before the damage has left too little to work on.
const ROUNDS_PER_SEED: u64 = 300;
const SPLINTERS: [&str; 30] = [
    "%",
    "%00",
    "%ff",
    "%2F",
    "%0D%0A",
    "/",
    "//",
    "..",
    "-",
    ",",
    ":",
    "=",
    "&",
    "+",
    "*",
    "\"",
    "\\",
    "[",
    "{",
    "é",
    "猫",
    "0",
    "-1",
    "18446744073709551615",
    "99999999999999999999999",
    "9223372036854775807",
    "1e999",
    "null",
    ".r:",
    ";q=",
];

fn samples() -> Vec<Request> {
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

fn damage(text: &str, random: &mut Rng) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=characters.len());
        let end = characters.len().min(start + random.usize(..6));
        let new = match random.u8(..5) {
            0 => String::new(),
            1 => random.char('!'..='~').into(),
            2 => String::from_iter(&characters[start..end]).repeat(random.usize(2..400)),
            _ => SPLINTERS[random.usize(..SPLINTERS.len())].into(),
        };
        characters.splice(start..end, new.chars());
    }
    characters.into_iter().collect()
}

#[test]
fn no_damaged_request_makes_the_gateway_fail() {
    let rounds = std::env::var("SHOAL_FUZZ_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    for seed in 0..rounds.div_ceil(ROUNDS_PER_SEED) {
        check_seed(seed, async |rig| {
            let (mut random, samples) = (Rng::with_seed(seed), samples());
            for path in ["old", "box/key", "box/s/1", "box/s/2"] {
                rig.store(path, if path == "old" { "" } else { "0123456789" }).await;
            }
            rig.send(ask("POST").with("x-account-meta-temp-url-key: k")).await.is(204);
            for sample in &samples {
                let reply = rig.send(sample.clone()).await;
                assert!(
                    reply.status < 300 || sample.target.contains("sha1:"),
                    "{sample:?}: {}",
                    reply.text()
                );
            }
            for _ in 0..ROUNDS_PER_SEED {
                let mut request = samples[random.usize(..samples.len())].clone().with(&rig.alice);
                match random.usize(..request.headers.len() + 2) {
                    1 if !request.body.is_empty() => {
                        request.body =
                            damage(str::from_utf8(&request.body).unwrap(), &mut random).into();
                    }
                    0 | 1 => {
                        request.target = format!("/{}", damage(&request.target[1..], &mut random))
                    }
                    place => {
                        request.headers[place - 2].1 =
                            damage(&request.headers[place - 2].1, &mut random)
                    }
                }
                let reply = exchange(rig.connect().await, &request.wire()).await;
                let reply =
                    reply.unwrap_or_else(|error| panic!("seed {seed}: {request:?}: {error}"));
                assert!(reply.status < 500, "seed {seed}: {request:?}: {}", reply.text());
                if reply.header("content-type").is_some_and(|it| it.starts_with("application/json"))
                    && request.method != "HEAD"
                {
                    reply.json();
                }
            }
        });
    }
}
