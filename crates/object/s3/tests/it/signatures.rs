//! Who gets in.

use std::time::Duration;

use crate::request::{BOB, Form, Request, checksum, delete, escape, get, head, post, put, tamper};
use crate::rig::check;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn any_change_to_what_was_signed_is_refused() {
    check(async |rig| {
        for form in [Form::Hashed, Form::Unsigned, Form::Presigned(60)] {
            let request = put("/box/key?x-id=PutObject").header("x-amz-meta-colour", "red");
            let wire = rig.wire(request.form(form).body("data"));
            for (old, new) in [
                ("PUT", "GET"),
                ("/key", "/kez"),
                ("PutObject", "GetObject"),
                ("?x-id", "?acl&x-id"),
                (": red", ": blue"),
                ("shoal.test", "shoal.test:80"),
                ("us-east-1", "us-east-2"),
                ("Signature=", "Signature=0"),
            ] {
                rig.send_raw(&tamper(&wire, old, new)).await.refused(403, "SignatureDoesNotMatch");
            }
        }
        let wire = rig.wire(put("/box/key").body("data"));
        let changed = tamper(&wire, "\r\n\r\ndata", "\r\n\r\ndate");
        rig.send_raw(&changed).await.refused(400, "XAmzContentSHA256Mismatch");
        rig.assert_absent("/box/key").await;
    });
}

#[test]
fn a_stranger_a_wrong_secret_and_an_unsigned_request_are_told_apart() {
    check(async |rig| {
        rig.send(get("/").by(("NOBODY", "x"))).await.refused(403, "InvalidAccessKeyId");
        rig.send(get("/").by(BOB)).await.expect(200);
        rig.send(get("/").by((BOB.0, "guess"))).await.refused(403, "SignatureDoesNotMatch");
        rig.send_raw(b"GET /box HTTP/1.1\r\nhost: a\r\n\r\n").await.refused(403, "AccessDenied");
    });
}

#[test]
fn an_access_key_that_is_given_out_again_forgets_its_old_secret() {
    check(async |rig| {
        rig.send(get("/").by(BOB)).await.expect(200);
        rig.buckets.remove_user("bob").await.unwrap();
        rig.create_user("carol", (BOB.0, "another secret")).await;
        rig.world.sleep(Duration::from_secs(5)).await;
        rig.send(get("/").by(BOB)).await.refused(403, "SignatureDoesNotMatch");
        assert_eq!(rig.send(get("/").by((BOB.0, "another secret"))).await.one("ID"), "carol");
    });
}

#[test]
fn exactly_the_listed_headers_are_verified_as_they_were_sent() {
    check(async |rig| {
        let headers = [
            ("host", "shoal.test:80"),
            ("user-agent", "aws-sdk/1.0   (two  spaces)"),
            ("x-amz-meta-list", "a"),
            ("x-amz-meta-list", "b"),
        ];
        let wire = rig.wire(put("/box/key").headers(&headers));
        rig.send_raw(&tamper(&wire, "\r\nhost", "\r\nvia: a proxy\r\nhost")).await.expect(200);
        rig.send_raw(&tamper(&wire, "sdk/1", "sdk/2")).await.refused(403, "SignatureDoesNotMatch");
        assert_eq!(rig.send(head("/box/key")).await.header("x-amz-meta-list"), Some("a,b"));
    });
}

#[test]
fn a_path_may_be_signed_as_sent_or_canonically() {
    check(async |rig| {
        rig.store("/box/a=b(c)%7e", "as sent").await;
        let wire = rig.wire(get("/box/a%3Db%28c%29~"));
        assert_eq!(rig.send_raw(&wire).await.text(), "as sent");
        assert_eq!(rig.send_raw(&tamper(&wire, "%3Db%28", "=b(")).await.text(), "as sent");
    });
}

#[test]
fn the_date_header_stands_in_for_x_amz_date() {
    check(async |rig| {
        for date in ["Fri, 24 May 2013 00:00:00 GMT", "Fri, 24 May 2013 02:00:00 +0200"] {
            let wire =
                get("/").header("date", date).wire(std::time::UNIX_EPOCH + crate::rig::START);
            rig.send_raw(&wire).await.expect(200);
        }
    });
}

#[test]
fn a_clock_may_be_fifteen_minutes_off() {
    check(async |rig| {
        let now = rig.client.wall();
        for time in [now - 14 * MINUTE, now + 14 * MINUTE] {
            rig.send_raw(&get("/").wire(time)).await.expect(200);
        }
        for time in [now - 16 * MINUTE, now + 16 * MINUTE] {
            let reply =
                rig.send_raw(&get("/").wire(time)).await.refused(403, "RequestTimeTooSkewed");
            // The SDKs set their clocks by it.
            assert!(reply.header("date").unwrap().starts_with("Fri, 24 May 2013 00:00:0"));
        }
    });
}

#[test]
fn a_presigned_url_lasts_as_long_as_it_says_and_at_most_a_week() {
    check(async |rig| {
        let presigned = |lifetime| get("/box").form(Form::Presigned(lifetime));
        let wire = rig.wire(presigned(3600));
        rig.world.sleep(59 * MINUTE).await;
        rig.send_raw(&wire).await.expect(200);
        rig.world.sleep(MINUTE).await;
        rig.send_raw(&wire).await.refused(403, "AccessDenied");

        let early = presigned(3600).wire(rig.client.wall() + 20 * MINUTE);
        rig.send_raw(&early).await.refused(403, "AccessDenied");
        rig.send(presigned(604_800)).await.expect(200);
        for lifetime in [604_801, -1] {
            rig.send(presigned(lifetime)).await.refused(400, "AuthorizationQueryParametersError");
        }
    });
}

#[test]
fn the_holder_of_a_presigned_put_cannot_turn_it_into_a_copy() {
    check(async |rig| {
        rig.store("/box/secret", "secret").await;
        let wire = rig.wire(put("/box/public").form(Form::Presigned(60)));
        let copy = tamper(&wire, "\r\nhost", "\r\nx-amz-copy-source: box/secret\r\nhost");
        rig.send_raw(&copy).await.refused(403, "AccessDenied");
        rig.assert_absent("/box/public").await;
    });
}

#[test]
fn a_presigned_put_ignores_the_checksum_of_an_empty_body_but_no_other() {
    check(async |rig| {
        let url = |of: &str| {
            let uri = format!(
                "/box/key?X-Amz-Content-Sha256=UNSIGNED-PAYLOAD&x-amz-checksum-crc32={}\
                 &x-amz-sdk-checksum-algorithm=CRC32&x-amz-meta-from=the%20url&x-id=PutObject",
                escape(&checksum("crc32", of.as_bytes()))
            );
            put(&uri).form(Form::Presigned(60))
        };
        rig.send(url("").body("real bytes")).await.expect(200);
        rig.send(url("promised").body("other")).await.refused(400, "BadDigest");
        let reply = rig.send(get("/box/key")).await;
        assert_eq!(
            (&*reply.text(), reply.header("x-amz-meta-from")),
            ("real bytes", Some("the url"))
        );
        rig.send(url("promised").body("promised")).await.expect(200);
    });
}

#[test]
fn a_malformed_signature_is_named() {
    check(async |rig| {
        let wire = rig.wire(get("/"));
        let malformed = (400, "AuthorizationHeaderMalformed");
        for (old, new, (status, code)) in [
            ("Credential=", "Credentials=", malformed),
            ("/s3/", "/ec2/", malformed),
            ("/20130524/", "/20130523/", malformed),
            ("SignedHeaders=host", "SignedHeaders=host;host", malformed),
            ("AWS4-HMAC-SHA256", "Bearer", malformed),
            ("AWS4-HMAC-SHA256", "AWS", (400, "InvalidArgument")),
            ("AWS4-HMAC-SHA256", "AWS4-ECDSA-P256-SHA256", (501, "NotImplemented")),
            ("x-amz-date: 201305", "x-amz-date: 201313", (403, "AccessDenied")),
            ("x-amz-content-sha256: ", "x-other: ", (400, "InvalidRequest")),
            ("GET /", "GET /?X-Amz-Expires=1", (400, "InvalidArgument")),
        ] {
            rig.send_raw(&tamper(&wire, old, new)).await.refused(status, code);
        }
        let hash = get("/").header("x-amz-content-sha256", "short");
        rig.send(hash).await.refused(400, "InvalidArgument");
    });
}

#[test]
fn nobody_but_its_owner_gets_into_a_bucket() {
    check(async |rig| {
        rig.store("/box/key", "private").await;
        rig.send(put("/bobs").by(BOB)).await.expect(200);
        rig.send(put("/bobs/own").by(BOB)).await.expect(200);
        let upload = rig.start_upload("/box/key", &[]).await;
        let part = format!("{upload}&partNumber=1");
        let own = rig.send(post("/bobs/loot?uploads").by(BOB)).await.one("UploadId");
        let reads =
            ["", "?list-type=2", "?uploads", "?location", "?acl", "/key", "/key?acl", "/no"];
        let mut attempts: Vec<Request> = reads.map(|it| get(&format!("/box{it}"))).into();
        attempts.extend([
            get(&upload),
            put("/box/key"),
            put("/box?acl").header("x-amz-acl", "private"),
            put("/box/key").header("x-amz-copy-source", "bobs/own"),
            put("/bobs/loot").header("x-amz-copy-source", "box/key"),
            put(&format!("/bobs/loot?uploadId={own}&partNumber=1"))
                .header("x-amz-copy-source", "box/key"),
            put(&part),
            post("/box/key?uploads"),
            post(&upload),
            post("/box?delete").body("<Delete><Object><Key>key</Key></Object></Delete>"),
            delete(&upload),
            delete("/box/key"),
            delete("/box"),
        ]);
        for attempt in attempts {
            rig.send(attempt.by(BOB)).await.refused(403, "AccessDenied");
        }
        for path in ["/box", "/box/key"] {
            rig.send(head(path).by(BOB)).await.expect(403);
        }
        rig.send(put("/box").by(BOB)).await.refused(409, "BucketAlreadyExists");
        assert_eq!(rig.send(get("/").by(BOB)).await.all("Name"), ["bobs"]);
        assert_eq!(rig.fetch("/box/key").await, b"private");

        let expecting = |owner| get("/box/key").header("x-amz-expected-bucket-owner", owner);
        rig.send(expecting("alice")).await.expect(200);
        rig.send(expecting("bob")).await.refused(403, "AccessDenied");
    });
}
