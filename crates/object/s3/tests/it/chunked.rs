//! Every `aws-chunked` form, whole and damaged.

use crate::request::{ALGORITHMS, Form, Request, checksum, etag, get, post, put, split, tamper};
use crate::rig::{MIB, check};

const FORMS: [Form; 3] = [Form::SignedChunks, Form::SignedTrailer, Form::UnsignedTrailer];

fn sample(form: Form) -> Request {
    Request {
        chunk_bytes: 16,
        ..put("/box/key").form(form).body("first chunk.....second chunk....end")
    }
}

/// The same head before another body.
fn with_body(wire: &[u8], body: &[u8]) -> Vec<u8> {
    let (head, old) = split(wire);
    let length = |body: &[u8]| format!("\ncontent-length: {}\r", body.len());
    [&tamper(head, &length(old), &length(body)), body].concat()
}

fn edited(wire: &[u8], old: &str, new: &str) -> Vec<u8> {
    with_body(wire, &tamper(split(wire).1, old, new))
}

#[test]
fn only_the_payload_is_stored() {
    check(async |rig| {
        for form in FORMS {
            for (length, chunk_bytes) in
                [(0, 1), (1, 1), (300, 1), (66_560, 65_536), (5 * MIB, MIB)]
            {
                let data = rig.noise(length);
                let request = Request { chunk_bytes, ..put("/box/key").form(form).body(&*data) };
                assert_eq!(
                    rig.send(request).await.expect(200).header("etag").unwrap(),
                    etag(&data)
                );
                let reply = rig.send(get("/box/key")).await.expect(200);
                assert!(reply.body == data, "{form:?}, {length} bytes");
                assert_eq!(reply.header("content-encoding"), None);
            }
        }
        let zipped = sample(Form::SignedChunks).header("content-encoding", "aws-chunked, gzip");
        rig.send(zipped).await.expect(200);
        assert_eq!(rig.send(get("/box/key")).await.header("content-encoding"), Some("gzip"));
    });
}

#[test]
fn a_body_may_arrive_byte_by_byte_inside_a_chunked_transfer() {
    check(async |rig| {
        for form in FORMS.into_iter().chain([Form::Hashed, Form::Unsigned]) {
            let wire = rig.wire(sample(form));
            let (head, body) = split(&wire);
            let length = format!("\ncontent-length: {}", body.len());
            let mut wire = tamper(head, &length, "\ntransfer-encoding: chunked");
            wire.extend(body.iter().flat_map(|byte| [b'1', b'\r', b'\n', *byte, b'\r', b'\n']));
            wire.extend(b"0\r\n\r\n");
            rig.send_raw(&wire).await.expect(200);
            assert_eq!(rig.fetch("/box/key").await, sample(form).body);
            rig.remove("/box/key").await;
        }
    });
}

#[test]
fn a_trailing_checksum_is_verified_and_kept() {
    check(async |rig| {
        for form in [Form::SignedTrailer, Form::UnsignedTrailer] {
            for algorithm in ALGORITHMS {
                let name = format!("x-amz-checksum-{algorithm}");
                let request =
                    |value| Request { trailer: Some((name.clone(), value)), ..sample(form) };
                rig.send(request(checksum(algorithm, b"other"))).await.refused(400, "BadDigest");
                rig.assert_absent("/box/key").await;

                let right = checksum(algorithm, &sample(form).body);
                rig.send(request(right.clone())).await.expect(200);
                let reply =
                    rig.send(get("/box/key").header("x-amz-checksum-mode", "ENABLED")).await;
                assert_eq!(reply.header(&name), Some(&*right));
                rig.remove("/box/key").await;
            }
        }
    });
}

#[test]
fn trailers_may_end_their_lines_as_other_clients_do() {
    check(async |rig| {
        let wire = rig.wire(sample(Form::SignedTrailer));
        for (old, new) in [("==\r\n", "==\n\r\n"), ("crc32:", "CRC32: ")] {
            rig.send_raw(&edited(&wire, old, new)).await.expect(200);
        }
    });
}

#[test]
fn a_signed_stream_cannot_be_changed_reordered_or_shortened() {
    check(async |rig| {
        for form in [Form::SignedChunks, Form::SignedTrailer] {
            let wire = rig.wire(sample(form));
            let lines = Vec::from_iter(split(&wire).1.split_inclusive(|byte| *byte == b'\n'));
            let (first, second, rest) = (&lines[..2], &lines[2..4], &lines[4..]);
            for damaged in [
                edited(&wire, "second", "secund"),
                edited(&wire, "chunk-signature", "chunk-signatory"),
                edited(&wire, "\n0;chunk-signature=", "\n0;chunk-signature=0"),
                with_body(&wire, &[second, first, rest].concat().concat()),
                with_body(&wire, &[first, rest].concat().concat()),
            ] {
                rig.send_raw(&damaged).await.refused(403, "SignatureDoesNotMatch");
            }
        }
        let wire = rig.wire(sample(Form::SignedTrailer));
        for (old, new) in [("crc32:", "crc32:A"), ("trailer-signature", "trailer-signatory")] {
            rig.send_raw(&edited(&wire, old, new)).await.refused(403, "SignatureDoesNotMatch");
        }
        rig.assert_absent("/box/key").await;
    });
}

#[test]
fn a_stream_that_ends_early_stores_nothing() {
    check(async |rig| {
        for form in FORMS {
            let wire = rig.wire(sample(form));
            let body = split(&wire).1;
            // Only the last line ends may be left off.
            let needed = body.len() - if form == Form::SignedChunks { 2 } else { 4 };
            for length in 0..needed {
                let status = rig.send_raw(&with_body(&wire, &body[..length])).await.status;
                assert!(matches!(status, 400 | 403), "{status} for {length} bytes of {form:?}");
            }
        }
        rig.assert_absent("/box/key").await;
    });
}

#[test]
fn malformed_framing_is_named() {
    check(async |rig| {
        let wire = rig.wire(sample(Form::UnsignedTrailer));
        let endless = "0".repeat(5000);
        for (old, new, code) in [
            ("10\r\n", "zz\r\n", "InvalidRequest"),
            ("10\r\n", "+10\r\n", "InvalidRequest"),
            ("10\r\n", "10\n", "InvalidRequest"),
            ("10\r\n", "f\r\n", "InvalidRequest"),
            ("10\r\n", "10000000000000000\r\n", "InvalidRequest"),
            ("10\r\n", "ffffffffffffffff\r\n", "IncompleteBody"),
            ("10\r\n", &endless, "InvalidRequest"),
            ("==\r\n", &endless, "InvalidRequest"),
            ("crc32:", "sha1:", "MalformedTrailerError"),
            ("==\r\n", "==\r\nx-amz-acl:public-read\r\n", "MalformedTrailerError"),
        ] {
            rig.send_raw(&edited(&wire, old, new)).await.refused(400, code);
        }
        for length in [34, 36] {
            let request = sample(Form::SignedChunks).header("x-amz-decoded-content-length", length);
            rig.send(request).await.refused(400, "IncompleteBody");
        }
        let unframed = sample(Form::Unsigned).header("x-amz-trailer", "x-amz-checksum-crc32");
        rig.send(unframed).await.refused(400, "InvalidRequest");
        rig.assert_absent("/box/key").await;
    });
}

#[test]
fn parts_and_documents_may_be_chunked_too() {
    check(async |rig| {
        let upload = rig.start_upload("/box/key", &[]).await;
        let part = put(&format!("{upload}&partNumber=1")).form(Form::SignedTrailer).body("part");
        rig.send(part).await.expect(200);
        let list = crate::uploads::manifest([(1, &b"part"[..])]);
        rig.send(post(&upload).form(Form::UnsignedTrailer).body(list)).await.expect(200);
        assert_eq!(rig.fetch("/box/key").await, b"part");
    });
}
