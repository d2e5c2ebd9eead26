//! Writing, reading and deleting objects.

use futures_util::future::join_all;

use crate::request::{Form, checksum, delete, escape, etag, get, head, path, post, put, tamper};
use crate::rig::{MIB, check};

const PAST: &str = "Thu, 23 May 2013 00:00:00 GMT";

#[test]
fn an_object_comes_back_with_its_headers() {
    check(async |rig| {
        let headers = [
            ("cache-control", "max-age=60"),
            ("content-disposition", "attachment; filename=\"ü.txt\""),
            ("content-encoding", "deflate, gzip"),
            ("content-language", "de"),
            ("content-type", "text/plain"),
            ("expires", "0"),
            ("x-amz-meta-colour", "red  and <blue>"),
            ("x-amz-meta-empty", ""),
        ];
        for length in [0, 1, 4096, 4097, 4 * MIB, 4 * MIB + 1] {
            let data = rig.noise(length);
            rig.send(put("/box/key").headers(&headers).body(&*data)).await.expect(200);
            let (read, described) =
                (rig.send(get("/box/key")).await, rig.send(head("/box/key")).await);
            assert!(read.body == data);
            for reply in [read.expect(200), described.expect(200)] {
                assert_eq!(reply.header("etag").unwrap(), etag(&data));
                assert_eq!(reply.header("content-length").unwrap(), length.to_string());
                for (name, value) in headers {
                    assert_eq!(reply.header(name), Some(value), "{name}");
                }
            }
        }
        rig.store("/box/key", "bare").await;
        let reply = rig.send(get("/box/key")).await;
        assert_eq!(reply.header("content-type"), Some("binary/octet-stream"));
        assert_eq!(reply.header("x-amz-meta-colour"), None);
    });
}

#[test]
fn parameters_override_headers_but_cannot_add_any() {
    check(async |rig| {
        rig.send(put("/box/key").header("content-type", "a/b")).await.expect(200);
        let reply = rig.send(get("/box/key?response-content-type=c%2Fd&response-expires=1")).await;
        assert_eq!(
            (reply.header("content-type"), reply.header("expires")),
            (Some("c/d"), Some("1"))
        );
        let split = format!("/box/key?response-expires={}", escape("1\r\nset-cookie: a"));
        rig.send(get(&split)).await.refused(400, "InvalidArgument");
    });
}

#[test]
fn a_put_that_is_too_large_or_has_no_length_is_refused_from_its_head() {
    check(async |rig| {
        let huge = put("/box/key").header("content-length", (5_u64 << 30) + 1);
        rig.send(huge).await.refused(400, "EntityTooLarge");
        let wordy = put("/box/key").header("x-amz-meta-a", "b".repeat(8192));
        rig.send(wordy).await.refused(400, "MetadataTooLarge");
        let wire = tamper(&rig.wire(put("/box/key")), "content-length: 0\r\n", "");
        rig.send_raw(&wire).await.refused(411, "MissingContentLength");
        rig.assert_absent("/box/key").await;
    });
}

#[test]
fn a_range_gives_exactly_its_bytes() {
    check(async |rig| {
        let size = 9 * MIB;
        let data = rig.noise(size);
        rig.store("/box/key", &*data).await;
        let read = |range: &str| rig.send(get("/box/key").header("range", range));
        for (range, start, end) in [
            ("bytes=0-0", 0, 1),
            ("bytes=-8", size - 8, size),
            ("bytes=9437180-", size - 4, size),
            ("bytes=9437183-99999999999999999999999", size - 1, size),
            ("bytes=4194300-8388610", 4_194_300, 8_388_611),
            ("bytes=-99999999", 0, size),
        ] {
            let reply = read(range).await.expect(206);
            assert!(reply.body == data[start..end], "{range}");
            let described = format!("bytes {start}-{}/{size}", end - 1);
            assert_eq!(reply.header("content-range"), Some(&*described));
        }
        for range in ["bytes=9437184-", "bytes=9437184-9437190", "bytes=-0"] {
            let reply = read(range).await.refused(416, "InvalidRange");
            assert_eq!(reply.header("content-range"), Some("bytes */9437184"));
        }
        rig.store("/box/key", "small").await;
        for range in ["bytes=3-1", "bytes=0-1,3-4", "lines=0-1", "bytes=a-", "bytes=-"] {
            assert_eq!(read(range).await.expect(200).text(), "small");
        }
        for (validator, text) in [(&*etag(b"small"), "all"), ("\"old\"", "small"), (PAST, "small")]
        {
            let request = get("/box/key").header("range", "bytes=2-").header("if-range", validator);
            assert_eq!(rig.send(request).await.text(), text);
        }
        rig.store("/box/key", "").await;
        read("bytes=0-").await.refused(416, "InvalidRange");
    });
}

#[test]
fn conditional_reads_follow_the_precedence_of_http() {
    check(async |rig| {
        rig.store("/box/key", "data").await;
        let (tag, reply) = (etag(b"data"), rig.send(head("/box/key")).await);
        let (modified, listed) = (reply.header("last-modified").unwrap(), format!("\"a\", {tag}"));
        for (headers, status) in [
            (&[("if-match", &*tag)][..], 200),
            (&[("if-match", tag.trim_matches('"'))], 200),
            (&[("if-match", &listed)], 200),
            (&[("if-match", "*")], 200),
            (&[("if-match", "\"a\"")], 412),
            (&[("if-none-match", &tag)], 304),
            (&[("if-none-match", &format!("W/{tag}"))], 304),
            (&[("if-none-match", "\"a\"")], 200),
            (&[("if-modified-since", modified)], 304),
            (&[("if-modified-since", PAST)], 200),
            (&[("if-modified-since", "no date")], 200),
            (&[("if-unmodified-since", modified)], 200),
            (&[("if-unmodified-since", PAST)], 412),
            (&[("if-match", &tag), ("if-unmodified-since", PAST)], 200),
            (&[("if-none-match", &tag), ("if-modified-since", PAST)], 304),
            (&[("if-none-match", "\"a\""), ("if-modified-since", modified)], 200),
        ] {
            for request in [get("/box/key"), head("/box/key")] {
                let reply = rig.send(request.headers(headers)).await;
                assert_eq!(reply.status, status, "{headers:?}");
                assert_eq!(reply.header("etag"), Some(&*tag).filter(|_| status != 412));
            }
        }
    });
}

#[test]
fn a_conditional_write_or_delete_happens_only_if_its_condition_holds() {
    check(async |rig| {
        let write = |name, value: &str, body: &str| {
            rig.send(put("/box/key").header(name, value).body(body))
        };
        write("if-match", &etag(b"one"), "none").await.refused(404, "NoSuchKey");
        write("if-none-match", "*", "one").await.expect(200);
        write("if-none-match", "*", "lost").await.refused(412, "PreconditionFailed");
        write("if-match", &etag(b"one"), "two").await.expect(200);
        write("if-match", &etag(b"one"), "lost").await.refused(412, "PreconditionFailed");
        let remove = |of: &[u8]| rig.send(delete("/box/key").header("if-match", etag(of)));
        remove(b"one").await.refused(412, "PreconditionFailed");
        assert_eq!(rig.fetch("/box/key").await, b"two");
        remove(b"two").await.expect(204);
        rig.assert_absent("/box/key").await;
        rig.remove("/box/key").await;
    });
}

#[test]
fn of_racing_creations_through_two_gateways_exactly_one_wins() {
    check(async |rig| {
        for round in 0..20 {
            let path = format!("/box/lock-{round}");
            let race = async |racer: usize| {
                let body = vec![racer as u8; if round % 2 == 0 { 10 } else { 10_000 }];
                let wire = rig.wire(put(&path).header("if-none-match", "*").body(body));
                rig.connect_to(racer % 2).await.exchange(&wire).await.unwrap().status
            };
            let statuses = join_all((0..8).map(race)).await;
            let winner = usize::from(rig.fetch(&path).await[0]);
            let expected = (0..8).map(|racer| if racer == winner { 200 } else { 412 });
            assert_eq!(statuses, Vec::from_iter(expected));
        }
    });
}

#[test]
fn many_keys_are_deleted_at_once_and_each_is_reported() {
    check(async |rig| {
        for key in [" a & b ", "line\r\n", "guarded", "kept"] {
            rig.store(&path(key), "data").await;
        }
        let list = "\u{feff}<?xml version=\"1.0\"?>\r\n<Delete xmlns=\"any\">\r\n\
            <Object><Key> a &amp; <![CDATA[b]]> </Key></Object>\
            <Object><Key>line&#13;&#xA;</Key><VersionId/></Object><!-- a note -->\
            <Object><Key>absent</Key></Object>\
            <Object><Key>guarded</Key><ETag>other</ETag></Object></Delete>";
        let request = post("/box?delete").form(Form::Unsigned).body(list);
        rig.send(request.clone()).await.refused(400, "InvalidRequest");
        let no_value = request.clone().header("x-amz-sdk-checksum-algorithm", "CRC32");
        rig.send(no_value).await.refused(400, "InvalidRequest");
        let with_crc = |of: &str| {
            request.clone().header("x-amz-checksum-crc32", checksum("crc32", of.as_bytes()))
        };
        rig.send(with_crc("other")).await.refused(400, "BadDigest");
        assert_eq!(rig.send(get("/box")).await.all("Key").len(), 4);

        let reply = rig.send(with_crc(list)).await.expect(200);
        assert_eq!(reply.all("Key"), [" a &amp; b ", "line&#xD;&#xA;", "absent", "guarded"]);
        assert_eq!((reply.all("Deleted").len(), &*reply.one("Code")), (3, "PreconditionFailed"));
        assert_eq!(rig.send(get("/box")).await.all("Key"), ["guarded", "kept"]);
        let quiet = "<Delete><Quiet>true</Quiet><Object><Key>kept</Key></Object></Delete>";
        assert!(rig.send(post("/box?delete").body(quiet)).await.expect(200).all("Key").is_empty());
        rig.assert_absent("/box/kept").await;
    });
}

#[test]
fn a_bad_list_of_keys_deletes_none() {
    check(async |rig| {
        rig.store("/box/key", "kept").await;
        let object = "<Object><Key>key</Key></Object>";
        for list in [
            String::new(),
            "<Delete/>".into(),
            format!("<Delete>{object}"),
            format!("<Delete>{object}</Remove>"),
            format!("<Remove>{object}</Remove>"),
            format!("</x><Delete>{object}</Delete>"),
            format!("<Delete>{object}</Delete><Delete/>"),
            format!("<Delete>{object}<Object/></Delete>"),
            format!("<Delete>{object}<Object><Key>&what;</Key></Object></Delete>"),
            format!("<Delete>{}</Delete>", object.repeat(1001)),
            format!("<!DOCTYPE a [<!ENTITY b \"c\">]><Delete>{object}</Delete>"),
            "<Delete><Object><Key>key<b>more</b></Key></Object></Delete>".into(),
            "<Delete><Object><Key>key</Key><Key>other</Key></Object></Delete>".into(),
            "<a>".repeat(100_000),
        ] {
            rig.send(post("/box?delete").body(list)).await.refused(400, "MalformedXML");
        }
        let version = "<Delete><Object><Key>key</Key><VersionId>1</VersionId></Object></Delete>";
        assert_eq!(
            rig.send(post("/box?delete").body(version)).await.one("Code"),
            "InvalidArgument"
        );
        let huge = post("/box?delete").header("content-length", 9 * MIB);
        rig.send(huge).await.refused(400, "MaxMessageLengthExceeded");
        assert_eq!(rig.fetch("/box/key").await, b"kept");
    });
}

#[test]
fn a_condition_that_is_empty_quoted_or_weak_never_passes_for_none() {
    check(async |rig| {
        rig.store("/box/key", "kept").await;
        for (request, status) in [
            (put("/box/key").header("if-none-match", "\"*\""), 412),
            (put("/box/key").header("if-none-match", format!("W/{}", etag(b"kept"))), 412),
            (put("/box/key").header("if-none-match", ""), 400),
            (put("/box/key").header("if-match", ""), 400),
            (delete("/box/key").header("if-match", ""), 400),
            (delete("/box/key").header("if-match", "").header("x-amz-if-match-size", 4), 400),
        ] {
            rig.send(request).await.expect(status);
        }
        for empty in ["<ETag/>", "<ETag> </ETag>", "<ETag/><Size>4</Size>", "<LastModifiedTime/>"] {
            let list = format!("<Delete><Object><Key>key</Key>{empty}</Object></Delete>");
            rig.send(post("/box?delete").body(list)).await.refused(400, "InvalidArgument");
        }
        assert_eq!(rig.fetch("/box/key").await, b"kept");
    });
}

#[test]
fn a_body_in_another_transfer_coding_is_refused() {
    check(async |rig| {
        let wire = rig.wire(put("/box/key").form(Form::Unsigned).body("data"));
        for codings in ["gzip, chunked", "gzip\r\ntransfer-encoding: chunked", "chunked, chunked"] {
            let framed = format!("transfer-encoding: {codings}\r\n\r\n4\r\ndata\r\n0\r\n\r\n");
            rig.send_raw(&tamper(&wire, "content-length: 4\r\n\r\ndata", &framed))
                .await
                .expect(501);
        }
        rig.assert_absent("/box/key").await;
    });
}
