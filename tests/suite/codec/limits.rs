//! Input without end meets each limit, in a process that could not hold it.

use std::io::{BufRead, BufReader, Read};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::updates::{doc, jsonl};
use crate::support::web::{Web, json};

/// On writable memory, which includes every thread's stack and what the allocator holds in reserve.
const CAP: u64 = 400 << 20;
const FLOOD: u64 = 450 << 20;

fn capped(options: &str) -> (Daemon, Web) {
    let mut daemon = Daemon::new(&format!("--shards 2 --threads 1 {options}"));
    // The cap would count all that the allocator reserves, which is a gibibyte by default.
    daemon.start_with(&[("MIMALLOC_ARENA_RESERVE", "32MiB")]);
    let limit = Rlimit { current: Some(CAP), maximum: Some(CAP) };
    prlimit(Some(Pid::from_child(&daemon.process().0)), Resource::Data, limit).unwrap();
    let web = daemon.web();
    (daemon, web)
}

/// Pipes `start`, a flood of `byte`, and one good record into a command.
#[track_caller]
fn flood(command: &str, start: &str, byte: &str, code: i32, message: &str) {
    let good = r#"printf '\n{"Url":"u","FetchTime":1}\n'"#;
    let input = format!("{{ printf '{start}'; head -c {FLOOD} /dev/zero | tr '\\0' '{byte}'; {good}; }}");
    let run = Sandbox::new().shell(&format!("ulimit -d {}; {input} | {command}", CAP >> 10));
    assert!(run.code == Some(code) && run.stderr.contains(message), "{run:?}");
}

#[test]
fn a_file_cannot_fill_the_memory() {
    let fold = "$docfold fold --shards 2";
    flood(fold, r#"{"Url":"u","Text":""#, "a", 3, "(max-record-size)");
    flood(&format!("head -c 20000000 | {fold}"), r#"{"x":"#, "[", 3, "128 levels");
    flood(&format!("gzip -1 | {fold}"), r#"{"Url":""#, "a", 3, "(max-record-size)");
    flood(
        &format!("{fold} --format protobuf"),
        r"\005\012\001u\030\001\377\377\377\377\177",
        "a",
        1,
        "(max-record-size)",
    );
    let job = r#"{"id":"01900000-0000-7000-8000-000000000000","payload_base64":""}\n{"payload_base64":""#;
    flood("$docfold import --jobs --data data", job, "A", 3, "(max-record-size)");
}

#[test]
fn a_request_cannot_fill_the_memory() {
    let routes = [
        ("jobs", "(max-payload-size)"),
        ("documents", "(max-record-size)"),
        ("documents/batch", "a batch is over the limit"),
        ("documents/import", "a batch is over the limit"),
        ("jobs/import", "a batch is over the limit"),
    ];
    for (route, message) in routes {
        let (_daemon, web) = capped("-- cat");
        let head =
            format!("POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n");
        let (stream, mut answer) = (web.raw(&format!("{head}{FLOOD:x}\r\n")), Vec::new());
        let mut sender = stream.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut std::io::repeat(b'a').take(FLOOD), &mut sender));
        let _ = BufReader::new(stream).read_until(b'}', &mut answer);
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains(message), "{route}: {answer}");
        assert_eq!(web.result(&web.submit("", "alive")), "alive");
    }
    let (_daemon, web) = capped("-- cat");
    flood(&format!("$docfold job submit --server {}", web.base), "", "a", 1, "(max-payload-size)");
}

#[test]
fn each_smaller_limit_is_named() {
    let (_daemon, web) = capped("--max-queued-jobs 1 -- yes");
    assert!(web.finished(&web.submit("", ""))["error"].as_str().unwrap().contains("(max-result-size)"));
    let update = |url: &str, extra: &str| format!(r#"{{"Url":"{url}","FetchTime":1,"x":{extra}}}"#);
    let nested = ["[", "]"].map(|bracket| bracket.repeat(4 << 20)).concat();
    let labels: String = (0..33).map(|number| format!("label={number}=x&")).collect();
    web.submit("delay=999", "");
    let refusals = [
        (web.post("/v1/documents", update(&"u".repeat(15 << 20), "0")), 413, "(max-url-size)"),
        (web.post("/v1/documents", update("u", &nested)), 400, "128 levels"),
        (web.post("/v1/documents/batch", "{}\n".repeat(20 << 20)), 413, "100000 records"),
        (web.get(&format!("/v1/jobs?where=key={}", "x".repeat(256))), 400, "255 characters"),
        (web.post(&format!("/v1/jobs?{labels}"), ""), 400, "32 labels"),
        (web.post("/v1/jobs", ""), 429, "(max-queued-jobs)"),
    ];
    for (request, status, message) in refusals {
        let problem = json(request, status);
        assert!(problem["detail"].as_str().unwrap().contains(message), "{problem}");
    }
}

#[test]
fn a_flood_of_bad_lines_is_counted_and_not_logged() {
    let sandbox = Sandbox::new();
    sandbox.write("in", jsonl(&[doc("u", 1, "")]) + &"{}\n".repeat(50_000));
    let run = sandbox.run("fold in");
    assert!(
        run.code == Some(3) && run.stderr.contains("rejected 50000") && run.stderr.contains("--rejects FILE")
    );
    assert!(run.stderr.lines().count() < 30);
}

#[test]
fn large_updates_in_parallel_count_with_their_copies() {
    let service = crate::support::service::service(|_| 200);
    let mut daemon = Daemon::started(&format!("--change-jobs text --processor-url {service}"));
    let (web, text) = (daemon.web(), crate::support::noise(14 << 20));
    let send = |number| {
        let update = format!(r#"{{"Url":"{number}","FetchTime":1,"Text":"{text}"}}"#);
        web.post("/v1/documents", update).send().is_ok_and(|answer| answer.status() == 200)
    };
    let taken = std::thread::scope(|scope| {
        let senders: Vec<_> = (0..30).map(|number| scope.spawn(move || send(number))).collect();
        senders.into_iter().filter_map(|sender| sender.join().ok()).filter(|taken| *taken).count()
    });
    let peak_mb = daemon.status("VmHWM:") / 1024;
    assert!(taken > 0 && peak_mb < 500, "{taken} updates took {peak_mb} MB");
}
