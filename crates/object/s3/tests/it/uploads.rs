//! Multipart uploads.

use futures_util::future::join3;
use shoal_s3::Limits;

use crate::listings::prefixes;
use crate::request::{Request, delete, escape, etag, get, head, md5, post, put};
use crate::rig::{MIB, check, check_within};

pub fn manifest<'a>(parts: impl IntoIterator<Item = (u32, &'a [u8])>) -> String {
    let part = |(number, data)| {
        format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", etag(data))
    };
    let parts: String = parts.into_iter().map(part).collect();
    format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>")
}

fn part(upload: &str, number: u32) -> Request {
    put(&format!("{upload}&partNumber={number}"))
}

fn etag_of_parts(parts: &[Vec<u8>]) -> String {
    let joined = Vec::from_iter(parts.iter().flat_map(|part| md5(part)));
    format!("\"{}-{}\"", hex::encode(md5(&joined)), parts.len())
}

#[test]
fn uneven_parts_make_one_object_with_one_etag_in_every_reply() {
    check(async |rig| {
        let parts = [5 * MIB + 1, 9 * MIB - 7, 3].map(|length| rig.noise(length));
        let numbered = || [2, 5, 10_000].into_iter().zip(parts.iter().map(|part| &part[..]));
        let upload =
            rig.start_upload("/box/key", &[("content-type", "a/b"), ("x-amz-meta-c", "d")]).await;
        for (number, data) in
            [(3, &b"left out"[..]), (5, b"replaced")].into_iter().chain(numbered())
        {
            let reply = rig.send(part(&upload, number).body(data)).await.expect(200);
            assert_eq!(reply.header("etag").unwrap(), etag(data));
        }
        rig.assert_absent("/box/key").await;

        let (tag, whole) = (etag_of_parts(&parts), parts.concat());
        assert_eq!(rig.send(post(&upload).body(manifest(numbered()))).await.one("ETag"), tag);
        assert_eq!(rig.send(get("/box")).await.one("ETag"), tag);
        let reply = rig.send(get("/box/key")).await;
        assert!(reply.body == whole);
        let headers =
            ["etag", "content-type", "x-amz-meta-c"].map(|name| reply.header(name).unwrap());
        assert_eq!(headers, [&tag, "a/b", "d"]);

        let mut start = 0;
        for (number, data) in (1..).zip(&parts) {
            let reply = rig.send(get(&format!("/box/key?partNumber={number}"))).await.expect(206);
            assert!(reply.body == *data);
            let range = format!("bytes {start}-{}/{}", start + data.len() - 1, whole.len());
            let headers = ["etag", "content-range", "x-amz-mp-parts-count"];
            assert_eq!(headers.map(|name| reply.header(name).unwrap()), [&tag, &range, "3"]);
            start += data.len();
        }
        rig.send(get("/box/key?partNumber=4")).await.refused(416, "InvalidPartNumber");
    });
}

#[test]
fn an_object_that_was_put_whole_has_one_part() {
    check(async |rig| {
        rig.store("/box/key", "data").await;
        let reply = rig.send(get("/box/key?partNumber=1")).await.expect(206);
        assert_eq!((&*reply.text(), reply.header("x-amz-mp-parts-count")), ("data", None));
        rig.send(head("/box/key?partNumber=2")).await.expect(416);
        rig.send(get("/box/key?partNumber=0")).await.refused(400, "InvalidArgument");
        let both = get("/box/key?partNumber=1").header("range", "bytes=0-1");
        rig.send(both).await.refused(400, "InvalidRequest");
    });
}

#[test]
fn a_thousand_and_one_parts_survive_a_retried_part_and_a_repeated_completion() {
    check_within(Limits { part_bytes_min: 1, ..Limits::default() }, async |rig| {
        let parts = Vec::from_iter((1..=1001).map(|number| format!("{number},").into_bytes()));
        let upload = rig.start_upload("/box/key", &[]).await;
        for (number, data) in (1..).zip(&parts) {
            rig.send(part(&upload, number).body(&**data)).await.expect(200);
        }
        let first = rig.send(get(&upload)).await;
        assert_eq!((first.all("Part").len(), &*first.one("IsTruncated")), (1000, "true"));
        let uri = format!("{upload}&part-number-marker={}", first.one("NextPartNumberMarker"));
        let second = rig.send(get(&uri)).await;
        assert_eq!(
            ["PartNumber", "Size", "IsTruncated"].map(|it| second.one(it)),
            ["1001", "5", "false"]
        );

        let complete =
            || rig.send(post(&upload).body(manifest((1..).zip(parts.iter().map(|it| &it[..])))));
        let retry = rig.send(part(&upload, 500).body(&*parts[499]));
        let (one, retried, two) = join3(complete(), retry, complete()).await;
        assert!(matches!(retried.status, 200 | 404));
        for reply in [one, two, complete().await] {
            assert_eq!(reply.expect(200).one("ETag"), etag_of_parts(&parts));
        }
        assert_eq!(rig.fetch("/box/key").await, parts.concat());
    });
}

#[test]
fn a_refused_completion_leaves_the_upload_as_it_was() {
    check(async |rig| {
        rig.store("/box/key", "old").await;
        let upload = rig.start_upload("/box/key", &[]).await;
        let (one, two) = ((1, &b"one"[..]), (2, &b"two"[..]));
        for (number, data) in [one, two] {
            rig.send(part(&upload, number).body(data)).await.expect(200);
        }
        let complete = |parts: &[(u32, &[u8])]| post(&upload).body(manifest(parts.iter().copied()));
        for (request, status, code) in [
            (complete(&[]), 400, "MalformedXML"),
            (complete(&[two, one]), 400, "InvalidPartOrder"),
            (complete(&[one, one]), 400, "InvalidPartOrder"),
            (complete(&[(1, b"two")]), 400, "InvalidPart"),
            (complete(&[(3, b"two")]), 400, "InvalidPart"),
            (complete(&[one, two]), 400, "EntityTooSmall"),
            (complete(&[two]).header("x-amz-mp-object-size", 4), 400, "InvalidRequest"),
            (complete(&[two]).header("if-none-match", "*"), 412, "PreconditionFailed"),
            (part(&upload, 0), 400, "InvalidArgument"),
            (part(&upload, 10_001), 400, "InvalidArgument"),
        ] {
            rig.send(request).await.refused(status, code);
        }
        assert_eq!(rig.fetch("/box/key").await, b"old");
        rig.send(complete(&[two]).header("if-match", etag(b"old"))).await.expect(200);
        assert_eq!(rig.fetch("/box/key").await, b"two");
    });
}

#[test]
fn an_aborted_upload_is_gone() {
    check(async |rig| {
        let upload = rig.start_upload("/box/key", &[]).await;
        rig.send(part(&upload, 1).body("one")).await.expect(200);
        rig.send(delete(&upload.replace("/key", "/other"))).await.refused(404, "NoSuchUpload");
        rig.remove(&upload).await;
        let complete = post(&upload).body(manifest([(1, &b"one"[..])]));
        for request in [get(&upload), delete(&upload), part(&upload, 1), complete] {
            rig.send(request).await.refused(404, "NoSuchUpload");
        }
        assert!(rig.send(get("/box?uploads")).await.expect(200).all("Upload").is_empty());
    });
}

#[test]
fn uploads_are_listed_by_key_and_age_in_pages() {
    check(async |rig| {
        let mut ids = Vec::new();
        for path in ["/box/a", "/box/a", "/box/a", "/box/d/1", "/box/d/2", "/box/z"] {
            ids.push(rig.start_upload(path, &[]).await.split_once('=').unwrap().1.to_owned());
        }
        let (mut listed, mut markers) = (Vec::new(), String::new());
        loop {
            let uri = format!("/box?uploads&delimiter=%2F&max-uploads=2{markers}");
            let reply = rig.send(get(&uri)).await.expect(200);
            listed.extend([reply.all("UploadId"), prefixes(&reply)].concat());
            if reply.one("IsTruncated") == "false" {
                break;
            }
            let (key, id) = (escape(&reply.one("NextKeyMarker")), reply.one("NextUploadIdMarker"));
            markers = format!("&key-marker={key}&upload-id-marker={id}");
        }
        assert_eq!(listed, [&ids[0], &ids[1], &ids[2], "d/", &ids[5]]);
    });
}
