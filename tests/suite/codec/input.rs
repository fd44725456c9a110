//! Input as crawlers write it, through each way in.

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::updates::parse;
use crate::support::web::json;

const REVISITED: &str = r#"{"Url":"kept","FetchTime":1,"Text":"first"}
{"Url":"kept","FetchTime":2,"etag":"1"}
{"Url":"emptied","FetchTime":1,"Text":"first"}
{"Url":"emptied","FetchTime":2,"Text":""}
{"Url":"unseen","FetchTime":2,"Text":null}
"#;
const WRAPPED: &str =
    r#"{"row":{"link":"u","seen":"2023-11-15 14:00:00","body":"words","head":"A title","day":"?"}}"#;
const UNWRAPPING: &str = "--field Url=row.link --field FetchTime=row.seen,Text=row.body --field PubDate=row.day \
    --field Meta.title=row.head --time-unit s --time-zone +02:00 --bad-pub-date zero";

fn unwrapped() -> Value {
    json!({"Url": "u", "PubDate": 0, "FetchTime": 1_700_049_600, "Text": "words", "FirstFetchTime": 1_700_049_600,
           "Meta": {"title": "A title"}})
}

fn texts(lines: &str) -> Vec<String> {
    parse(lines).into_iter().map(|doc| format!("{} {} {}", doc.url, doc.fetch_time, doc.text)).collect()
}

#[test]
fn a_missing_text_can_be_made_to_empty_with_a_warning_or_is_skipped_or_rejected() {
    let sandbox = Sandbox::new();
    sandbox.write("in", REVISITED);
    let emptying = sandbox.run("fold --final in --missing-text empty");
    assert!(emptying.stderr.contains("texts erased 2"), "{emptying:?}");
    let warnings: Vec<_> =
        emptying.stderr.lines().filter(|line| line.contains("--missing-text keep")).collect();
    assert!(warnings.len() == 2 && warnings.iter().any(|warning| warning.contains("kept")), "{warnings:?}");
    assert_eq!(texts(&emptying.ok()), ["emptied 2 ", "kept 2 ", "unseen 2 "]);

    let skipping = sandbox.run("fold --final in --missing-text skip");
    assert!(skipping.stderr.contains("read 5,") && skipping.stderr.contains("skipped 2"), "{skipping:?}");
    assert_eq!(texts(&skipping.ok()), ["emptied 2 ", "kept 1 first"]);

    assert_eq!(sandbox.run("fold in --missing-text reject --rejects out").code, Some(3));
    let urls: Vec<Value> =
        sandbox.read("out").lines().map(|line| line.parse::<Value>().unwrap()["url"].take()).collect();
    assert_eq!(urls, ["kept", "unseen"]);
}

#[test]
fn a_file_with_its_text_under_another_key_stores_nothing_so_that_the_right_flag_still_works() {
    let sandbox = Sandbox::new();
    sandbox.write("in", r#"{"url":"u","fetch_time":1,"lang":"en","article":"many words"}"#);
    for command in ["fold", "import"] {
        let refused = sandbox.run(&format!("{command} --data {command} in"));
        assert!(refused.code == Some(1) && refused.stderr.contains("--field Text=KEY"), "{refused:?}");
        assert!(refused.stderr.contains("the keys url, fetch_time, lang, article;"), "{refused:?}");
        sandbox.run(&format!("{command} --data {command} in --field Text=article")).ok();
        assert_eq!(texts(&sandbox.run(&format!("export --data {command}")).ok()), ["u 1 many words"]);
    }
}

#[test]
fn the_flags_mean_the_same_for_fold_import_put_and_the_daemon() {
    let (mut plain, mut shaped) = (Daemon::started(""), Daemon::started(UNWRAPPING));
    let (plain, shaped, sandbox) = (plain.web(), shaped.web(), Sandbox::new());
    sandbox.write("in", WRAPPED);
    let one = |command: &str| sandbox.run(command).ok().parse::<Value>().unwrap();
    assert_eq!(one(&format!("fold in {UNWRAPPING}")), unwrapped());
    sandbox.run(&format!("import in --data state {UNWRAPPING}")).ok();
    assert_eq!(one("export --data state"), unwrapped());
    assert_eq!(json(shaped.post("/v1/documents", WRAPPED), 200)["document"], unwrapped());
    for web in [plain, shaped] {
        let answer = one(&format!("doc put in --json --server {} {UNWRAPPING}", web.base));
        assert_eq!(answer["document"], unwrapped());
    }
}

#[test]
fn a_client_skips_by_its_own_setting_or_the_daemons_and_counts_that() {
    let sandbox = Sandbox::new();
    sandbox.write("in", REVISITED);
    let skip = "--missing-text skip";
    let (empty, keep) = ("--missing-text empty", "--missing-text keep");
    for (of_daemon, of_client, erased) in
        [(skip, "", 1), ("", skip, 1), ("", "", 1), (empty, "", 2), (empty, keep, 1)]
    {
        let mut daemon = Daemon::started(of_daemon);
        let web = daemon.web();
        let put = sandbox.run(&format!("doc put in --server {} {of_client}", web.base));
        assert_eq!(put.stderr.contains("skipped 2"), [of_daemon, of_client].contains(&skip), "{put:?}");
        let stats = web.stats()["documents"].take();
        assert_eq!(stats["unmatched"], put.ok().matches("skipped").count());
        assert_eq!(stats["erased"], erased);
        assert_eq!(
            json(web.get("/v1/documents?url=kept"), 200)["Text"],
            if erased > 1 { "" } else { "first" }
        );
    }
}

#[test]
fn a_reject_over_http_names_its_url_and_one_that_is_too_large_is_counted() {
    let mut daemon = Daemon::started("--max-record-size 200");
    let web = daemon.web();
    json(web.post("/v1/documents", r#"{"FetchTime":"soon","Url":"the-page"}"#), 400);
    assert_eq!(json(web.get("/v1/rejects"), 200)["rejects"][0]["url"], "the-page");
    json(web.post("/v1/documents", "x".repeat(201)), 413);
    assert_eq!(web.stats()["documents"]["rejected"], 2);
}

#[test]
fn a_named_zone_follows_its_summer_time() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in", r#"{"Url":"u","FetchTime":"2023-07-01 02:00","PubDate":"2023-01-01 01:00","Text":"t"}"#);
    let folded = parse(&sandbox.run("fold in --time-unit s --time-zone Europe/Berlin").ok());
    assert_eq!((folded[0].fetch_time, folded[0].pub_date), (1_688_169_600, 1_672_531_200));
    assert_eq!(sandbox.run("fold in --time-zone Europe/Nowhere").code, Some(2));
}

#[test]
fn a_date_that_would_be_lost_or_misread_is_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.write("in", r#"{"row":{"url":"u","at":"20240501120000","pub_date":5,"text":"t"}}"#);
    assert!(sandbox.run("fold in").stderr.contains("row.url, row.at, row.pub_date, row.text"));
    let fold = "fold in --field Url=row.url,FetchTime=row.at,Text=row.text";
    let log = sandbox.run(fold).stderr;
    assert!(log.contains("looks like a date") && log.contains(r#"ignoring the key "row.pub_date""#), "{log}");
    assert!(sandbox.run(&format!("{fold},PubDate=row.typo")).stderr.contains("lacks the key"));
}
