//! Listing objects and buckets.

use crate::reply::Reply;
use crate::request::{escape, get, path, put};
use crate::rig::{Rig, check};

pub fn prefixes(reply: &Reply) -> Vec<String> {
    let inner = |it: &String| it.replace("<Prefix>", "").replace("</Prefix>", "");
    reply.all("CommonPrefixes").iter().map(inner).collect()
}

/// Keys and common prefixes, page by page, which must be the same in both versions.
async fn pages(rig: &Rig, query: &str) -> Vec<Vec<String>> {
    let mut versions = Vec::new();
    for (version, parameter, next) in [
        ("", "marker", "NextMarker"),
        ("list-type=2&", "continuation-token", "NextContinuationToken"),
    ] {
        let (mut pages, mut after) = (Vec::new(), String::new());
        loop {
            let uri = format!("/box?{version}{query}&{parameter}={}", escape(&after));
            let reply = rig.send(get(&uri)).await.expect(200);
            pages.push([reply.all("Key"), prefixes(&reply)].concat());
            if reply.one("IsTruncated") == "false" {
                break;
            }
            after = reply.one(next);
        }
        versions.push(pages);
    }
    assert_eq!(versions[0], versions[1]);
    versions.remove(0)
}

#[test]
fn keys_are_kept_byte_for_byte_and_listed_once_each() {
    check(async |rig| {
        let keys =
            ["..", "/x", "a", "a//b/./c/../d", "a/b", "m/", "m/f", "m/s/", "m/s/f", "é%41?#"];
        for key in keys {
            rig.store(&path(key), key).await;
        }
        for key in keys {
            assert_eq!(rig.fetch(&path(key)).await, key.as_bytes());
        }
        assert_eq!(pages(&rig, "max-keys=3").await.concat(), keys);
        assert_eq!(pages(&rig, "prefix=m%2F").await, [["m/", "m/f", "m/s/", "m/s/f"]]);
        assert_eq!(pages(&rig, "prefix=m%2F&delimiter=%2F").await, [["m/", "m/f", "m/s/"]]);
        let rolled_up = [["..", "/"], ["a", "a/"], ["é%41?#", "m/"]];
        assert_eq!(pages(&rig, "delimiter=%2F&max-keys=2").await, rolled_up);
    });
}

#[test]
fn a_common_prefix_goes_with_its_last_key() {
    check(async |rig| {
        rig.store("/box/t/k", "").await;
        assert_eq!(pages(&rig, "delimiter=%2F").await, [["t/"]]);
        rig.remove("/box/t/k").await;
        assert!(pages(&rig, "delimiter=%2F").await.concat().is_empty());
    });
}

#[test]
fn url_encoding_covers_keys_prefixes_delimiters_and_markers() {
    check(async |rig| {
        for uri in ["/box/a+b", "/box/a%20b", "/box/a%20b%26c", "/box/a%20b%26d", "/box/a%20c%01"] {
            rig.store(uri, "").await;
        }
        let reply = rig.send(get("/box?encoding-type=url")).await;
        assert_eq!(reply.all("Key"), ["a%20b", "a%20b%26c", "a%20b%26d", "a%20c%01", "a%2Bb"]);
        assert_eq!(reply.one("EncodingType"), "url");

        let query = "encoding-type=url&prefix=a%20&delimiter=%26&max-keys=1";
        let reply = rig.send(get(&format!("/box?{query}&marker=a%20b"))).await;
        assert_eq!(reply.all("Prefix"), ["a%20", "a%20b%26"]);
        let echoed = ["Delimiter", "Marker", "NextMarker"].map(|name| reply.one(name));
        assert_eq!(echoed, ["%26", "a%20b", "a%20b%26"]);
        let reply = rig.send(get(&format!("/box?list-type=2&{query}&start-after=a%20c"))).await;
        assert_eq!(
            ["StartAfter", "Key", "KeyCount"].map(|it| reply.one(it)),
            ["a%20c", "a%20c%01", "1"]
        );
    });
}

#[test]
fn a_page_holds_at_most_a_thousand_keys() {
    check(async |rig| {
        let bucket = rig.buckets.bucket("box").await.unwrap();
        for number in 0..1001 {
            let writer = bucket
                .writer(format!("{number:04}").as_bytes(), &Default::default(), None)
                .await
                .unwrap();
            writer
                .commit(Default::default(), Default::default(), &Default::default())
                .await
                .unwrap();
        }
        let sizes = |pages: Vec<Vec<String>>| Vec::from_iter(pages.iter().map(Vec::len));
        assert_eq!(sizes(pages(&rig, "prefix=").await), [1000, 1]);
        assert_eq!(sizes(pages(&rig, "max-keys=5000").await), [1000, 1]);
        assert_eq!(sizes(pages(&rig, "max-keys=0").await), [0]);
        for query in [
            "max-keys=-1",
            "max-keys=x",
            "encoding-type=x",
            "list-type=3",
            "list-type=2&continuation-token=%21",
        ] {
            rig.send(get(&format!("/box?{query}"))).await.refused(400, "InvalidArgument");
        }
    });
}

#[test]
fn buckets_are_listed_in_pages() {
    check(async |rig| {
        for name in ["/logs-1", "/logs-2", "/logs-3", "/other"] {
            rig.send(put(name)).await.expect(200);
        }
        let first = rig.send(get("/?prefix=logs&max-buckets=2")).await;
        assert_eq!(first.all("Name"), ["logs-1", "logs-2"]);
        let uri = format!(
            "/?prefix=logs&max-buckets=2&continuation-token={}",
            first.one("ContinuationToken")
        );
        let second = rig.send(get(&uri)).await;
        assert_eq!(
            (second.all("Name"), second.all("ContinuationToken")),
            (vec!["logs-3".into()], vec![])
        );
        assert!(rig.send(get("/?bucket-region=mars")).await.expect(200).all("Name").is_empty());
    });
}
