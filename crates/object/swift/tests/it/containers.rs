//! Accounts, containers and their listings.

use serde_json::json;

use crate::rig::{check, md5};
use crate::wire::ask;

#[test]
fn accounts_and_containers_count_what_they_hold() {
    check(async |rig| {
        rig.send(ask("PUT box")).await.is(202);
        rig.store("Big%20Box", "").await;
        rig.store("box/a", "123").await;
        rig.store("Big%20Box/b", "12345").await;
        rig.send(ask("HEAD box"))
            .await
            .is(204)
            .has("x-container-object-count: 1")
            .has("x-container-bytes-used: 3");
        let reply =
            rig.send(ask("GET ?format=json")).await.is(200).has("x-account-container-count: 2");
        let listing = reply.has("x-account-object-count: 2").has("x-account-bytes-used: 8").json();
        assert_eq!(
            [&listing[0]["name"], &listing[0]["bytes"], &listing[1]["count"]],
            [&json!("Big Box"), &json!(5), &json!(1)]
        );
        assert_eq!(rig.names("?delimiter=+").await, ["Big ", "box"]);
        assert_eq!(rig.names("?delimiter=+&marker=Big+").await, ["box"]);
        assert_eq!(rig.names("?reverse=on&limit=1").await, ["box"]);
        rig.send(ask("DELETE box")).await.is(409);
        rig.send(ask("DELETE box/a")).await.is(204);
        rig.send(ask("DELETE box")).await.is(204);
        rig.send(ask("DELETE box")).await.is(404);
        rig.send(ask("DELETE")).await.is(405);
    });
}

#[test]
fn their_metadata_is_merged_and_bounded() {
    check(async |rig| {
        for (path, kind) in [("", "account"), ("box", "container")] {
            let (post, head) = (ask(&format!("POST {path}")), ask(&format!("HEAD {path}")));
            let name = |name: &str| format!("x-{kind}-meta-{name}");
            rig.send(post.clone().with(&name("a: 1")).with(&name("b: 2")).with(&name("c: é")))
                .await
                .is(204);
            rig.send(post.clone().with(&name("a:")).with(&format!("x-remove-{kind}-meta-b: x")))
                .await
                .is(204);
            rig.send(post.clone().with(&name(&format!("d: {}", "x".repeat(257))))).await.is(400);
            let many =
                (0..90).fold(post, |post, number| post.with(&name(&format!("n{number}: 1"))));
            rig.send(many).await.is(400);
            rig.send(head)
                .await
                .has(&name("c: é"))
                .lacks(&name("a"))
                .lacks(&name("b"))
                .lacks(&name("n0"));
        }
    });
}

#[test]
fn a_listing_heeds_each_of_its_parameters() {
    check(async |rig| {
        for key in ["a", "d/", "d/1", "d/e/", "d/e/2", "d/f/3", "d/g", "z"] {
            rig.store(&format!("box/{key}"), "").await;
        }
        for (query, names) in [
            ("", "a d/ d/1 d/e/ d/e/2 d/f/3 d/g z"),
            ("limit=2&marker=d/", "d/1 d/e/"),
            ("limit=0", ""),
            ("marker=a&end_marker=d/e/", "d/ d/1"),
            ("delimiter=/", "a d/ z"),
            ("delimiter=/&marker=d/", "z"),
            ("delimiter=/&prefix=d/", "d/ d/1 d/e/ d/f/ d/g"),
            ("path=d", "d/1 d/e/ d/g"),
            ("path=d/&limit=1", "d/1"),
            ("path=d/&limit=1&marker=d/e/", "d/g"),
            ("path=", "a d/ z"),
            ("reverse=true&limit=3", "z d/g d/f/3"),
            ("reverse=true&marker=d/e/&end_marker=a", "d/1 d/"),
            ("reverse=true&delimiter=/", "z d/ a"),
            ("prefix=nothing", ""),
        ] {
            assert_eq!(rig.names(&format!("box?{query}")).await.join(" "), names, "{query}");
        }
        rig.send(ask("GET box?limit=10001")).await.is(412);
    });
}

#[test]
fn names_stay_text_in_each_format() {
    check(async |rig| {
        assert_eq!(rig.fetch("box?format=json").await, "[]");
        rig.store("box/%3C%22%26%0A.txt", "12").await;
        rig.store("box/%22%3E/b", "").await;
        let listing = rig
            .send(ask("GET box?delimiter=/").with("accept: text/plain;q=0.5, application/*;q=0.6"))
            .await
            .json();
        let time = listing[1]["last_modified"].as_str().unwrap();
        assert!(time.starts_with("2023-11-14T22:13:2") && time.len() == 26, "{time}");
        let object = json!({"name": "<\"&\n.txt", "hash": md5("12"), "bytes": 2, "content_type": "text/plain", "last_modified": time});
        assert_eq!(listing, json!([{"subdir": "\">/"}, object]));
        let xml = format!(
            "<container name=\"box\"><subdir name=\"&quot;&gt;/\"><name>&quot;&gt;/</name></subdir><object>\
             <name>&lt;&quot;&amp;&#10;.txt</name><hash>{}</hash><bytes>2</bytes><content_type>text/plain</content_type>\
             <last_modified>{time}</last_modified></object></container>",
            md5("12")
        );
        assert_eq!(rig.fetch("box?delimiter=/&format=xml").await.lines().nth(1), Some(&*xml));
        rig.send(ask("GET box").with("accept: image/png")).await.is(406);
    });
}

#[test]
fn a_bulk_delete_reports_on_each_line() {
    check(async |rig| {
        for path in ["box/a%20b", "box/kept", "other", "other/c"] {
            rig.store(path, "").await;
        }
        let request = ask("POST ?bulk-delete").with("accept: application/json");
        let report = rig
            .send(request.clone().body("other\n/box/a%20b\r\n\nbox/absent\nother/c\n%ff\nbox"))
            .await
            .is(200)
            .json();
        let errors = json!([["%25ff", "412 Precondition Failed"], ["/box", "409 Conflict"]]);
        assert_eq!(
            report,
            json!({"Number Deleted": 3, "Number Not Found": 1, "Response Body": "", "Response Status": "400 Bad Request", "Errors": errors})
        );
        rig.send(request.body("box/kept\n".repeat(10_001))).await.is(413);
        assert_eq!([rig.names("").await, rig.names("box").await], [["box"], ["kept"]]);
    });
}

#[test]
fn only_the_origins_that_a_container_names_get_its_consent() {
    check(async |rig| {
        rig.send(
            ask("POST box").with("x-container-meta-access-control-allow-origin: http://a http://b"),
        )
        .await
        .is(204);
        let (preflight, allowed) = (
            ask("OPTIONS box/key").with("access-control-request-method: PUT"),
            "access-control-allow-origin",
        );
        rig.bare(preflight.clone().with("origin: http://b"))
            .await
            .is(200)
            .has(&format!("{allowed}: http://b"));
        rig.bare(preflight.with("origin: http://c")).await.is(401).lacks(allowed);
        rig.send(ask("GET box/key").with("origin: http://a"))
            .await
            .is(404)
            .has(&format!("{allowed}: http://a"));
        rig.send(ask("GET box").with("origin: http://c")).await.is(204).lacks(allowed);
    });
}

#[test]
fn what_is_missing_is_refused_and_not_advertised() {
    check(async |rig| {
        let info = rig.bare(ask("GET /info")).await.is(200).json();
        assert!(
            info.get("slo").is_some()
                && info.get("symlink").is_none()
                && info.get("bulk_upload").is_none()
        );
        rig.send(ask("PUT box/link").with("x-symlink-target: box/key")).await.is(501);
        rig.send(ask("POST box").with("x-versions-enabled: true")).await.is(501);
        rig.send(ask("DELETE box/key?version-id=1")).await.is(501);
        rig.send(ask("PUT box/key?extract-archive=tar")).await.is(403);
        assert!(rig.names("box").await.is_empty());
    });
}
