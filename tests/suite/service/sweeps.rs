//! The deletion of the pages that a crawl has not met.

use docfold::documents::{Output, PageSweep, Sink};
use docfold::{Document, Documents};
use serde_json::json;

use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::index::Index;
use crate::support::web::json;

#[test]
fn a_sweep_deletes_only_unseen_pages_under_its_prefix_and_a_later_fetch_revives_them() {
    let index = Index::start();
    let mut daemon = Daemon::started(&index.options());
    let web = daemon.web();
    for url in ["s/changed", "s/lost", "s/same", "t/other"] {
        web.put(url, 10, Some("1"));
    }
    web.put("s/gone", 10, None);
    web.put("s/changed", 20, Some("2"));
    json(web.post("/v1/documents", r#"{"Url":"s/same","FetchTime":21,"status":304}"#), 200);

    let sweep = "doc sweep --prefix s/ --not-seen-since 20";
    web.run(sweep).refused(1, "1 of the 3 live pages would be deleted");
    let counted = web.run(&format!("{sweep} --dry-run"));
    assert!(counted.stderr.contains("--max-share") && counted.ok() == "would delete 1 of 3 live pages\n");
    assert_eq!(web.run(&format!("{sweep} --max-share 0.34")).ok(), "deleted 1 of 3 live pages\n");
    assert_eq!(web.run(sweep).ok(), "deleted 0 of 2 live pages\n");
    web.run("wait").ok();
    assert_eq!(index.summary(), "s/changed=2 s/same=1 t/other=1");

    web.put("s/lost", 21, Some("3"));
    web.run("wait").ok();
    assert_eq!(index.pages()["s/lost"], "3");
}

#[test]
fn a_time_in_another_unit_or_ahead_of_the_clock_sweeps_nothing() {
    for (options, time, reason) in [
        ("", "1714564900000", "is a date in milliseconds"),
        ("", "2024-05-02T00:00:00Z", "--time-unit"),
        ("--time-unit s", "1714564900000", "--time-unit names seconds"),
        ("--time-unit s", "2099-01-01T00:00:00Z", "ahead of the clock"),
    ] {
        let mut daemon = Daemon::started(options);
        let web = daemon.web();
        web.put("u", 1_714_564_800, Some("t"));
        web.run(&format!("doc sweep --prefix u --max-share 1 --not-seen-since {time}")).refused(1, reason);
        assert_eq!(web.stats()["documents"]["live_pages"], 1);
    }
}

#[test]
fn a_sweep_that_is_killed_is_finished_by_the_next() {
    let mut daemon = Daemon::new("");
    let page = |number: u64| json!({"Url": number.to_string(), "FetchTime": 1 + number % 2, "Text": "t"});
    daemon.sandbox.write("in", String::from_iter((0..6000).map(|number| page(number).to_string())));
    daemon.sandbox.run("import --data data in").ok();
    let sweep = "doc sweep --prefix= --not-seen-since 2 --max-share 0.5";
    daemon.start_with(&[("FAILPOINTS", "documents::before_store=2*off->return(kill)")]);
    assert_eq!(daemon.web().run(sweep).code, Some(1));
    eventually("it is dead", || daemon.process().has_ended().then_some(()));

    daemon.start();
    let web = daemon.web();
    assert!((3001..6000).contains(&web.stats()["documents"]["live_pages"].as_u64().unwrap()));
    web.run(sweep).ok();
    let live = web.run("doc list").ok();
    assert!(live.lines().count() == 3000 && live.lines().all(|line| line.trim_start().starts_with("2 ")));
}

#[derive(Default)]
struct Collected(Vec<Document>);

#[docfold::async_trait]
impl Sink for Collected {
    async fn publish(&mut self, outputs: Vec<Output>) -> docfold::Result<()> {
        self.0.extend(outputs.into_iter().map(|output| output.document));
        Ok(())
    }
}

#[tokio::test]
async fn a_program_gets_the_deletions_of_its_sweep() {
    let (documents, mut sink) = (Documents::builder().in_memory().await.unwrap(), Collected::default());
    for update in [Document::new("a", 1, "t"), Document::new("b", 1, "t"), Document::sighting("b", 5)] {
        documents.process(update).await.unwrap();
    }
    let swept = documents.sweep(PageSweep::new("", 5).max_share(0.5), &mut sink).await.unwrap();
    assert_eq!((swept.matched, swept.live), (1, 2));
    assert_eq!(sink.0, [Document::deletion("a", 5).with_first_fetch_time(1)]);
}
