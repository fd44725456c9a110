//! An index that refuses a page, pushes back, or goes away.

use reqwest::Method;
use serde_json::{Value, json};

use crate::node::{Node, SHARED};
use crate::support::eventually;
use crate::support::updates::{doc, jsonl};
use crate::support::web::Web;

fn send_pages(web: &Web, pages: std::ops::Range<u32>) {
    let updates: Vec<_> =
        pages.map(|number| doc(&number.to_string(), 1, &"some words ".repeat(100))).collect();
    web.post("/v1/documents/batch", jsonl(&updates)).send().unwrap().error_for_status().unwrap();
}

fn await_outage(web: &Web, reason: &str) {
    eventually(&format!("the index is unavailable with {reason:?}"), || {
        web.stats()["queues"]["default"]["unavailable"].as_str()?.contains(reason).then_some(())
    });
}

#[test]
fn an_item_that_fails_inside_a_200_fails_its_own_job_alone() {
    let numbers = json!({"mappings": {"properties": {"Meta": {"properties": {"count": {"type": "long"}}}}}});
    SHARED.call(Method::PUT, "strict", Some(numbers));
    let (_daemon, web) = SHARED.feeder("strict", "--heal off");
    web.run("job pause").ok();
    for count in ["1", "many", "3"] {
        let page = json!({"Url": count, "FetchTime": 1, "Text": "t", "Meta": {"count": count}});
        web.post("/v1/documents", page.to_string()).send().unwrap().error_for_status().unwrap();
    }
    let no_page = web.submit("", "hello");
    web.run("job resume").ok();

    assert_eq!(web.run("wait").code, Some(3));
    assert!(web.standing("many", "default")["error"].as_str().unwrap().contains("mapper_parsing_exception"));
    assert!(web.finished(&no_page)["error"].as_str().unwrap().contains("changed documents"));
    assert_eq!(SHARED.records("strict").into_keys().collect::<Vec<_>>(), ["1", "3"]);
}

#[test]
fn pages_wait_out_429s_a_closed_index_and_a_kill_in_mid_batch() {
    let mut node = Node::new();
    let (_daemon, web) = node.feeder("pages", "--batch-size 50");
    send_pages(&web, 0..10);
    web.run("wait").ok();

    let block = |on| {
        node.call(Method::PUT, "pages/_settings", Some(json!({"index.blocks.read_only_allow_delete": on})))
    };
    block(true);
    send_pages(&web, 10..100);
    await_outage(&web, "429: cluster_block_exception");
    block(false);
    assert_eq!(node.assert_equals_documents("pages", &web), 100);

    let limit = |bytes: Value| {
        let settings = json!({"transient": {"network.breaker.inflight_requests.limit": bytes}});
        node.call(Method::PUT, "_cluster/settings", Some(settings))
    };
    limit(json!("1kb"));
    send_pages(&web, 100..200);
    await_outage(&web, "429 Too Many Requests");
    limit(Value::Null);
    assert_eq!(node.assert_equals_documents("pages", &web), 200);

    node.call(Method::POST, "pages/_close", None);
    send_pages(&web, 200..300);
    await_outage(&web, "index_closed_exception");
    node.call(Method::POST, "pages/_open", None);
    assert_eq!(node.assert_equals_documents("pages", &web), 300);

    web.run("job pause").ok();
    send_pages(&web, 300..5000);
    web.await_jobs("queued", 4700);
    web.run("job resume").ok();
    eventually("it is under way", || {
        (web.stats()["queues"]["default"]["succeeded"].as_u64()? > 400).then_some(())
    });
    node.kill();
    await_outage(&web, "");
    web.run("doc verify").refused(1, "cannot read the index");
    node.start();
    assert_eq!(node.assert_equals_documents("pages", &web), 5000);
    assert_eq!(web.stats()["queues"]["default"]["failed"], 0);
}
