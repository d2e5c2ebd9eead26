//! Any bytes as a request to the admin port, with a session or without, and as the file of accounts.

use std::time::Duration;

use bytes::Bytes;
use shoal_buckets::{AccessKey, Buckets, Condition, NewUser};
use shoal_fuzz::Inputs;
use shoal_io::sim;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Account;
use crate::accounts::verify;
use crate::rig::{NODE, PASSWORD, Rig};

const ROUNDS: usize = 400;
const ROUNDS_PER_WORLD: usize = 500;
/// An input's first byte. The rest is a method and a target, lines of headers, a blank line and a body.
const LOGGED_IN: u8 = 0;
const ANONYMOUS: u8 = 1;
/// The rest is a file of accounts instead.
const ACCOUNTS: u8 = 2;
const FORMATS: u8 = 3;
/// Ann's password is `correct horse`.
const ACCOUNTS_FILE: &str = "[[account]]\nname = 'ann'\nhash = 'pbkdf2-sha256:1000:\
    000102030405060708090a0b0c0d0e0f:\
    c914cc4f06cc6e8f46d157e3a1b5aa7abceebb17bb0444cd4c4ac16ca2ae9864'\n";
/// A hash may ask for seconds of work, and no password is tried against such a one.
const HASH_ROUNDS_MAX: u32 = 10_000;
/// Stands for the number of the OSD.
const OSD: &str = "OSD";
const OPEN_ROUTES: [&str; 3] = ["openapi.json", "session", "downloads/"];

/// Under `/api/v1`, and in an order in which each succeeds.
const CALLS: [(&str, &str, &str); 33] = [
    ("GET", "status", ""),
    ("GET", "rates", ""),
    ("GET", "slow-requests", ""),
    ("POST", "scrub", ""),
    ("PUT", "noout", r#"{"on": true}"#),
    ("PUT", "hosts/node/maintenance", r#"{"on": false}"#),
    ("POST", "osds/OSD", r#"{"action": "in"}"#),
    ("GET", "osds/OSD/verdicts", ""),
    ("POST", "pools", r#"{"name": "p", "layout": "1x", "class": "ssd", "compression": "zstd"}"#),
    ("POST", "pools/data/images", r#"{"name": "a", "size_bytes": 4096}"#),
    ("PUT", "pools/data/images/a/size", r#"{"size_bytes": 8192}"#),
    ("POST", "pools/data/images/a/snapshots", r#"{"name": "s"}"#),
    ("GET", "pools/data/images?after=0", ""),
    ("DELETE", "pools/data/images/a/snapshots/s", ""),
    ("POST", "pools/data/images", r#"{"name": "b", "size_bytes": 1099511627776}"#),
    ("DELETE", "pools/data/images/b", ""),
    ("POST", "users", r#"{"id": "bob", "display_name": "Bob", "email": "b@a.test"}"#),
    ("PUT", "users/bob/quota", r#"{"bytes": 1, "objects": null, "buckets": 2}"#),
    ("POST", "users/bob/keys", ""),
    ("GET", "users", ""),
    ("POST", "buckets", r#"{"name": "new", "owner": "bob"}"#),
    ("GET", "buckets?after=a", ""),
    ("DELETE", "buckets/new", ""),
    ("PUT", "users/bob/suspended", r#"{"on": true}"#),
    ("DELETE", "users/bob", ""),
    ("GET", "buckets/box/objects?prefix=a%2F&after=a", ""),
    ("POST", "buckets/box/downloads", r#"{"key": "a/é"}"#),
    ("DELETE", "buckets/box/objects?key=a+b", ""),
    ("DELETE", "users/alice/keys?access_key=ALICE", ""),
    ("POST", "file-systems", r#"{"name": "f", "pool": "data"}"#),
    ("GET", "file-systems", ""),
    ("GET", "file-systems/f", ""),
    ("DELETE", "session", ""),
];

fn samples() -> Vec<Vec<u8>> {
    let lead = |way: u8, text: String| [vec![way], text.into()].concat();
    let calls = CALLS.map(|(method, path, body)| format!("{method} /api/v1/{path}\n\n{body}"));
    let login = format!(r#"{{"name": "ann", "password": "{PASSWORD}"}}"#);
    let open = [
        format!("POST /api/v1/session\norigin: https://{NODE}\n\n{login}"),
        "GET /metrics\nsec-fetch-site: none".into(),
        "GET /livez".into(),
        "GET /readyz".into(),
        "HEAD /main.js".into(),
    ];
    let calls = calls.into_iter().map(|text| lead(LOGGED_IN, text));
    calls.chain(open.map(|text| lead(ANONYMOUS, text))).collect()
}

#[derive(serde::Deserialize)]
struct Accounts {
    account: Vec<Account>,
}

/// Whether Ann can log in. What is read can be written again, and admits no other password.
fn check_accounts(bytes: &[u8]) -> bool {
    let parsed = shoal_toml::parse::<Accounts>(&String::from_utf8_lossy(bytes), &[]);
    let Ok(Accounts { account: accounts }) = parsed else { return false };
    let is_cheap = |account: &Account| {
        let written = serde_json::to_value(account).unwrap();
        assert_eq!(serde_json::from_value::<Account>(written.clone()).unwrap(), *account);
        let rounds = written["hash"].as_str().unwrap().split(':').nth(1).unwrap();
        rounds.parse::<u32>().unwrap() <= HASH_ROUNDS_MAX
    };
    if !accounts.iter().all(is_cheap) {
        return false;
    }
    assert_eq!(verify(accounts.clone(), "ann", "a wrong password"), None);
    verify(accounts, "ann", "correct horse").is_some()
}

/// Alice, with an object in the bucket `box`.
async fn furnish(rig: &Rig) {
    let (host, client) = (rig.admin.host.clone(), rig.admin.client.clone());
    let store = Buckets::open(host, client, Default::default()).await.unwrap();
    let key = Some(AccessKey { id: "ALICE".into(), secret: PASSWORD.into() });
    store.create_user(NewUser { id: "alice".into(), key, ..Default::default() }).await.unwrap();
    store.create_bucket("box", "alice", Default::default()).await.unwrap();
    let bucket = store.bucket("box").await.unwrap();
    let mut writer = bucket.writer("a/é".as_bytes(), &Default::default(), Some(4)).await.unwrap();
    writer.write(Bytes::from("data")).await.unwrap();
    writer.commit(Default::default(), Default::default(), &Condition::Always).await.unwrap();
}

/// Returns the whole answer.
async fn play(rig: &Rig, way: u8, input: &[u8]) -> String {
    let end = input.windows(2).position(|it| it == b"\n\n");
    let (head, body) = input.split_at(end.map_or(input.len(), |end| end + 2));
    let head = String::from_utf8_lossy(head).replacen(OSD, &rig.osd.0.to_string(), 1);
    let (line, headers) = head.split_once('\n').unwrap_or((&head, ""));
    let mut wire = format!("{line} HTTP/1.1\r\nhost: {NODE}\r\nconnection: close\r\n");
    // A session for each, since an input may end it.
    if way == LOGGED_IN {
        let token = rig.admin.sessions.borrow_mut().issue(rig.account.clone());
        wire += &format!("authorization: Bearer {token}\r\n");
    }
    wire.extend(headers.lines().filter(|it| it.contains(':')).flat_map(|it| [it, "\r\n"]));
    wire += &format!("content-length: {}\r\n\r\n", body.len());

    let (host, mut answer) = (&rig.admin.host, Vec::new());
    let mut stream = host.net().connect_plain(rig.port).await.unwrap();
    drop(stream.write_all(&[wire.as_bytes(), body].concat()).await);
    let read = host.timeout(Duration::from_secs(600), stream.read_to_end(&mut answer)).await;
    read.expect("the port hangs").unwrap();
    let answer = String::from_utf8_lossy(&answer).into_owned();
    let status = answer.get(9..12).unwrap_or_else(|| panic!("no answer to {wire}"));
    assert_ne!(status, "500", "{wire}{}\n{answer}", body.escape_ascii());
    if status.starts_with('2') {
        assert!(answer.contains("\r\nx-content-type-options: nosniff\r\n"), "{wire}{answer}");
        let route = line.split_once(' ').and_then(|(_, target)| target.strip_prefix("/api/v1/"));
        let is_open = route.is_none_or(|it| OPEN_ROUTES.iter().any(|open| it.starts_with(open)));
        assert!(is_open || way == LOGGED_IN, "a stranger is served: {wire}");
    }
    answer
}

#[test]
fn no_request_breaks_the_admin_port_or_gets_in_without_a_session() {
    let accounts = [&[ACCOUNTS][..], ACCOUNTS_FILE.as_bytes()].concat();
    let mut inputs = Inputs::new(samples().into_iter().chain([accounts.clone()]), ROUNDS);
    while !inputs.is_over() {
        sim::run(0, async |world| {
            let rig = Rig::new(&world).await;
            furnish(&rig).await;
            for input in inputs.by_ref().take(ROUNDS_PER_WORLD) {
                let Some((&way, rest)) = input.split_first() else { continue };
                match way % FORMATS {
                    ACCOUNTS => assert!(check_accounts(rest) || input != accounts),
                    way => drop(play(&rig, way, rest).await),
                }
            }
            let answer = play(&rig, LOGGED_IN, b"GET /api/v1/status").await;
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        });
    }
}

mod kept {
    use super::*;

    #[test]
    fn every_sample_succeeds() {
        sim::run(0, async |world| {
            let (rig, mut refused) = (Rig::new(&world).await, Vec::new());
            furnish(&rig).await;
            for sample in samples() {
                let answer = play(&rig, sample[0], &sample[1..]).await;
                if !answer.starts_with("HTTP/1.1 2") {
                    refused.push(format!("{}: {answer}", sample.escape_ascii()));
                }
            }
            assert_eq!(refused, [""; 0]);
        });
    }
}
