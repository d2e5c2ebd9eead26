//! Buckets in host names, and static websites.

use crate::request::{get, put};
use crate::rig::check;
use crate::samples::{WEBSITE, policy};

#[test]
fn a_host_name_under_a_domain_gives_the_bucket() {
    check(async |rig| {
        rig.send(put("//a/b").header("host", "Box.localhost:7480").body("data")).await.expect(200);
        assert_eq!(rig.send(get("/").header("host", "box.localhost.")).await.one("Key"), "/a/b");
        for host in ["localhost:7480", "boxlocalhost", "[::1]:7480", "box/x.localhost"] {
            assert_eq!(
                rig.send(get("/box//a/b").header("host", host)).await.expect(200).body,
                b"data"
            );
        }
    });
}

#[test]
fn a_website_serves_indexes_error_pages_and_redirects_of_what_is_public() {
    check(async |rig| {
        let browse = async |path: &str| {
            rig.send_unsigned(get(path).header("host", "box.web.localhost")).await
        };
        assert!(browse("/").await.expect(404).text().contains("NoSuchWebsiteConfiguration"));
        rig.send(put("/box?website").body(WEBSITE)).await.expect(200);
        for key in ["index.html", "docs/index.html", "/evil.test/index.html", "lost.html"] {
            rig.store(&format!("/box/{key}"), key).await;
        }
        rig.send(put("/box/moved").header("x-amz-website-redirect-location", "https://a.test/"))
            .await
            .expect(200);
        assert_eq!(
            browse("/").await.expect(403).header("content-type"),
            Some("text/html; charset=utf-8")
        );
        rig.send(put("/box?policy").body(policy(
            "Allow",
            r#""s3:GetObject", "s3:ListBucket""#,
            "",
        )))
        .await
        .expect(204);
        for (path, status, body, location) in [
            ("/?acl", 200, "index.html", None),
            ("/docs/", 200, "docs/index.html", None),
            ("/docs", 302, "", Some("/docs/")),
            ("//evil.test", 302, "", Some("/%2Fevil.test/")),
            ("/absent", 404, "lost.html", None),
            ("/moved", 301, "", Some("https://a.test/")),
            ("/old/a%0D%0A%23b", 301, "", Some("http://box.web.localhost/#!/new/a%0D%0A%23b")),
        ] {
            let reply = browse(path).await.expect(status);
            assert_eq!((&*reply.text(), reply.header("location")), (body, location), "{path}");
        }
    });
}
