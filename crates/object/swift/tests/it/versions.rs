//! Containers that keep their old objects in another.

use futures_util::future::join_all;

use crate::rig::{Rig, START, check, check_seed};
use crate::wire::ask;

async fn version(rig: &Rig, header: &str) {
    rig.store("old", "").await;
    rig.send(ask("POST box").with(&format!("{header}: old"))).await.is(204);
}

async fn archived(rig: &Rig) -> Vec<String> {
    let mut all = Vec::new();
    for name in rig.names("old?prefix=003key/").await {
        all.push(rig.fetch(&format!("old/{name}")).await);
    }
    all
}

#[test]
fn with_a_versions_location_each_deletion_goes_one_step_back() {
    check(async |rig| {
        version(&rig, "x-versions-location").await;
        let long = rig.noise(5000);
        rig.store("box/segment", "static").await;
        rig.send(ask("PUT box/key").with("x-object-meta-a: 1").body(long.clone())).await.is(201);
        rig.store("box/key?multipart-manifest=put", r#"[{"path": "box/segment"}]"#).await;
        rig.store("box/key", "last").await;
        assert_eq!(archived(&rig).await, [&long, "static"]);
        rig.send(ask("DELETE box/key")).await.is(204);
        assert_eq!(
            rig.send(ask("GET box/key")).await.has("x-static-large-object: True").text(),
            "static"
        );
        rig.send(ask("DELETE box/key")).await.is(204);
        assert_eq!(rig.send(ask("GET box/key")).await.has("x-object-meta-a: 1").text(), long);
        rig.send(ask("DELETE box/key")).await.is(204);
        rig.send(ask("DELETE box/key")).await.is(404);
        assert!(rig.names("old").await.is_empty());
    });
}

#[test]
fn with_a_history_location_a_deletion_is_archived_and_can_be_undone() {
    check(async |rig| {
        version(&rig, "x-history-location").await;
        rig.store("box/key", "one").await;
        rig.store("box/key", "two").await;
        rig.send(ask("DELETE box/key")).await.is(204);
        rig.send(ask("GET box/key")).await.is(404);
        assert_eq!(archived(&rig).await, ["one", "two", ""]);
        rig.send(ask("POST box").with("x-versions-location: old").with("x-history-location: old"))
            .await
            .is(400);
        rig.send(ask("POST box").with("x-versions-location: old")).await.is(204);
        rig.send(ask("HEAD box")).await.has("x-versions-location: old").lacks("x-history-location");
        rig.send(ask("DELETE box/key")).await.is(204);
        assert_eq!(
            (rig.fetch("box/key").await, archived(&rig).await),
            ("two".into(), vec!["one".into()])
        );
    });
}

#[test]
fn nothing_is_replaced_that_cannot_be_archived() {
    check(async |rig| {
        rig.store("box/key", "data").await;
        rig.as_bob(ask("PUT /v1/AUTH_bob/bobs")).await.is(201);
        for location in ["absent", "bobs"] {
            rig.send(ask("POST box").with(&format!("x-history-location: {location}")))
                .await
                .is(204);
            rig.send(ask("PUT box/key").body("new")).await.is(412);
            rig.send(ask("DELETE box/key")).await.is(412);
        }
        assert_eq!(rig.fetch("box/key").await, "data");
        rig.send(ask("POST box").with("x-remove-history-location: x")).await.is(204);
        rig.store("box/key", "new").await;
    });
}

#[test]
fn objects_of_the_same_millisecond_are_all_kept() {
    check(async |rig| {
        version(&rig, "x-versions-location").await;
        rig.store("box/key", "one").await;
        let time = rig.send(ask("HEAD box/key")).await.header("x-timestamp").unwrap().to_owned();
        assert!(time.starts_with(&START.to_string()[..9]), "{time}");
        rig.store(&format!("old/003key/{time}"), "zero").await;
        rig.store("box/key", "two").await;
        assert_eq!(archived(&rig).await, ["zero", "one"]);
    });
}

#[test]
fn racing_writers_and_deleters_lose_no_acknowledged_object() {
    for seed in 0..20 {
        check_seed(seed, async |rig| {
            version(&rig, "x-history-location").await;
            let act = async |actor: usize| {
                let mut written = Vec::new();
                for _ in 0..4 {
                    let body = rig.noise(if actor.is_multiple_of(2) { 20 } else { 5000 });
                    let request = if actor == 4 {
                        ask("DELETE box/key")
                    } else {
                        ask("PUT box/key").body(body.clone())
                    };
                    match rig.send(request).await.status {
                        201 => written.push(body),
                        503 if body.len() > 4096 => {}
                        status => assert!(actor == 4 && [204, 404].contains(&status), "{status}"),
                    }
                }
                written
            };
            let mut written = join_all((0..5).map(act)).await.concat();
            rig.store("box/key", "last").await;
            let mut kept = archived(&rig).await;
            kept.retain(|body| !body.is_empty());
            kept.sort();
            written.sort();
            assert!(
                kept == written,
                "seed {seed}: {} were written, and {} kept",
                written.len(),
                kept.len()
            );
        });
    }
}
