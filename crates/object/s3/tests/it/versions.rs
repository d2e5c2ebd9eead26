//! Versions and delete markers.

use crate::request::{delete, get, put};
use crate::rig::check;
use crate::samples::VERSIONING;

#[test]
fn versions_page_in_order_and_a_marker_hides_them_until_it_is_removed() {
    check(async |rig| {
        rig.store("/box/key", "first").await;
        rig.send(put("/box?versioning").body(VERSIONING)).await.expect(200);
        let id = |reply: crate::reply::Reply| reply.header("x-amz-version-id").unwrap().to_owned();
        let second = id(rig.store("/box/key", "second").await);
        let marker = id(rig.send(delete("/box/key")).await.expect(204));
        let hidden = rig.send(get("/box/key")).await.refused(404, "NoSuchKey");
        assert_eq!(hidden.header("x-amz-delete-marker"), Some("true"));
        let named = rig
            .send(get(&format!("/box/key?versionId={marker}")))
            .await
            .refused(405, "MethodNotAllowed");
        assert!(named.header("last-modified").unwrap().starts_with("Fri, 24 May 2013 00:"));
        rig.send(delete("/box")).await.refused(409, "BucketNotEmpty");

        let mut after = String::new();
        for (version, is_latest, more) in
            [(&*marker, "true", "true"), (&second, "false", "true"), ("null", "false", "false")]
        {
            let page = rig.send(get(&format!("/box?max-keys=1&versions{after}"))).await.expect(200);
            assert_eq!(
                [page.one("VersionId"), page.one("IsLatest"), page.one("IsTruncated")],
                [version, is_latest, more]
            );
            after = format!("&key-marker=key&version-id-marker={version}");
        }
        assert_eq!(rig.fetch("/box/key?versionId=null").await, b"first");
        rig.remove(&format!("/box/key?versionId={marker}")).await;
        assert_eq!(rig.fetch("/box/key").await, b"second");
        rig.send(put("/box/key").header("x-amz-copy-source", "box/key?versionId=null"))
            .await
            .expect(200);
        assert_eq!(rig.fetch("/box/key").await, b"first");
    });
}
