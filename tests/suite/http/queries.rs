//! Query strings are read strictly.

use crate::support::daemon::Daemon;
use crate::support::web::json;

#[test]
fn every_route_refuses_an_unknown_parameter() {
    let mut daemon = Daemon::started("-- cat");
    let web = daemon.web();
    let document = json(web.get("/openapi.json"), 200);
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = format!("{path}?colour=red");
        for method in methods.as_object().unwrap().keys() {
            let problem = json(if method == "get" { web.get(&path) } else { web.post(&path, "") }, 400);
            assert!(
                problem["detail"].as_str().unwrap().contains("unknown field `colour`"),
                "{path}: {problem}"
            );
        }
    }
}

#[test]
fn a_refusal_names_the_parameter() {
    let mut daemon = Daemon::started("-- cat");
    let web = daemon.web();
    for (path, reason) in [
        ("/v1/jobs?queue=", r#""queue" is empty"#),
        ("/v1/jobs?limit=1&limit=1", r#""limit" is given twice"#),
        ("/v1/jobs?limit=0", "limit is from 1 to 1000"),
        ("/v1/jobs?status=done", "status: "),
        ("/v1/jobs?cursor=x", "cursor: "),
        ("/v1/jobs/events?cursor=x", "cursor: "),
        ("/v1/jobs/events?wait=-1", "wait: "),
        ("/v1/documents", "`url`"),
        ("/v1/documents?url=a?b=c&d=e", "%26"),
        ("/v1/documents?url=%FF", "not UTF-8"),
    ] {
        let problem = json(web.get(path), 400);
        assert!(problem["detail"].as_str().unwrap().contains(reason), "{path}: {problem}");
    }
}

#[test]
fn prefixes_and_cursors_may_be_empty_and_criteria_may_repeat() {
    let mut daemon = Daemon::started("-- cat");
    let web = daemon.web();
    for path in [
        "/v1/documents/list?prefix=&cursor=",
        "/v1/jobs?cursor=&status=Queued",
        "/v1/jobs/events?cursor=",
        "/v1/jobs?where=priority=1&limit=1&where=attempts=0",
    ] {
        json(web.get(path), 200);
    }
}
