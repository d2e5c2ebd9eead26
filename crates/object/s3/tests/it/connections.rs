//! HTTP itself: reuse, `Expect`, and clients that are slow, silent, many or rude.

use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::request::{Form, get, head, put, split, tamper};
use crate::rig::{MIB, Setup, check, check_with};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn an_empty_put_and_then_a_full_one_are_both_told_to_continue() {
    check(async |rig| {
        let mut connection = rig.connect().await;
        for body in ["", "full", "", ""] {
            let wire = rig.wire(put("/box/key").header("expect", "100-continue").body(body));
            connection.exchange(split(&wire).0).await.unwrap().expect(100);
            connection.exchange(body.as_bytes()).await.unwrap().expect(200);
        }
    });
}

#[test]
fn a_refusal_comes_instead_of_continue_and_closes_the_connection() {
    check(async |rig| {
        let wire = rig.wire(put("/absent/key").header("expect", "100-continue").body("data"));
        let mut connection = rig.connect().await;
        let reply = connection.exchange(split(&wire).0).await.unwrap().refused(404, "NoSuchBucket");
        assert_eq!(reply.header("connection"), Some("close"));
        assert_eq!(connection.closed().await, 0);
    });
}

#[test]
fn a_refusal_reaches_a_client_that_sends_its_whole_body_first() {
    check(async |rig| {
        let request = put("/absent/key").form(Form::Unsigned).body(vec![0; 8 * MIB]);
        rig.send(request).await.refused(404, "NoSuchBucket");
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    check(async |rig| {
        let data = rig.noise(5 * MIB);
        rig.store("/box/large", &*data).await;
        let empty = put("/box/empty").header("expect", "100-continue");
        let requests =
            [head("/box/absent"), get("/box/large"), empty, get("/box/absent"), head("/box/large")];
        let mut connection = rig.connect().await;
        connection.write(&requests.map(|it| rig.wire(it)).concat()).await.unwrap();
        connection.head().await.unwrap().expect(404);
        assert!(connection.reply().await.unwrap().body == data);
        let mut reply = connection.reply().await.unwrap();
        if reply.status == 100 {
            reply = connection.reply().await.unwrap();
        }
        reply.expect(200);
        connection.reply().await.unwrap().refused(404, "NoSuchKey");
        connection.head().await.unwrap().expect(200);
    });
}

#[test]
fn a_body_that_is_cut_short_stores_nothing() {
    check(async |rig| {
        let wire = rig.wire(put("/box/key").form(Form::Unsigned).body("data"));
        let chunked =
            tamper(&wire, "content-length: 4\r\n\r\n", "transfer-encoding: chunked\r\n\r\n4\r\n");
        for wire in [&wire[..wire.len() - 1], &[&chunked, &b"\r\n"[..]].concat()] {
            let mut connection = rig.connect().await;
            connection.write(wire).await.unwrap();
            connection.0.shutdown().await.unwrap();
            connection.reply().await.unwrap().refused(400, "IncompleteBody");
        }
        rig.assert_absent("/box/key").await;
    });
}

#[test]
fn a_head_that_is_too_large_or_not_http_is_refused() {
    check(async |rig| {
        rig.send(get("/").header("cookie", "a".repeat(70_000))).await.expect(431);
        rig.send(get("/").headers(&[("cookie", "a"); 300])).await.expect(431);
        rig.send_raw(b"\x16\x03\x01 not HTTP\r\n\r\n").await.expect(400);
    });
}

#[test]
fn a_connection_that_completes_no_request_is_closed_after_a_minute() {
    check(async |rig| {
        let mut connection = rig.connect().await;
        for _ in 0..3 {
            rig.world.sleep(50 * SECOND).await;
            connection.exchange(&rig.wire(get("/"))).await.unwrap().expect(200);
        }
        let start = rig.world.elapsed();
        for piece in ["GET / HTTP/1.1\r\n", "a: b\r\n"] {
            rig.world.sleep(25 * SECOND).await;
            connection.write(piece.as_bytes()).await.unwrap();
        }
        assert_eq!(connection.closed().await, 0);
        assert!((59..=60).contains(&(rig.world.elapsed() - start).as_secs()));
    });
}

#[test]
fn a_slow_body_is_waited_for_and_a_trickle_is_not() {
    check(async |rig| {
        let wire = rig.wire(put("/box/key").body(vec![7; 100_000]));
        let (head, body) = split(&wire);
        for (piece_bytes, status) in [(10, 400), (10_000, 200)] {
            rig.assert_absent("/box/key").await;
            let mut connection = rig.connect().await;
            connection.write(head).await.unwrap();
            let mut answer = None;
            for piece in body.chunks(piece_bytes).take(10) {
                connection.write(piece).await.unwrap();
                answer = rig.client.timeout(25 * SECOND, connection.reply()).await.ok();
                if answer.is_some() {
                    break;
                }
            }
            let reply = answer.unwrap().unwrap().expect(status);
            assert_eq!(
                reply.all("Code").concat(),
                if status == 400 { "RequestTimeout" } else { "" }
            );
        }
    });
}

#[test]
fn a_reader_may_pause_but_not_for_ever() {
    check(async |rig| {
        rig.store("/box/key", rig.noise(9 * MIB)).await;
        for (pause, is_whole) in [(280 * SECOND, true), (320 * SECOND, false)] {
            let mut connection = rig.connect().await;
            connection.write(&rig.wire(get("/box/key"))).await.unwrap();
            rig.world.sleep(pause).await;
            assert_eq!(connection.reply().await.is_ok(), is_whole);
        }
    });
}

#[test]
fn at_the_limit_the_longest_idle_connection_gives_way_and_a_busy_one_does_not() {
    check_with(Setup { connections_max: 3, ..Setup::default() }, async |rig| {
        let wire = rig.wire(put("/box/key").header("expect", "100-continue").body("data"));
        let mut busy = rig.connect().await;
        busy.exchange(split(&wire).0).await.unwrap().expect(100);
        let mut older = rig.connect().await;
        rig.world.sleep(SECOND).await;
        let mut newer = rig.connect().await;
        rig.world.sleep(2 * SECOND).await;

        rig.send(get("/")).await.expect(200);
        assert!(older.exchange(&rig.wire(get("/"))).await.is_err());
        newer.exchange(&rig.wire(get("/"))).await.unwrap().expect(200);
        busy.exchange(b"data").await.unwrap().expect(200);
    });
}

#[test]
fn large_transfers_wait_for_memory_and_small_ones_pass() {
    check_with(Setup { buffered_bytes_max: 16 << 20, ..Setup::default() }, async |rig| {
        rig.store("/box/large", rig.noise(MIB)).await;
        let hog =
            put("/box/hog").header("expect", "100-continue").header("content-length", 1 << 30);
        let mut connection = rig.connect().await;
        connection.exchange(&rig.wire(hog)).await.unwrap().expect(100);
        rig.store("/box/small", "data").await;
        rig.send(get("/box/large")).await.refused(503, "SlowDown");
        drop(connection);
        rig.send(get("/box/large")).await.expect(200);
    });
}

#[test]
fn an_answer_holds_its_memory_until_it_has_been_read() {
    check_with(Setup { buffered_bytes_max: 4 << 20, ..Setup::default() }, async |rig| {
        rig.store("/box/key", rig.noise(4 * MIB)).await;
        let mut connection = rig.connect().await;
        connection.write(&rig.wire(get("/box/key"))).await.unwrap();
        let head = connection.head().await.unwrap();
        rig.send(get("/box/key")).await.refused(503, "SlowDown");
        connection.rest(head).await.unwrap();
        rig.send(get("/box/key")).await.expect(200);
    });
}
