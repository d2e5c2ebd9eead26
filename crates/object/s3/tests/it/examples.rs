//! The requests and signatures that AWS's guide to Signature Version 4 gives as examples.

use crate::reply::Reply;
use crate::request::tamper;
use crate::rig::{Rig, Setup, check_with};

const CREDENTIAL: &str = "AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request";
const HOST: (&str, &str) = ("host", "examplebucket.s3.amazonaws.com");
const DATE: (&str, &str) = ("x-amz-date", "20130524T000000Z");
const EMPTY: (&str, &str) =
    ("x-amz-content-sha256", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");

fn message(line: &str, headers: &[(&str, &str)], signature: &str, body: &str) -> Vec<u8> {
    let names = Vec::from_iter(headers.iter().map(|header| header.0)).join(";");
    let mut lines: String = headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")).collect();
    if !names.contains("content-length") {
        lines += &format!("content-length: {}\r\n", body.len());
    }
    format!(
        "{line} HTTP/1.1\r\n{lines}authorization: AWS4-HMAC-SHA256 Credential={CREDENTIAL},\
         SignedHeaders={names},Signature={signature}\r\n\r\n{body}"
    )
    .into()
}

/// Shows that the answer rests on the signature: one second's difference spoils it.
async fn send(rig: &Rig, wire: &[u8]) -> Reply {
    let spoiled = tamper(wire, "T000000Z", "T000001Z");
    rig.send_raw(&spoiled).await.refused(403, "SignatureDoesNotMatch");
    rig.send_raw(wire).await
}

/// The examples name their bucket in the host, so here they get as far as a bucket of another name.
fn setup() -> Setup {
    let options =
        shoal_s3::Options { domains: vec!["s3.amazonaws.com".into()], ..Default::default() };
    Setup { options, ..Setup::default() }
}

#[test]
fn the_signatures_in_headers_are_accepted() {
    check_with(setup(), async |rig| {
        let signature = "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";
        let headers = [HOST, ("range", "bytes=0-9"), EMPTY, DATE];
        let wire = message("GET /test.txt", &headers, signature, "");
        send(&rig, &wire).await.refused(404, "NoSuchBucket");

        let signature = "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd";
        let hash = "44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072";
        let headers = [
            ("date", "Fri, 24 May 2013 00:00:00 GMT"),
            HOST,
            ("x-amz-content-sha256", hash),
            DATE,
            ("x-amz-storage-class", "REDUCED_REDUNDANCY"),
        ];
        let wire = message("PUT /test$file.text", &headers, signature, "Welcome to Amazon S3.");
        send(&rig, &wire).await.refused(404, "NoSuchBucket");

        let signature = "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543";
        let wire = message("GET /?lifecycle", &[HOST, EMPTY, DATE], signature, "");
        send(&rig, &wire).await.refused(404, "NoSuchBucket");

        let signature = "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7";
        let wire = message("GET /?max-keys=2&prefix=J", &[HOST, EMPTY, DATE], signature, "");
        send(&rig, &wire).await.refused(404, "NoSuchBucket");
    });
}

#[test]
fn the_presigned_url_is_accepted() {
    check_with(setup(), async |rig| {
        let wire = format!(
            "GET /test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}\
             &X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host\
             &X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404 \
             HTTP/1.1\r\nhost: {}\r\n\r\n",
            CREDENTIAL.replace('/', "%2F"),
            HOST.1
        );
        send(&rig, wire.as_bytes()).await.refused(404, "NoSuchBucket");
    });
}
