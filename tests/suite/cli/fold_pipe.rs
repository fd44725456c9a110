//! `fold` as a stage of a pipeline.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::process::{Running, Sandbox};
use crate::support::updates::{doc, jsonl, parse};

fn piped(sandbox: &Sandbox) -> Running {
    Running::start(
        sandbox
            .command("fold --data state")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    )
}

fn feed(fold: &mut Running, url: &str) {
    fold.0.stdin.as_mut().unwrap().write_all(jsonl(&[doc(url, 1, "text")]).as_bytes()).unwrap();
}

fn next_url(fold: &mut Running) -> String {
    let line = BufReader::new(fold.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    parse(&line).remove(0).url
}

fn stderr(fold: &mut Running) -> String {
    let mut text = String::new();
    fold.0.stderr.take().unwrap().read_to_string(&mut text).unwrap();
    text
}

#[test]
fn it_emits_while_the_input_is_open_and_stops_cleanly_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = Sandbox::new();
        let mut fold = piped(&sandbox);
        for url in ["a", "b"] {
            feed(&mut fold, url);
            assert_eq!(next_url(&mut fold), url);
        }
        fold.signal(signal);
        assert_eq!(fold.exit_code(), Some(0));
        assert!(stderr(&mut fold).starts_with("read 2, emitted 2"));
        assert_eq!(parse(&sandbox.run("export --data state").ok()).len(), 2);
    }
}

#[test]
fn a_closed_output_ends_it_quietly_and_what_was_not_written_is_not_stored() {
    let sandbox = Sandbox::new();
    let mut fold = piped(&sandbox);
    feed(&mut fold, "written");
    assert_eq!(next_url(&mut fold), "written");
    drop(fold.0.stdout.take());
    feed(&mut fold, "unwritten");
    assert_eq!((fold.exit_code(), stderr(&mut fold)), (Some(0), String::new()));
    assert!(parse(&sandbox.run("export --data state").ok()).iter().map(|doc| &doc.url).eq(["written"]));
}
