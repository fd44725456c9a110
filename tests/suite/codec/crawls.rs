//! Crawls as they are: error pages, gone pages, blank texts, and the shapes of crawlers' files.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::web::json;

const FIRST_DAY: &str = r#"{"Url":"a","FetchTime":10,"Text":"tides","PubDate":3}
{"Url":"b","FetchTime":10,"Text":"ferry","PubDate":3}
"#;

/// Each document as `URL@TIME=TEXT`, with any LastSeen after a tilde. A deleted one has a cross for its text.
fn brief(lines: &str) -> String {
    let describe = |line: &str| {
        let page: Value = line.parse().unwrap();
        let text = if page["Deleted"] == true { "x" } else { page["Text"].as_str().unwrap() };
        let seen = page.get("LastSeen").map(|time| format!("~{time}")).unwrap_or_default();
        format!("{}@{}={text}{seen}", page["Url"].as_str().unwrap(), page["FetchTime"])
    };
    lines.lines().map(describe).collect::<Vec<_>>().join(" ")
}

/// What `input` leaves, which must be the same from `fold`, from a batch over HTTP, and from `doc put`.
#[track_caller]
fn folded(input: &str, options: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("in", input);
    let documents = sandbox.run(&format!("fold --final in {options}")).ok();
    let mut daemons = [(); 2].map(|()| Daemon::started(options));
    let webs = daemons.each_mut().map(Daemon::web);
    let answers = webs[0].post("/v1/documents/batch", input).send().unwrap().text().unwrap();
    assert!(!answers.contains("\"error\""), "{answers}");
    sandbox.run(&format!("doc put in --server {}", webs[1].base)).ok();
    for web in webs {
        assert_eq!(web.run("export").ok(), documents);
    }
    brief(&documents)
}

/// What the first day's pages become if each is fetched again with one of these members.
#[track_caller]
fn second_day(members: [&str; 2], options: &str) -> String {
    let [a, b] = members;
    let second = format!("{{\"Url\":\"a\",\"FetchTime\":20,{a}}}\n{{\"Url\":\"b\",\"FetchTime\":20,{b}}}\n");
    folded(&(FIRST_DAY.to_owned() + &second), options)
}

#[test]
fn an_error_page_keeps_the_text_and_a_gone_page_is_deleted() {
    let errors = [r#""Text":"Try later","statusCode":503"#, r#""Text":"Are you human?","HTTP_STATUS":"403""#];
    assert_eq!(second_day(errors, ""), "a@10=tides~20 b@10=ferry~20");
    assert_eq!(second_day(errors, "--missing-text empty"), "a@10=tides~20 b@10=ferry~20");
    assert_eq!(second_day(errors, "--missing-text skip"), "a@10=tides b@10=ferry");
    assert_eq!(second_day(errors, "--field Status="), "a@20=Try later b@20=Are you human?");

    let gone = [r#""Text":"Not here","status":410.0"#, r#""Text":"Moved","status":301"#];
    assert_eq!(second_day(gone, ""), "a@20=x b@10=ferry~20");
    assert_eq!(second_day(gone, "--gone-status 301,404"), "a@10=tides~20 b@20=x");
}

#[test]
fn only_a_whole_number_from_100_to_599_is_a_status() {
    assert_eq!(
        second_day([r#""Text":"1","status":"done""#, r#""Text":"2","status":4"#], ""),
        "a@20=1 b@20=2"
    );
    let elsewhere = [r#""Text":"1","status":404,"http":{"code":200}"#, r#""Text":"2","http":{"code":404}"#];
    assert_eq!(second_day(elsewhere, "--field Status=http.code"), "a@20=1 b@20=x");
}

#[test]
fn an_older_error_page_gives_no_dates() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in",
        FIRST_DAY.to_owned() + r#"{"Url":"a","FetchTime":5,"PubDate":1,"Text":"Oops","status":500}"#,
    );
    assert_eq!(sandbox.run("fold in").ok().lines().count(), 2);
}

#[test]
fn statuses_are_counted_by_class_with_one_warning() {
    let (sandbox, mut daemon) = (Sandbox::new(), Daemon::started(""));
    let fetch = |status| format!("{}\n", json!({"Url": "a", "FetchTime": status, "status": status}));
    sandbox.write("in", FIRST_DAY.to_owned() + &[304, 500, 503].map(fetch).concat());
    let log = sandbox.run("fold in").stderr;
    assert!(log.contains("status 3xx 1, status 5xx 2") && log.matches("WARN").count() == 1, "{log}");

    let web = daemon.web();
    sandbox.run(&format!("doc put in --server {}", web.base)).ok();
    assert_eq!(web.stats()["documents"]["statuses"], json!({"3xx": 1, "5xx": 2}));
    let metrics = web.get("/metrics").send().unwrap().text().unwrap();
    assert!(metrics.contains(r#"docfold_status_sightings_total{class="5xx"} 2"#), "{metrics}");
}

#[test]
fn a_blank_text_is_warned_of_and_a_short_one_can_be_taken_for_none() {
    let blank = [r#""Text":" \n""#, r#""Text":"é é""#];
    assert_eq!(second_day(blank, "--min-text 2"), "a@10=tides~20 b@20=é é");
    assert_eq!(second_day(blank, "--min-text 3"), "a@10=tides~20 b@10=ferry~20");

    let sandbox = Sandbox::new();
    sandbox.write("in", FIRST_DAY.to_owned() + r#"{"Url":"a","FetchTime":20,"Text":"\t"}"#);
    let log = sandbox.run("fold in").stderr;
    assert!(log.contains("--min-text") && log.contains("texts erased 1"), "{log}");
}

#[test]
fn a_sighting_counts_even_if_a_deletion_has_overtaken_the_version_before_it() {
    let later = r#"{"Url":"a","FetchTime":20,"Deleted":true} {"Url":"a","FetchTime":40,"status":304}
        {"Url":"a","FetchTime":30,"Text":"back"}"#;
    assert_eq!(folded(&(FIRST_DAY.to_owned() + later), ""), "a@30=back~40 b@10=ferry");
}

#[test]
fn records_without_a_time_are_given_one_and_the_refusal_names_the_flag() {
    let input = r#"{"Url":"a","Text":"t"} {"Url":"b","FetchTime":7,"Text":"t"}"#;
    assert_eq!(folded(input, "--fetch-time 9"), "a@9=t b@7=t");
    assert_eq!(folded(input, "--fetch-time 1970-01-01T00:01:00Z --time-unit s"), "a@60=t b@7=t");

    let sandbox = Sandbox::new();
    sandbox.write("in", r#"{"Url":"a","Text":"t"}"#);
    assert!(sandbox.run("fold in").stderr.contains("--fetch-time"));
    sandbox.run("fold in --fetch-time yesterday").refused(2, "--fetch-time");
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let before = now();
    let page: Value = sandbox.run("fold in --fetch-time now --time-unit ms").ok().parse().unwrap();
    assert!((before..=now()).contains(&page["FetchTime"].as_u64().unwrap()));
}

#[test]
fn records_are_taken_from_an_envelope_of_any_size_and_the_refusal_names_its_array() {
    let hit = |url: usize| json!({"Url": url.to_string(), "FetchTime": 1, "Text": "t"});
    let envelope =
        |urls: std::ops::Range<usize>| json!({"hits": {"hits": Vec::from_iter(urls.map(hit))}, "took": 3});
    let pages = format!("{:#}\n{}", envelope(0..2), envelope(2..3));
    assert_eq!(folded(&pages, "--records hits.hits"), "0@1=t 1@1=t 2@1=t");

    let sandbox = Sandbox::new();
    sandbox.write("in", envelope(0..100).to_string());
    for limit in ["1MiB", "200"] {
        let fold = format!("fold in --max-record-size {limit}");
        assert!(sandbox.run(&fold).stderr.contains("--records hits.hits"), "{limit}");
        assert_eq!(sandbox.run(&format!("{fold} --records hits.hits")).ok().lines().count(), 100);
    }
    let mistyped = sandbox.run("fold in --records hits");
    assert!(mistyped.code == Some(1) && mistyped.stderr.contains(r#"no array at "hits""#), "{mistyped:?}");
}

#[test]
fn a_list_of_one_value_and_json_in_a_string_give_the_value_inside() {
    let lists = r#"{"url":["a","a"],"fetch_time":["4"],"text":["t"],"status":[200]}"#;
    assert_eq!(folded(lists, ""), "a@4=t");
    let wrapped = json!({"value": json!({"page": [{"url": "a"}], "at": 4}).to_string(), "text": "t"});
    assert_eq!(folded(&wrapped.to_string(), "--field Url=value.page.url,FetchTime=value.at"), "a@4=t");

    let sandbox = Sandbox::new();
    sandbox.write("in", r#"{"url":"a","fetch_time":4,"text":["one","two"]}"#);
    let several = sandbox.run("fold in");
    assert!(several.code == Some(3) && several.stderr.contains("a string for Text"), "{several:?}");
}

#[test]
fn the_header_of_a_pages_file_is_passed_over_in_silence() {
    let input = r#"{"format":"json-pages-1.0","id":"extra"}
        {"url":"a","ts":4,"text":"t"}"#;
    assert_eq!(folded(input, "--field FetchTime=ts"), "a@4=t");
    let sandbox = Sandbox::new();
    sandbox.write("in", input);
    assert!(!sandbox.run("fold in --field FetchTime=ts").stderr.contains("WARN"));
}

#[test]
fn a_directory_is_its_files_in_name_order_and_is_judged_as_a_whole() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -p crawl/2 crawl/_logs empty").ok();
    sandbox.write("crawl/1.json", r#"{"Url":"a","FetchTime":1,"error":"timeout"}"#);
    sandbox.write("crawl/2/page.json", r#"{"Url":"a","FetchTime":2,"Text":"first"}"#);
    sandbox.write("crawl/3.json", r#"{"Url":"a","FetchTime":2,"Text":"second"}"#);
    for hidden in ["crawl/.DS_Store", "crawl/_SUCCESS", "crawl/_logs/log"] {
        sandbox.write(hidden, "no JSON");
    }
    assert_eq!(brief(&sandbox.run("fold --final crawl").ok()), "a@2=first");
    sandbox.run("fold empty").refused(1, "no files to read");
    sandbox.run("fold crawl -o crawl/2/out").refused(2, "inside a directory that is read");

    sandbox.shell("rm -r crawl/2 crawl/3.json").ok();
    let textless = sandbox.run("fold crawl");
    assert!(textless.code == Some(1) && textless.stderr.contains("--field Text=KEY"), "{textless:?}");
}

#[test]
fn a_compressed_body_is_read_within_the_limits() {
    let gzip = |body: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |body: &[u8]| zstd::encode_all(body, 1).unwrap();
    let mut daemon = Daemon::started("--max-record-size 1MiB");
    let web = daemon.web();
    for (name, compress) in [("gzip", &gzip as &dyn Fn(&[u8]) -> Vec<u8>), ("zstd", &zstd)] {
        let post = |body: Vec<u8>| web.post("/v1/documents", body).header("Content-Encoding", name);
        let page = |bytes| json!({"Url": name, "FetchTime": 1, "Text": "x".repeat(bytes)}).to_string();
        let body = compress(page(900_000).as_bytes());
        assert_eq!(json(post(body.clone()), 200)["document"]["Text"].as_str().unwrap().len(), 900_000);
        json(post(body[..body.len() - 9].to_vec()), 400);
        json(post(compress(page(2 << 20).as_bytes())), 413);
    }
    json(web.post("/v1/documents", "{}").header("Content-Encoding", "br"), 415);
}

#[test]
fn a_command_reads_as_the_daemon_would_unless_it_has_settings_of_its_own() {
    let mut daemon = Daemon::started(
        "--field Deleted=gone --keep-fields title --time-unit s --time-zone Europe/Berlin --min-text 3",
    );
    let (web, sandbox) = (daemon.web(), Sandbox::new());
    let send = |command: &str, record: Value| {
        sandbox.write("in", record.to_string());
        sandbox.run(&format!("{command} in --server {}", web.base)).ok();
    };
    for (url, command) in [("put", "doc put"), ("import", "import")] {
        send(command, json!({"Url": url, "FetchTime": "1970-01-01 01:01", "Text": "words", "title": "T"}));
        let page = json(web.get(&format!("/v1/documents?url={url}")), 200);
        assert_eq!((&page["FetchTime"], &page["Meta"]), (&json!(60), &json!({"title": "T"})));
        send(command, json!({"Url": url, "FetchTime": 70, "Text": "words", "gone": true}));
        json(web.get(&format!("/v1/documents?url={url}")), 410);
    }
    send("doc put --field Text=body", json!({"Url": "own", "FetchTime": 1, "body": "é", "gone": true}));
    assert_eq!(json(web.get("/v1/documents?url=own"), 200)["Text"], "é");
}

/// `lines`, as editors save them.
fn savings(lines: &[&str]) -> Vec<Vec<u8>> {
    let wide = format!("\u{feff}{}", lines.join("\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let spaced = format!("\u{feff}{}\n \t\n", lines.join("\n\n  \n"));
    vec![lines.join("\r\n").into(), lines.join("\r").into(), spaced.into(), wide]
}

#[test]
fn a_list_gives_the_same_jobs_however_it_was_saved() {
    let mut daemon = Daemon::started("-- cat");
    let (web, sandbox) = (daemon.web(), Sandbox::new());
    for saved in savings(&["one", " twö "]) {
        sandbox.write("list", saved);
        let ids = sandbox.run(&format!("job submit --lines list --server {}", web.base)).ok();
        assert_eq!(Vec::from_iter(ids.lines().map(|id| web.result(id))), ["one", " twö "]);
    }
}

#[test]
fn a_list_names_the_same_urls_however_it_was_saved() {
    let mut daemon = Daemon::started("-- cat");
    let (web, sandbox) = (daemon.web(), Sandbox::new());
    let run = |command: &str| sandbox.run(&format!("doc {command} --from list --server {}", web.base));
    web.post("/v1/documents/batch", FIRST_DAY).send().unwrap();
    for saved in savings(&["a", "b "]) {
        sandbox.write("list", saved);
        assert_eq!(run("reprocess --dry-run").ok(), "would queue 2 pages\n");
        assert_eq!(run("purge").ok(), "purged 2 pages\n");
        assert_eq!(web.run("doc list").ok(), "");
        assert_eq!(run("unblock").ok(), "unblocked 2 pages\n");
    }
    for (list, reason) in
        [(&b"caf\xe9"[..], "line 1: it is not UTF-8"), (b"\"a\"", "quotation mark"), (b"\n", "no Urls")]
    {
        sandbox.write("list", list);
        run("purge").refused(1, reason);
    }
    sandbox.write("list", String::from_iter((0..2500).map(|number| format!("{number}\n"))));
    assert_eq!(run("purge").ok(), "purged 2500 pages\n");
}
