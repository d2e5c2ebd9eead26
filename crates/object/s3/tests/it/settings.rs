//! A bucket's settings.

use crate::request::{delete, get, put, request};
use crate::rig::check;
use crate::samples::{CORS, LIFECYCLE, SETTINGS};

#[test]
fn each_setting_reads_back_through_another_gateway_and_can_be_removed() {
    check(async |rig| {
        let elsewhere =
            async |uri: &str| rig.connect_to(1).await.exchange(&rig.wire(get(uri))).await.unwrap();
        for (name, document) in SETTINGS {
            let uri = format!("/box?{name}");
            let before = elsewhere(&uri).await.status;
            assert!(
                rig.send(put(&uri).body(format!("\u{feff}{document}\r\n"))).await.status < 300,
                "{name}"
            );
            assert!(
                elsewhere(&uri).await.text().ends_with(document.split_once('>').unwrap().1),
                "{name}"
            );
            if !["versioning", "object-lock"].contains(&name) {
                rig.send(delete(&uri)).await.expect(204);
                assert_eq!((before, elsewhere(&uri).await.status), (404, 404), "{name}");
            }
        }
    });
}

#[test]
fn a_lifecycle_whose_reach_is_in_doubt_is_refused() {
    check(async |rig| {
        let filter =
            "<And><Prefix>logs/</Prefix><ObjectSizeGreaterThan>2</ObjectSizeGreaterThan></And>";
        let transition =
            "<Transition><Days>1</Days><StorageClass>COLD</StorageClass></Transition><Expiration>";
        for (old, new, status) in [
            (filter, "logs/", 400),
            (filter, "<And>logs/</And>", 400),
            (filter, "<Prefix>a</Prefix><Prefix>b</Prefix>", 400),
            (filter, "<Suffix>.log</Suffix>", 501),
            ("<Filter>", "<Prefix>a</Prefix><Filter>", 400),
            ("<Days>3", "<Days>0", 400),
            ("<Days>3", "<Days>4294967299", 400),
            ("<Days>3</Days>", "<Date>2020-01-01T12:00:00Z</Date>", 400),
            ("<Expiration>", transition, 400),
        ] {
            rig.send(put("/box?lifecycle").body(LIFECYCLE.replace(old, new))).await.expect(status);
        }
        rig.send(get("/box?lifecycle")).await.refused(404, "NoSuchLifecycleConfiguration");
    });
}

#[test]
fn an_object_that_a_rule_will_delete_says_when() {
    check(async |rig| {
        rig.send(put("/box?lifecycle").body(LIFECYCLE)).await.expect(200);
        let expected = Some(r#"expiry-date="Tue, 28 May 2013 00:00:00 GMT", rule-id="old%20logs""#);
        assert_eq!(rig.store("/box/logs/a", "abc").await.header("x-amz-expiration"), expected);
        assert_eq!(rig.send(get("/box/logs/a")).await.header("x-amz-expiration"), expected);
        assert_eq!(rig.store("/box/logs/b", "ab").await.header("x-amz-expiration"), None);
    });
}

#[test]
fn a_browser_is_let_in_only_from_an_allowed_origin_with_allowed_headers() {
    check(async |rig| {
        rig.send(put("/box?cors").body(CORS)).await.expect(200);
        for (origin, method, headers, status) in [
            ("https://a.test", "GET", "X-AMZ-Date, x-amz-acl", 200),
            ("https://a.test.evil", "GET", "", 403),
            ("https://a.test", "PUT", "", 403),
            ("https://a.test", "GET", "x-amz-date, range", 403),
        ] {
            let asked = [
                ("origin", origin),
                ("access-control-request-method", method),
                ("access-control-request-headers", headers),
            ];
            let reply = rig
                .send_unsigned(request("OPTIONS", "/box/key").headers(&asked))
                .await
                .expect(status);
            assert_eq!(
                reply.header("access-control-allow-origin"),
                (status == 200).then_some(origin)
            );
        }
        let refusal =
            rig.send_unsigned(get("/box/key").header("origin", "https://b.test")).await.expect(403);
        assert_eq!(refusal.header("access-control-expose-headers"), Some("ETag"));
    });
}
