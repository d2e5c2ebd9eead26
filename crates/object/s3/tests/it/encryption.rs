//! Server-side encryption.

use crate::request::{Request, base64, etag, get, md5, put};
use crate::rig::check;
use crate::samples::ENCRYPTION;

fn keyed(request: Request, byte: u8) -> Request {
    let name = |end| format!("x-amz-server-side-encryption-customer-{end}");
    request
        .header(&name("algorithm"), "AES256")
        .header(&name("key"), base64(&[byte; 32]))
        .header(&name("key-md5"), base64(&md5(&[byte; 32])))
}

#[test]
fn a_clients_key_is_needed_for_every_read_and_never_taken_in_the_clear() {
    check(async |rig| {
        let (data, secure) =
            (rig.noise(200_000), |request: Request| request.header("x-forwarded-proto", "https"));
        rig.send(keyed(put("/box/key"), 1).body("x")).await.refused(400, "InvalidRequest");
        let stored =
            rig.send(secure(keyed(put("/box/key"), 1)).body(data.clone())).await.expect(200);
        assert_ne!(stored.header("etag").unwrap(), etag(&data));
        assert_eq!(stored.header("x-amz-checksum-crc64nvme"), None);
        let range = secure(keyed(get("/box/key"), 1)).header("range", "bytes=65000-140000");
        assert_eq!(rig.send(range).await.expect(206).body, data[65_000..=140_000]);
        let copy = put("/box/copy").header("x-amz-copy-source", "box/key");
        for request in [get("/box/key"), secure(keyed(get("/box/key"), 2)), copy] {
            rig.send(request).await.refused(400, "InvalidRequest");
        }
        let block = "<BlockedEncryptionTypes><EncryptionType>SSE-C</EncryptionType></BlockedEncryptionTypes></Rule>";
        rig.send(put("/box?encryption").body(ENCRYPTION.replace("</Rule>", block)))
            .await
            .expect(200);
        rig.send(secure(keyed(put("/box/key"), 1))).await.refused(403, "AccessDenied");
    });
}

#[test]
fn a_buckets_default_holds_at_once_on_every_gateway() {
    check(async |rig| {
        for size in [10, 100_000] {
            let store = async || {
                let wire = rig.wire(put("/box/key").body(rig.noise(size)));
                rig.connect_to(1).await.exchange(&wire).await.unwrap().expect(200);
                let reply = rig.send(get("/box/key")).await.expect(200);
                assert_eq!(reply.header("etag").unwrap(), etag(&reply.body));
                reply.header("x-amz-server-side-encryption").is_some()
            };
            assert!(!store().await);
            rig.send(put("/box?encryption").body(ENCRYPTION)).await.expect(200);
            assert!(store().await);
            rig.remove("/box?encryption").await;
        }
    });
}
