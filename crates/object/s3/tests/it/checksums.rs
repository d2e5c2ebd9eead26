//! Content-MD5 and the five checksums, of whole objects and of uploads.

use shoal_s3::Limits;

use crate::request::{ALGORITHMS, base64, checksum, etag, get, head, md5, post, put, raw_checksum};
use crate::rig::{Rig, check, check_within};
use crate::uploads::manifest;

const ENABLED: &[(&str, &str)] = &[("x-amz-checksum-mode", "ENABLED")];

fn small_parts() -> Limits {
    Limits { part_bytes_min: 1, ..Limits::default() }
}

#[test]
fn each_algorithm_gives_its_published_check_value() {
    check(async |rig| {
        for (algorithm, value) in ALGORITHMS.into_iter().chain(["sha512", "md5", "xxhash64", "xxhash3", "xxhash128"]).zip([
            "cbf43926",
            "e3069283",
            "ae8b14860a799888",
            "f7c3bc1d808e04732adf679965ccc34ca7ae3441",
            "15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225",
            "d9e6762dd1c8eaf6d61b3c6192fc408d4d6d5f1176d0c29169bc24e71c3f274ad27fcd5811b313d681f7e55ec02d73d499c95455b6b5bb503acf574fba8ffe85",
            "25f9e794323b453885f5181f1b624d0b",
            "8cb841db40e6ae83",
            "72dcb18b67a17dff",
            "33119477ede5dcd5e9716427681d5860",
        ]) {
            let (name, value) =
                (format!("x-amz-checksum-{algorithm}"), base64(&hex::decode(value).unwrap()));
            let request = put("/box/key").header(&name, &value);
            rig.send(request.clone().body("123456780")).await.refused(400, "BadDigest");
            rig.assert_absent("/box/key").await;
            assert_eq!(rig.send(request.body("123456789")).await.header(&name), Some(&*value));

            assert_eq!(
                rig.send(head("/box/key").headers(ENABLED)).await.header(&name),
                Some(&*value)
            );
            assert_eq!(rig.send(head("/box/key")).await.header(&name), None);
            let range = get("/box/key").headers(ENABLED).header("range", "bytes=1-");
            assert_eq!(rig.send(range).await.expect(206).header(&name), None);
            rig.remove("/box/key").await;
        }
    });
}

#[test]
fn a_wrong_or_unclear_digest_leaves_the_old_object() {
    check(async |rig| {
        rig.store("/box/key", "old").await;
        let (crc, sha) = (checksum("crc32", b"new"), checksum("sha1", b"new"));
        for (headers, code) in [
            (&[("content-md5", &*base64(&md5(b"other")))][..], "BadDigest"),
            (&[("content-md5", "c2hvcnQ=")], "InvalidDigest"),
            (&[("content-md5", "")], "InvalidDigest"),
            (&[("x-amz-checksum-crc32", "bad")], "BadDigest"),
            (&[("x-amz-checksum-crc32", &crc), ("x-amz-checksum-sha1", &sha)], "InvalidRequest"),
            (
                &[("x-amz-checksum-crc32", &crc), ("x-amz-sdk-checksum-algorithm", "SHA1")],
                "BadDigest",
            ),
            (&[("x-amz-sdk-checksum-algorithm", "CRC32")], "InvalidRequest"),
        ] {
            rig.send(put("/box/key").headers(headers).body("new")).await.refused(400, code);
        }
        assert_eq!(rig.fetch("/box/key").await, b"old");
        let right = put("/box/key").header("content-md5", base64(&md5(b"new"))).body("new");
        let reply = rig.send(right).await.expect(200);
        assert_eq!(
            reply.header("x-amz-checksum-crc64nvme").unwrap(),
            checksum("crc64nvme", b"new")
        );
    });
}

/// Returns the upload's URI.
async fn upload_parts(
    rig: &Rig,
    headers: &[(&str, &str)],
    algorithm: &str,
    parts: &[Vec<u8>],
) -> String {
    let upload = rig.start_upload("/box/key", headers).await;
    for (number, part) in (1..).zip(parts) {
        let request = put(&format!("{upload}&partNumber={number}")).body(&**part);
        let name = format!("x-amz-checksum-{algorithm}");
        rig.send(request.header(&name, checksum(algorithm, part))).await.expect(200);
    }
    upload
}

#[test]
fn an_upload_has_the_checksum_of_its_bytes_or_of_its_parts() {
    check_within(small_parts(), async |rig| {
        let parts = [70_001, 70_001, 3, 4096, 0].map(|length| rig.noise(length));
        let list = manifest((1..).zip(parts.iter().map(|part| &part[..])));
        let full = ["crc32", "crc32c", "crc64nvme"].map(|algorithm| (algorithm, "FULL_OBJECT"));
        let composite =
            ["crc32", "crc32c", "sha1", "sha256"].map(|algorithm| (algorithm, "COMPOSITE"));
        for (algorithm, kind) in full.into_iter().chain(composite) {
            let method = [("x-amz-checksum-algorithm", algorithm), ("x-amz-checksum-type", kind)];
            let upload = upload_parts(&rig, &method, algorithm, &parts).await;
            let right = if kind == "COMPOSITE" {
                let joined =
                    Vec::from_iter(parts.iter().flat_map(|it| raw_checksum(algorithm, it)));
                checksum(algorithm, &joined) + "-5"
            } else {
                checksum(algorithm, &parts.concat())
            };
            let name = format!("x-amz-checksum-{algorithm}");
            let complete = |value| post(&upload).header(&name, value).body(&*list);
            rig.send(complete(checksum(algorithm, b"other"))).await.refused(400, "BadDigest");
            let reply = rig.send(complete(right.clone())).await.expect(200);
            assert_eq!(reply.one(&format!("Checksum{}", algorithm.to_uppercase())), right);

            let reply = rig.send(get("/box/key").headers(ENABLED)).await;
            assert_eq!(reply.header(&name), Some(&*right));
            assert_eq!(reply.header("x-amz-checksum-type"), Some(kind));
            let reply = rig.send(get("/box/key?partNumber=3").headers(ENABLED)).await;
            assert_eq!(reply.header(&name).unwrap(), checksum(algorithm, &parts[2]));
        }
    });
}

#[test]
fn an_upload_that_chose_no_algorithm_takes_parts_with_one() {
    check(async |rig| {
        let upload = upload_parts(&rig, &[], "crc32", &[b"part".into()]).await;
        let quoting = |of: &[u8]| {
            post(&upload).body(format!(
                "<CompleteMultipartUpload><Part><ChecksumCRC32>{}</ChecksumCRC32><ETag>{}</ETag>\
                 <PartNumber>1</PartNumber></Part></CompleteMultipartUpload>",
                checksum("crc32", of),
                etag(b"part")
            ))
        };
        rig.send(quoting(b"other")).await.refused(400, "InvalidPart");
        let reply = rig.send(quoting(b"part")).await.expect(200);
        assert_eq!(reply.one("ChecksumCRC32"), checksum("crc32", b"part"));
    });
}

#[test]
fn an_upload_keeps_to_one_possible_method() {
    check(async |rig| {
        for (algorithm, kind) in
            [("SHA256", "FULL_OBJECT"), ("CRC64NVME", "COMPOSITE"), ("CRC32", "X")]
        {
            let method = [("x-amz-checksum-algorithm", algorithm), ("x-amz-checksum-type", kind)];
            rig.send(post("/box/key?uploads").headers(&method))
                .await
                .refused(400, "InvalidRequest");
        }
        let upload = rig.start_upload("/box/key", &[("x-amz-checksum-algorithm", "SHA256")]).await;
        let part = put(&format!("{upload}&partNumber=1")).body("part");
        let other = part.clone().header("x-amz-checksum-crc32", checksum("crc32", b"part"));
        rig.send(other).await.refused(400, "InvalidRequest");
        rig.send(part).await.expect(200);
        assert_eq!(rig.send(get(&upload)).await.one("ChecksumSHA256"), checksum("sha256", b"part"));
    });
}
