//! Temporary URLs.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use ring::hmac::{self, Algorithm, HMAC_SHA1_FOR_LEGACY_USE_ONLY, HMAC_SHA256, HMAC_SHA512};

use crate::rig::{START, check};
use crate::wire::ask;

const EXPIRY: u64 = START + 600;

fn sign(algorithm: Algorithm, key: &str, text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm, key.as_bytes()), text.as_bytes()).as_ref().into()
}

fn query_for(key: &str, text: &str) -> String {
    format!("temp_url_sig={}&temp_url_expires={EXPIRY}", hex::encode(sign(HMAC_SHA256, key, text)))
}

pub fn query(key: &str, method: &str, path: &str) -> String {
    query_for(key, &format!("{method}\n{EXPIRY}\n/v1/AUTH_alice/{path}"))
}

#[test]
fn a_url_opens_one_method_on_one_object_until_it_expires() {
    check(async |rig| {
        rig.send(
            ask("PUT box/a%20b")
                .with("x-object-meta-a: 1")
                .with("x-object-meta-public-a: 2")
                .body("data"),
        )
        .await
        .is(201);
        rig.store("box/other", "").await;
        let get = query("k", "GET", "box/a b");
        rig.bare(ask(&format!("GET box/a%20b?{get}"))).await.is(401);
        rig.send(ask("POST").with("x-account-meta-temp-url-key-2: k")).await.is(204);
        for _gateway in 0..2 {
            let reply = rig
                .bare(ask(&format!("GET box/a%20b?{get}")))
                .await
                .is(200)
                .lacks("x-object-meta-a");
            let reply = reply
                .has("content-disposition: attachment; filename=\"a b\"; filename*=UTF-8''a%20b");
            assert_eq!(reply.has("x-object-meta-public-a: 2").text(), "data");
        }
        let named = rig.bare(ask(&format!("HEAD box/a%20b?{get}&inline&filename=%22%0A"))).await;
        named.has("content-disposition: inline; filename=\"%22%0A\"; filename*=UTF-8''%22%0A");
        for line in [
            "GET box/other",
            "PUT box/a%20b",
            "POST box/a%20b",
            "DELETE box/a%20b",
            "GET box",
            "GET ",
        ] {
            rig.bare(ask(&format!("{line}?{get}"))).await.is(401);
        }
        rig.bare(ask(&format!("GET box/a%20b?{}", get.replace(&EXPIRY.to_string(), "2000000000"))))
            .await
            .is(401);

        let text = format!("GET\n{EXPIRY}\n/v1/AUTH_alice/box/other");
        let (sha1, sha512) =
            (sign(HMAC_SHA1_FOR_LEGACY_USE_ONLY, "k", &text), sign(HMAC_SHA512, "k", &text));
        for signature in [hex::encode(sha1), format!("sha512:{}", URL_SAFE.encode(sha512))] {
            rig.bare(ask(&format!(
                "GET box/other?temp_url_sig={signature}&temp_url_expires=2023-11-14T22:23:20Z"
            )))
            .await
            .is(200);
        }
        rig.set_time(EXPIRY + 1);
        rig.bare(ask(&format!("GET box/a%20b?{get}"))).await.is(401);
    });
}

#[test]
fn a_url_never_leads_to_other_objects_than_were_signed_for() {
    check(async |rig| {
        for path in ["private", "private/key", "box/in/key", "box/out"] {
            rig.store(path, "").await;
        }
        rig.send(ask("POST box").with("x-container-meta-temp-url-key: k")).await.is(204);
        let put = format!("PUT box/new?{}", query("k", "PUT", "box/new"));
        rig.bare(ask(&put).body("data")).await.is(201);
        rig.bare(ask(&put).with("x-copy-from: box/out")).await.is(400);
        rig.bare(ask(&put).with("x-object-manifest: box/")).await.is(400);
        rig.bare(ask(&format!("{put}&multipart-manifest=put")).body(r#"[{"path": "box/out"}]"#))
            .await
            .is(400);
        rig.bare(
            ask(&format!("DELETE box/new?{}&bulk-delete", query("k", "DELETE", "box/new")))
                .body("box/out"),
        )
        .await
        .is(400);
        rig.bare(ask(&format!("GET private/key?{}", query("k", "GET", "private/key"))))
            .await
            .is(401);
        rig.send(ask("PUT box/large").with("x-object-manifest: private/")).await.is(201);
        rig.bare(ask(&format!("GET box/large?{}", query("k", "GET", "box/large")))).await.is(403);

        let prefixed = query_for("k", &format!("GET\n{EXPIRY}\nprefix:/v1/AUTH_alice/box/in/"));
        for (key, prefix, status) in [("in/key", "in/", 200), ("out", "in/", 401), ("out", "", 401)]
        {
            rig.bare(ask(&format!("GET box/{key}?{prefixed}&temp_url_prefix={prefix}")))
                .await
                .is(status);
        }
        for (range, status) in
            [(rig.world.ip(&rig.client).to_string(), 200), ("203.0.113.0/24".into(), 401)]
        {
            let confined =
                query_for("k", &format!("ip={range}\nGET\n{EXPIRY}\n/v1/AUTH_alice/box/out"));
            rig.bare(ask(&format!("GET box/out?{confined}&temp_url_ip_range={range}")))
                .await
                .is(status);
            rig.bare(ask(&format!("GET box/out?{confined}"))).await.is(401);
        }
    });
}
