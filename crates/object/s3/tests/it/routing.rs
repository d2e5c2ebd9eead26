//! Buckets, and the refusal of all that is not built.

use shoal_s3::Options;

use crate::request::{Request, delete, get, head, post, put, request};
use crate::rig::{Setup, check, check_with};

const SUBRESOURCES: &str = "abac analytics intelligent-tiering inventory metadataConfiguration metrics \
    renameObject restore select session torrent ACL invented-next-year";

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
            put("/box/key?uploadid=1"),
            delete("/box/key?versionid=1"),
            put("/box/key?partNumber=1"),
            put("/box/key?uploads"),
            put("/box/key?acl&uploadId=1"),
            put("/absent?location"),
            delete("/box/key?acl"),
            delete("/empty?uploads"),
            delete("/empty?delete"),
            get("/box?list-type=2&marker=a"),
            put("/empty?replication"),
            put("/empty?logging"),
            put("/box/key?policy"),
            put("/box/key?versionId=null"),
            put("/empty?acl&policy"),
            delete("/empty?versioning"),
            delete("/empty?object-lock"),
            delete("/empty?versions"),
            delete("/box/key?retention"),
        ] {
            rig.send(request).await.refused(501, "NotImplemented");
        }
        rig.send(request("PATCH", "/box/key")).await.refused(405, "MethodNotAllowed");
        rig.send(delete("/box/key?uploadId=")).await.refused(404, "NoSuchUpload");
        rig.send(put("/box/key?uploadId=1")).await.refused(400, "InvalidArgument");
        assert_eq!(rig.fetch("/box/key?1700000000&utm_source=mail").await, b"kept");
        assert_eq!(rig.send(get("/")).await.all("Name"), ["box", "empty"]);
    });
}

#[test]
fn a_header_that_is_not_built_is_never_ignored() {
    check(async |rig| {
        rig.store("/box/key", "kept").await;
        for (name, value) in [
            ("x-amz-server-side-encryption-aws-kms-key-id", "c2VjcmV0"),
            ("x-amz-write-offset-bytes", "4"),
            ("x-amz-checksum-blake3", "AAAA"),
            ("x-amz-copy-source-range", "bytes=0-1"),
            ("x-amz-security-token", "token"),
            ("content-range", "bytes 4-7/8"),
            ("if-unmodified-since", "Fri, 24 May 2013 00:00:00 GMT"),
        ] {
            for request in
                [put("/box/key"), post("/box/key?uploads"), delete("/box/key"), put("/new")]
            {
                let reply =
                    rig.send(request.header(name, value)).await.refused(501, "NotImplemented");
                assert!(!reply.text().contains("c2VjcmV0"));
            }
        }
        rig.send(put("/box/key?x-amz-write-offset-bytes=4")).await.refused(501, "NotImplemented");
        assert_eq!(rig.fetch("/box/key").await, b"kept");
        let defaults = [("x-amz-acl", "private"), ("x-amz-storage-class", "STANDARD")];
        rig.send(put("/box/key").headers(&defaults)).await.expect(200);
    });
}

#[test]
fn a_bucket_is_created_found_and_deleted_once_it_is_empty() {
    check(async |rig| {
        assert_eq!(rig.send(put("/new/")).await.expect(200).header("location"), Some("/new"));
        rig.store("/new/key", "data").await;
        rig.send(put("/new")).await.expect(200);
        for (name, value) in
            [("x-amz-acl", "public-read"), ("x-amz-bucket-object-lock-enabled", "true")]
        {
            rig.send(put("/new").header(name, value)).await.refused(409, "BucketAlreadyOwnedByYou");
        }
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
    let options = Options { region: "attic".into(), ..Options::default() };
    check_with(Setup { options, ..Setup::default() }, async |rig| {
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
