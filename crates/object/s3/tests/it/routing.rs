//! Buckets, and the refusal of all that is not built.

use shoal_s3::{Limits, Options};

use crate::request::{Request, delete, get, head, post, put, request};
use crate::rig::{check, check_with};

const SUBRESOURCES: &str = "abac accelerate analytics attributes cors encryption intelligent-tiering \
    inventory legal-hold lifecycle logging metadataConfiguration metrics notification object-lock \
    ownershipControls policy policyStatus publicAccessBlock renameObject replication requestPayment \
    restore retention select session tagging torrent versionId=1 versioning versions website \
    ACL uploadid=1 invented-next-year";

#[test]
fn a_subresource_that_is_not_built_is_never_taken_for_another_operation() {
    check(async |rig| {
        rig.store("/box/key", "kept").await;
        rig.send(put("/empty")).await.expect(200);
        for subresource in SUBRESOURCES.split_whitespace() {
            for path in ["/", "/empty", "/absent", "/box/key"] {
                for method in ["GET", "PUT", "POST", "DELETE"] {
                    let request = request(method, &format!("{path}?{subresource}"));
                    rig.send(request).await.refused(501, "NotImplemented");
                }
            }
        }
        for request in [
            put("/box/key?partNumber=1"),
            put("/box/key?uploads"),
            put("/box/key?acl&uploadId=1"),
            put("/absent?location"),
            delete("/box/key?acl"),
            delete("/empty?uploads"),
            delete("/empty?delete"),
            get("/box?list-type=2&marker=a"),
            post("/box"),
            request("OPTIONS", "/box/key"),
        ] {
            rig.send(request).await.refused(501, "NotImplemented");
        }
        rig.send(request("PATCH", "/box/key")).await.refused(405, "MethodNotAllowed");
        rig.send(delete("/box/key?uploadId=")).await.refused(404, "NoSuchUpload");
        rig.send(put("/box/key?uploadId=1")).await.refused(400, "InvalidArgument");
        assert_eq!(rig.fetch("/box/key").await, b"kept");
        assert_eq!(rig.send(get("/")).await.all("Name"), ["box", "empty"]);
    });
}

#[test]
fn a_header_that_is_not_built_is_never_ignored() {
    check(async |rig| {
        rig.store("/box/key", "kept").await;
        for (name, value) in [
            ("x-amz-acl", "public-read"),
            ("x-amz-grant-read", "id=bob"),
            ("x-amz-server-side-encryption", "AES256"),
            ("x-amz-server-side-encryption-customer-key", "c2VjcmV0"),
            ("x-amz-tagging", "a=b"),
            ("x-amz-object-lock-mode", "COMPLIANCE"),
            ("x-amz-bucket-object-lock-enabled", "true"),
            ("x-amz-storage-class", "GLACIER"),
            ("x-amz-website-redirect-location", "/other"),
            ("x-amz-write-offset-bytes", "4"),
            ("x-amz-if-match-size", "1"),
            ("x-amz-checksum-sha512", "AAAA"),
            ("x-amz-copy-source-range", "bytes=0-1"),
            ("x-amz-security-token", "token"),
            ("content-range", "bytes 4-7/8"),
            ("if-unmodified-since", "Fri, 24 May 2013 00:00:00 GMT"),
            ("if-none-match", "\"etag\""),
        ] {
            for request in
                [put("/box/key"), post("/box/key?uploads"), delete("/box/key"), put("/new")]
            {
                let reply =
                    rig.send(request.header(name, value)).await.refused(501, "NotImplemented");
                assert!(!reply.text().contains("c2VjcmV0"));
            }
        }
        rig.send(put("/box/key?x-amz-acl=public-read")).await.refused(501, "NotImplemented");
        assert_eq!(rig.fetch("/box/key").await, b"kept");
        let defaults = [("x-amz-acl", "private"), ("x-amz-storage-class", "STANDARD")];
        rig.send(put("/box/key").headers(&defaults)).await.expect(200);
    });
}

#[test]
fn only_the_default_acl_can_be_set() {
    check(async |rig| {
        rig.store("/box/key", "kept").await;
        for uri in ["/box?acl", "/box/key?acl"] {
            let list = rig.send(get(uri)).await.expect(200);
            assert_eq!(
                (list.all("ID"), &*list.one("Permission")),
                (vec!["alice".into(); 2], "FULL_CONTROL")
            );
            rig.send(put(uri).body(list.text())).await.expect(200);
            rig.send(put(uri).header("x-amz-acl", "private")).await.expect(200);
            for (old, new) in [("FULL_CONTROL", "READ"), ("User\"><ID>alice", "User\"><ID>bob")] {
                let other = put(uri).body(list.text().replace(old, new));
                rig.send(other).await.refused(501, "NotImplemented");
            }
        }
        rig.send(get("/box/absent?acl")).await.refused(404, "NoSuchKey");
        assert_eq!(rig.fetch("/box/key").await, b"kept");
    });
}

#[test]
fn a_bucket_is_created_found_and_deleted_once_it_is_empty() {
    check(async |rig| {
        assert_eq!(rig.send(put("/new/")).await.expect(200).header("location"), Some("/new"));
        rig.store("/new/key", "data").await;
        rig.send(put("/new")).await.expect(200);
        rig.send(head("/new")).await.expect(200);
        rig.send(delete("/new")).await.refused(409, "BucketNotEmpty");
        rig.remove("/new/key").await;
        // Through the other gateway, so that the first still has it in its cache.
        rig.connect_to(1).await.exchange(&rig.wire(delete("/new"))).await.unwrap().expect(204);
        rig.send(put("/new/key")).await.refused(404, "NoSuchBucket");
        rig.send(head("/new")).await.expect(404);
        for request in [get("/new"), get("/new/key"), get("/new?location"), delete("/new")] {
            rig.send(request).await.refused(404, "NoSuchBucket");
        }
    });
}

#[test]
fn names_follow_the_rules_of_aws() {
    check(async |rig| {
        for name in
            ["ab", &"a".repeat(64), "Upper", "a_b", "-ab", "ab.", "a..b", "a-.b", "10.0.0.1"]
        {
            rig.send(put(&format!("/{name}"))).await.refused(400, "InvalidBucketName");
        }
        for name in ["abc", &"a".repeat(63), "1.a-b.c"] {
            rig.send(put(&format!("/{name}"))).await.expect(200);
        }
        for path in ["/box/%ff", "/box/%zz", "/box/%", "//key"] {
            rig.send(put(path)).await.refused(400, "InvalidURI");
        }
        rig.store(&format!("/box/{}", "k".repeat(1024)), "").await;
        rig.send(put(&format!("/box/{}", "k".repeat(1025)))).await.refused(400, "KeyTooLongError");
        rig.send(get("/box?prefix=a&prefix=b")).await.refused(400, "InvalidArgument");
    });
}

#[test]
fn a_request_may_be_signed_for_any_region() {
    check_with(0, Options { region: "attic".into() }, Limits::default(), async |rig| {
        let create = |region, location: &str| Request {
            region,
            ..put("/new").body(format!(
                "<CreateBucketConfiguration><LocationConstraint>{location}</LocationConstraint>\
                 </CreateBucketConfiguration>"
            ))
        };
        rig.send(create("us-east-1", "mars")).await.refused(400, "InvalidLocationConstraint");
        rig.send(create("eu-west-1", "eu-west-1")).await.expect(200);
        rig.send(create("us-east-1", "attic")).await.refused(409, "BucketAlreadyOwnedByYou");
        assert!(
            rig.send(get("/new?location")).await.text().ends_with(">attic</LocationConstraint>")
        );
        assert_eq!(rig.send(head("/new")).await.header("x-amz-bucket-region"), Some("attic"));
    });
}
