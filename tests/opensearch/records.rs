//! What an index holds of each page, and what `doc verify` makes of it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::node::SHARED;
use crate::support::noise;
use crate::support::postgres::POSTGRES;
use crate::support::updates::{generate, jsonl};
use crate::support::web::{self, Web};

fn send(web: &Web, update: Value) {
    web::json(web.post("/v1/documents", update.to_string()), 200);
}

#[test]
fn shuffled_updates_a_deletion_and_a_purge_leave_the_index_equal_to_the_documents_on_both_storages() {
    for (index, storage) in
        [("sled", String::new()), ("postgres", format!("--jobs-database {}", POSTGRES.database().0))]
    {
        let (_daemon, web) = SHARED.feeder(index, &storage);
        ["deleted", "purged"].iter().for_each(|url| web.put(url, 1, Some("the tide is high")));
        web.post("/v1/documents/batch", jsonl(&generate(1, 4000, 1200, 200)))
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
        let pages = SHARED.assert_equals_documents(index, &web);
        assert!(pages > 1000);
        assert_eq!(SHARED.search(index, json!({"match_phrase": {"Text": "TIDE is high"}})).len(), 2);

        web.put("deleted", 2, None);
        web.run("doc purge purged never-seen").ok();
        assert_eq!(SHARED.assert_equals_documents(index, &web), pages - 2);
    }
}

#[test]
fn odd_urls_times_names_and_texts_arrive_as_they_are_and_grow_no_mapping() {
    let (_daemon, web) = SHARED.feeder("odd", "");
    web.put("victim", 1, Some("text"));
    web.run("wait").ok();
    let mapping = SHARED.call(Method::GET, "odd/_mapping", None);

    let long = format!("https://example.com/{}", noise(16_000));
    let bulk_syntax =
        format!("\"}}\n{{\"delete\":{{\"_id\":\"{}\"}}}}\n\r\u{2028}\0", blake3::hash(b"victim"));
    web.put(&long, 1, Some(&noise(100_000)));
    web.put(&bulk_syntax, 1, Some(&bulk_syntax));
    web.put("empty", 1, Some(""));
    send(&web, json!({"Url": "late", "FetchTime": u64::MAX, "PubDate": u64::MAX, "Text": "t"}));
    let names = [".", "..", "a", "a.b", "a..b", "_id", "_source", " ", "*", "é\n"];
    let meta: serde_json::Map<_, _> =
        names.map(|name| (name.to_owned(), json!("value"))).into_iter().collect();
    send(&web, json!({"Url": "names", "FetchTime": 1, "Text": "t", "Meta": meta}));

    assert_eq!(SHARED.assert_equals_documents("odd", &web), 6);
    assert_eq!(SHARED.records("odd")["names"]["Meta"].as_object().unwrap().len(), names.len());
    let latest = SHARED.search("odd", json!({"range": {"FetchTime": {"gt": i64::MAX}}}));
    assert_eq!(latest["late"]["FetchTime"], u64::MAX);
    assert_eq!(SHARED.search("odd", json!({"term": {"Url": "victim"}})).len(), 1);
    assert_eq!(SHARED.call(Method::GET, "odd/_mapping", None), mapping);
}

#[test]
fn verify_reads_the_index_and_its_fix_mends_it_even_if_it_was_deleted() {
    let (_daemon, web) = SHARED.feeder("tampered", "");
    ["a", "b", "c"].iter().for_each(|url| web.put(url, 1, Some("text")));
    web.run("wait").ok();
    let mapping = SHARED.call(Method::GET, "tampered/_mapping", None);
    let path = |route: &str, url: &str| format!("tampered/{route}/{}", blake3::hash(url.as_bytes()));
    SHARED.call(Method::DELETE, &path("_doc", "a"), None);
    SHARED.call(Method::POST, &path("_update", "b"), Some(json!({"doc": {"Text": "under the old Digest"}})));
    SHARED.call(Method::PUT, &path("_doc", "d"), Some(json!({"Url": "d", "Text": "text"})));
    let problems = |command: &str| {
        let verified = web.run(command);
        assert_eq!(verified.code, Some(3), "{verified:?}");
        let lines = verified.stdout.lines().map(|line| line.parse::<Value>().unwrap());
        lines.map(|line| line["Problem"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(problems("doc verify --fix"), ["missing", "stale", "extra"]);
    assert_eq!(SHARED.assert_equals_documents("tampered", &web), 3);

    SHARED.call(Method::DELETE, "tampered", None);
    assert_eq!(problems("doc verify --fix"), ["missing"; 3]);
    assert_eq!(SHARED.assert_equals_documents("tampered", &web), 3);
    assert_eq!(SHARED.call(Method::GET, "tampered/_mapping", None), mapping);
}
