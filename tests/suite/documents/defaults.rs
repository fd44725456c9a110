//! With no option given, no record erases or freezes a page.

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::process::{Finished, Sandbox};
use crate::support::web::json;

const MAY_2024: u64 = 1_714_564_800;

fn fold(options: &str, records: &[Value]) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("in", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    sandbox.run(&format!("fold --final in {options}"))
}

fn page(run: &Finished) -> Value {
    run.stdout.parse().unwrap_or_else(|_| panic!("{run:?}"))
}

fn version(time: u64, text: &str) -> Value {
    json!({"Url": "u", "FetchTime": time, "Text": text})
}

#[test]
fn a_record_with_no_text_keeps_the_pages_text() {
    for sighting in [json!({"Url": "u", "FetchTime": 9}), json!({"Url": "u", "FetchTime": 9, "Text": null})] {
        let records = [version(1, "kept"), sighting];
        let kept = page(&fold("", &records));
        assert_eq!(
            [&kept["Text"], &kept["FetchTime"], &kept["LastSeen"]],
            [&json!("kept"), &json!(1), &json!(9)]
        );
        assert_eq!(page(&fold("--missing-text empty", &records))["Text"], "");
    }
}

#[test]
fn a_deletion_is_read_and_wins_a_tie_in_either_order() {
    let (live, gone) = (version(7, "text"), json!({"Url": "u", "FetchTime": 7, "deleted": true}));
    for records in [[live.clone(), gone.clone()], [gone, live]] {
        let run = fold("", &records);
        assert!(page(&run)["Deleted"] == true && run.stderr.contains("conflicts 0"), "{run:?}");
    }
}

#[test]
fn a_meta_that_is_no_object_is_ignored_with_one_warning() {
    let record = |time| json!({"Url": "u", "FetchTime": time, "Text": "t", "meta": ["a"]});
    let run = fold("", &[record(1), record(2)]);
    assert_eq!((run.code, run.stderr.matches("not an object").count()), (Some(0), 1), "{run:?}");
    assert_eq!(page(&run)["Meta"], Value::Null);
}

#[test]
fn a_time_in_another_unit_than_the_pages_is_rejected() {
    for (wrong, unit) in
        [(MAY_2024 * 1000, "(ms)"), (MAY_2024 * 1_000_000, "(us)"), (20_240_501_120_000, "14 digits")]
    {
        let run =
            fold("", &[version(MAY_2024, "old"), version(wrong, "wrong"), version(MAY_2024 + 9, "new")]);
        assert_eq!((run.code, &page(&run)["Text"]), (Some(3), &json!("new")));
        assert!(["(s)", unit, "--time-unit"].iter().all(|part| run.stderr.contains(part)), "{run:?}");
    }
    assert_eq!(page(&fold("", &[version(5, "a"), version(MAY_2024 * 1000, "opaque")]))["Text"], "opaque");
}

#[test]
fn a_named_unit_rejects_other_units_and_the_far_future() {
    let in_a_week = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + 7 * 86_400_000;
    for wrong in [MAY_2024, 20_190_501_120_000, in_a_week] {
        let run = fold("--time-unit ms", &[version(wrong, "wrong"), version(MAY_2024 * 1000, "right")]);
        assert_eq!((run.code, &page(&run)["Text"]), (Some(3), &json!("right")), "{wrong}");
    }
    fold("--time-unit ms --max-future 8d", &[version(in_a_week, "")]).ok();
}

#[test]
fn a_page_in_another_unit_takes_newer_updates_in_the_named_one() {
    let mut daemon = Daemon::started("--change-jobs text -- cat");
    json(daemon.web().post("/v1/documents", version(MAY_2024 * 1000, "frozen").to_string()), 200);
    json(daemon.web().post("/v1/documents", version(MAY_2024 + 1, "refused").to_string()), 400);
    daemon.arguments = format!("--time-unit s {}", daemon.arguments);
    daemon.start();
    let web = daemon.web();
    let changed = [(MAY_2024 - 1, "older"), (MAY_2024 + 1, "newer")].map(|(time, text)| {
        json(web.post("/v1/documents", version(time, text).to_string()), 200)["changed"].take()
    });
    assert_eq!(changed, [false, true]);
    assert!(web.latest_result("u").contains("newer"));
}

#[test]
fn a_deletion_at_the_same_time_gets_a_job_and_a_second_deletion_none() {
    let mut daemon = Daemon::started("--change-jobs all -- cat");
    let web = daemon.web();
    let deletion = |time| json!({"Url": "u", "FetchTime": time, "Deleted": true});
    for record in [version(1, "text"), deletion(1), deletion(2)] {
        assert_eq!(json(web.post("/v1/documents", record.to_string()), 200)["changed"], true);
        web.await_idle();
    }
    assert_eq!(web.stats()["queues"]["default"]["succeeded"], 2);
    assert!(web.latest_result("u").contains(r#""Deleted":true"#));
}

#[test]
fn every_route_refuses_an_unknown_parameter_and_answers_head() {
    let mut daemon = Daemon::started("-- cat");
    let web = daemon.web();
    let routes = json(web.get("/openapi.json"), 200)["paths"].take();
    assert!(routes.as_object().unwrap().len() > 20);
    for (path, methods) in routes.as_object().unwrap() {
        let path = format!("{}?replce=true", path.replace("{id}", &uuid::Uuid::nil().to_string()));
        for method in methods.as_object().unwrap().keys() {
            let request = if method == "get" { web.get(&path) } else { web.post(&path, "") };
            assert!(json(request, 400)["detail"].as_str().unwrap().contains("replce"), "{method} {path}");
        }
    }
    for path in ["/healthz", "/readyz", "/v1/stats", "/"] {
        let answer =
            web.raw(&format!("HEAD {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"));
        let answer = std::io::read_to_string(answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("\r\n\r\n"), "{answer}");
    }
}
