//! The index equals the documents, on any job storage. The parent module's `storage` gives the options for it.

use std::time::Duration;

use serde_json::{Value, json};

use super::storage;
use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::index::{AT_ONCE, Conduct, Index};
use crate::support::web::{Web, json};

fn feeding(index: &Index, options: &str) -> (Daemon, Web) {
    let mut daemon = Daemon::started(&format!("{} {} {options}", storage(), index.options()));
    let web = daemon.web();
    (daemon, web)
}

fn restart(daemon: &mut Daemon) -> Web {
    daemon.start();
    daemon.web()
}

/// Each as `URL=STATE`, with spaces between them.
fn out_of_step(web: &Web, options: &str) -> String {
    let listed = web.run(&format!("doc list --out-of-step --json {options}")).ok();
    let show = |page: Value| format!("{}={}", page["Url"].as_str().unwrap(), page["State"].as_str().unwrap());
    listed.lines().map(|line| show(line.parse().unwrap())).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_change_a_deletion_and_a_purge_that_fail_are_healed_after_their_jobs_have_expired() {
    let (index, long) = (Index::start(), format!("long{}", crate::support::noise(9000)));
    let (mut daemon, web) = feeding(&index, "--retention 200ms");
    ["changed", "deleted", "purged"].iter().for_each(|url| web.put(url, 1, Some("old")));
    web.run("wait").ok();

    index.behave(|_| Conduct::Refuse(422));
    web.put("changed", 2, Some("new"));
    web.put("deleted", 2, None);
    web.run("doc purge purged").ok();
    web.put(&long, 1, Some("text"));
    let waited = web.run("wait");
    assert!(
        waited.code == Some(3) && waited.stderr.contains("4 pages") && waited.stderr.contains("deleted"),
        "{waited:?}"
    );
    assert!(daemon.log().contains(r#"key="changed""#));
    web.await_jobs("failed", 0);

    let web = restart(&mut daemon);
    assert_eq!(out_of_step(&web, "--prefix d"), "deleted=failed");
    let (standing, stats) = (web.standing("changed", "default"), web.stats());
    assert!(
        standing["error"].as_str().unwrap().contains("says no") && standing["next_try"].is_u64(),
        "{standing}"
    );
    assert_eq!([&stats["queues"]["default"]["pages"]["failed"], &stats["documents"]["live_pages"]], [4, 2]);
    assert!(web.run("doc explain changed").ok().contains("It gets another job at"));

    index.behave(|_| AT_ONCE);
    eventually("the pages are healed", || out_of_step(&web, "").is_empty().then_some(()));
    assert_eq!(index.summary(), format!("changed=new {long}=text"));
    index.verify(&web, "").ok();
}

#[test]
fn without_healing_a_failed_page_stays_so_until_it_is_reprocessed() {
    let index = Index::start();
    let (_daemon, web) = feeding(&index, "--heal off");
    web.put("fine", 1, Some("text"));
    web.put("gone", 1, Some("text"));
    web.run("wait").ok();
    index.behave(|_| Conduct::Refuse(422));
    web.put("gone", 2, None);
    assert_eq!(web.run("wait").code, Some(3));
    assert!(
        web.run("job list --status failed")
            .ok()
            .lines()
            .any(|row| row.contains("gone") && row.contains("says no"))
    );
    index.behave(|_| AT_ONCE);
    std::thread::sleep(Duration::from_secs(12));
    assert_eq!(
        (out_of_step(&web, "").as_str(), &web.standing("gone", "default")["next_try"]),
        ("gone=failed", &Value::Null)
    );

    assert_eq!(web.run("doc reprocess --out-of-step --wait").ok(), "queued 1 page\n");
    assert_eq!(index.summary(), "fine=text");

    web.run("job pause").ok();
    let queued = || {
        json(web.post("/v1/documents/reprocess", r#"{"urls": ["fine", "gone", "unknown"]}"#), 200)["queued"]
            .take()
    };
    assert_eq!([queued(), queued()], [2, 0]);
    let timed_out = web.run("wait --timeout 500ms");
    assert!(timed_out.code == Some(1) && timed_out.stderr.contains("2 pages are pending"), "{timed_out:?}");
}

#[test]
fn verify_finds_each_kind_of_difference_and_its_fix_mends_them() {
    let index = Index::start();
    let (_daemon, web) = feeding(&index, "--max-queued-jobs 4");
    let urls = ["a", "a\0", "a\0b", "b", "c", "d", "é"];
    urls.iter().for_each(|url| web.put(url, 1, Some("text")));
    web.put("c", 2, None);
    web.run("wait").ok();
    assert_eq!(index.verify(&web, "").ok(), "");
    assert_eq!(index.calls()[0]["Digest"], blake3::hash(b"text").to_string());
    assert_eq!(
        json(web.get("/v1/documents/list"), 200)["documents"][0]["Digest"],
        index.calls()[0]["Digest"]
    );

    index.tamper("a\0", None);
    index.tamper("b", Some("other"));
    index.tamper("c", Some("text"));
    index.tamper("zz", Some("never crawled"));
    let wanted = [("a\0", "missing"), ("b", "stale"), ("c", "extra"), ("zz", "extra")];
    for options in ["", "--fix"] {
        let found = index.verify(&web, options);
        let problems: Vec<Value> = found.stdout.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(
            (found.code, problems),
            (Some(3), wanted.map(|(url, problem)| json!({"Url": url, "Problem": problem})).into())
        );
    }
    web.run("wait").ok();
    index.verify(&web, "").ok();

    let refusal = json(web.post("/v1/documents/verify", "\n{\"Url\": \"a\", \"Digest\": \"abc\"}"), 400);
    assert!(refusal["detail"].as_str().unwrap().contains("line 2"), "{refusal}");
}

#[test]
fn a_full_queue_falls_behind_and_catches_up_after_a_kill_while_the_other_goes_on() {
    let (fast, slow) = (Index::start(), Index::start());
    let mut daemon = Daemon::new(&format!("{} {} --config queues.toml", storage(), fast.options()));
    let table =
        format!("[queues.slow]\nprocessor-url = '{}'\nchange-jobs = 'text'\nmax-queued-jobs = 3", slow.url);
    daemon.sandbox.write("queues.toml", table);
    let web = restart(&mut daemon);
    web.run("job pause --queue slow").ok();
    (0..40).for_each(|number| web.put(&format!("u{}", number % 20), number, Some(&format!("text {number}"))));
    web.run("doc purge u0").ok();
    web.run("wait --queue default").ok();
    let behind = web.stats()["queues"]["slow"].take();
    assert!(behind["queued"] == 3 && behind["pages"]["behind_seconds"].is_f64(), "{behind}");
    assert_eq!(fast.pages().len(), 19);

    let web = restart(&mut daemon);
    web.run("job resume --queue slow").ok();
    web.run("wait").ok();
    assert_eq!(slow.pages(), fast.pages());
    assert!(slow.calls().iter().all(|call| call["Url"] != "u0" || call["Deleted"] == true));
}

#[test]
fn a_rebuild_fills_a_new_queue_and_ends() {
    let (old, new) = (Index::start(), Index::start());
    let (mut daemon, web) = feeding(&old, "");
    web.put("a", 1, Some("text"));
    web.put("b", 1, Some("text"));
    web.run("wait").ok();
    daemon.stop();

    daemon
        .sandbox
        .write("queues.toml", format!("[queues.v2]\nprocessor-url = '{}'\nchange-jobs = 'text'", new.url));
    daemon.arguments += " --config queues.toml";
    let web = restart(&mut daemon);
    web.put("b", 2, Some("newer"));
    web.run("wait").ok();
    assert_eq!(out_of_step(&web, "--queue v2"), "a=missing");
    assert_eq!(web.run("doc reprocess --all --queue v2 --wait").ok(), "queued 2 pages\n");
    assert_eq!((new.summary().as_str(), old.calls().len()), ("a=text b=newer", 3));
    new.verify(&web, "--queue v2").ok();
}

#[test]
fn an_old_job_cannot_be_retried_once_the_newest_has_expired() {
    let index = Index::start();
    let (_daemon, web) = feeding(&index, "--retention 200ms --failed-retention 1h");
    index.behave(|page| if page["Text"] == "old" { Conduct::Refuse(422) } else { AT_ONCE });
    web.put("u", 1, Some("old"));
    assert_eq!(web.run("wait").code, Some(3));
    let old = web.standing("u", "default")["job"].take();
    web.put("u", 2, Some("new"));
    web.run("wait").ok();
    web.await_jobs("succeeded", 0);
    json(web.post(&format!("/v1/jobs/{}/retry", old.as_str().unwrap()), ""), 409);
    assert_eq!(web.standing("u", "default")["state"], "current");
}

#[test]
fn a_page_is_delivered_again_after_an_unanswered_call_has_overtaken_it() {
    let index = Index::start();
    let (_daemon, web) = feeding(&index, "--processor-silence 1s");
    index.behave(|page| Conduct::Apply(Duration::from_secs(if page["Text"] == "old" { 5 } else { 0 })));
    web.put("u", 1, Some("old"));
    eventually("the call has begun", || index.calls().pop());
    web.put("u", 2, Some("new"));
    for summary in ["u=new", "u=old", "u=new"] {
        eventually(summary, || (index.summary() == summary).then_some(()));
    }
}

#[test]
fn an_import_into_the_directory_is_delivered_at_the_next_start_unless_it_asks_for_no_jobs() {
    let index = Index::start();
    let mut daemon = Daemon::new(&format!("{} {}", storage(), index.options()));
    for (url, options) in [("wanted", ""), ("withheld", "--no-jobs")] {
        daemon.sandbox.write("in", json!({"Url": url, "FetchTime": 1, "Text": "text"}).to_string());
        daemon.sandbox.run(&format!("import --data data in {options}")).ok();
    }
    let web = restart(&mut daemon);
    web.run("wait").ok();
    assert_eq!(
        (index.summary().as_str(), out_of_step(&web, "").as_str()),
        ("wanted=text", "withheld=missing")
    );
}

#[test]
fn a_backup_restores_without_sending_pages_again_and_a_fix_brings_back_an_index_that_ran_ahead() {
    let index = Index::start();
    let (daemon, web) = feeding(&index, "--retention 200ms");
    web.put("kept", 0, Some("first"));
    web.put("kept", 5, Some("text"));
    web.put("changed", 1, Some("old"));
    web.run("wait").ok();
    web.await_jobs("succeeded", 0);
    web.run("job pause").ok();
    web.put("waiting", 1, Some("text"));
    daemon.sandbox.run(&format!("backup --server {} -o backup", web.base)).ok();
    let exported = web.run("export").ok();
    web.run("job resume").ok();
    web.put("changed", 2, Some("new"));
    web.put("later", 1, Some("text"));
    web.run("wait").ok();

    let (backup, storage) = (daemon.sandbox.path("backup"), storage());
    let mut restored = Daemon::new(&format!("{storage} {}", index.options()));
    restored.sandbox.run(&format!("restore --data data {storage} {}", backup.display())).ok();
    let calls = index.calls().len();
    let web = restart(&mut restored);
    web.run("wait").ok();
    assert_eq!((web.run("export").ok(), index.calls().len()), (exported, calls + 1));
    assert_eq!(index.verify(&web, "--fix").stdout.lines().count(), 2);
    web.run("wait").ok();
    assert_eq!(index.summary(), "changed=old kept=text waiting=text");

    restored.sandbox.shell(&format!("head -n -1 {} > cut", backup.display())).ok();
    restored.sandbox.run(&format!("restore --server {} cut", web.base)).refused(1, "cut short");
}

#[test]
fn a_backup_undoes_neither_a_later_repair_nor_a_later_purge() {
    let index = Index::start();
    let (daemon, web) = feeding(&index, "");
    web.put("pinned", 9000, Some("wrong"));
    web.put("purged", 1, Some("secret"));
    web.run("wait").ok();
    daemon.sandbox.run(&format!("backup --server {} -o backup", web.base)).ok();
    json(
        web.post(
            "/v1/documents/import?replace=true",
            r#"{"Url": "pinned", "FetchTime": 5, "Text": "right"}"#,
        ),
        200,
    );
    web.run("doc purge purged").ok();
    web.run("wait").ok();
    web.run("job delete --status succeeded").ok();

    daemon.sandbox.run(&format!("restore --server {} backup", web.base)).ok();
    web.run("wait").ok();
    assert_eq!(index.summary(), "pinned=right");
    index.verify(&web, "").ok();
    let jobs = web.run("export --jobs").ok();
    let holds_text =
        |job: Value| job["key"] == "purged" && job["generation"] == 0 && job["payload_base64"] != "";
    assert!(
        jobs.lines().count() > 1 && !jobs.lines().any(|line| holds_text(line.parse().unwrap())),
        "{jobs}"
    );
}

#[test]
fn a_backup_with_waiting_jobs_undoes_no_purge_and_no_change_in_a_store_that_never_had_those_jobs() {
    let index = Index::start();
    let (old, web) = feeding(&index, "");
    web.run("job pause").ok();
    ["private/page", "unblocked", "changed"].iter().for_each(|url| web.put(url, 1, Some("secret")));
    old.sandbox.run(&format!("backup --server {} -o backup", web.base)).ok();

    let (_new, web) = feeding(&index, "");
    web.run("doc purge --prefix private/").ok();
    web.run("doc purge unblocked").ok();
    web.run("doc unblock unblocked").ok();
    json(
        web.post("/v1/documents/import?no_jobs=true", r#"{"Url":"changed","FetchTime":2,"Text":"new"}"#),
        200,
    );
    web.run("job pause").ok();
    old.sandbox.run(&format!("restore --server {} backup", web.base)).ok();
    web.run("job resume").ok();
    web.run("wait").ok();
    assert_eq!(index.summary(), "changed=new");
    assert!(index.calls().iter().all(|call| call["Text"] != "secret"), "{:?}", index.calls());
}

#[test]
fn a_queue_that_was_away_gets_the_purge_that_it_missed() {
    let index = Index::start();
    let mut daemon = Daemon::new(&format!("{} --config toml -- cat", storage()));
    let queue = format!("[queues.search]\nprocessor-url = '{}'\nchange-jobs = 'text'", index.url);
    daemon.sandbox.write("toml", &queue);
    let web = restart(&mut daemon);
    web.put("u", 1, Some("secret"));
    web.run("wait").ok();
    daemon.sandbox.write("toml", "");
    restart(&mut daemon).run("doc purge u").ok();
    daemon.sandbox.write("toml", &queue);
    restart(&mut daemon).run("wait").ok();
    assert_eq!(index.summary(), "");
}

#[test]
fn exported_jobs_that_are_a_generation_ahead_of_their_documents_freeze_no_page() {
    let index = Index::start();
    let (daemon, web) = feeding(&index, "");
    web.put("u", 9000, Some("before"));
    daemon.sandbox.write("documents", web.run("export").ok());
    json(
        web.post("/v1/documents/import?replace=true", r#"{"Url": "u", "FetchTime": 5, "Text": "repaired"}"#),
        200,
    );
    web.run("wait").ok();
    daemon.sandbox.write("jobs", web.run("export --jobs").ok());

    let (_restored, web) = feeding(&index, "");
    daemon.sandbox.run(&format!("restore --server {} jobs documents", web.base)).ok();
    web.run("wait").ok();
    assert_eq!(index.summary(), "u=before");
    web.run("doc purge u").ok();
    web.run("wait").ok();
    let purged =
        web.run("export --jobs").ok().lines().filter(|line| !line.contains(r#""purged":true"#)).count();
    assert_eq!((index.summary().as_str(), purged), ("", 1));
}
