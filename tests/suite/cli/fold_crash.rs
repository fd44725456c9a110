//! `kill -9` at random moments of a `fold`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use crate::support::process::{Running, Sandbox};
use crate::support::updates::{Doc, by_url, expected, finals, generate, jsonl, parse};

/// Reruns `fold` on one data directory until it gets through, killing each run at a random moment,
/// and starts over until `kills` runs have been killed. `check` sees each finished output.
fn fold_through_kills(options: &str, kills: u32, check: impl Fn(&[Doc], Vec<Doc>)) {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut updates = generate(1, 4000, 300, 1000);
    for large in generate(2, 5, 2, 3 << 20) {
        updates.insert(rng.usize(..updates.len()), large);
    }
    let inputs = Sandbox::new();
    inputs.write("in", jsonl(&updates));
    let arguments =
        format!("fold {} --data state -o out --memory-budget 1MiB {options}", inputs.path("in").display());
    let started = Instant::now();
    inputs.run(&arguments).ok();
    let whole_run = started.elapsed();

    let mut killed = 0;
    while killed < kills {
        let sandbox = Sandbox::new();
        for _ in 0..4 {
            let mut fold = Running::start(sandbox.command(&arguments).stderr(Stdio::null()));
            std::thread::sleep(whole_run.mul_f64(rng.f64() * rng.f64()));
            if fold.has_ended() {
                assert_eq!(fold.exit_code(), Some(0));
                break;
            }
            killed += 1;
        }
        sandbox.run(&arguments).ok();
        check(&updates, parse(&sandbox.read("out")));
        assert!(parse(&sandbox.run("export --data state").ok()) == finals(&expected(&updates)));
    }
}

#[test]
fn every_output_appears_at_least_once_and_the_last_is_right() {
    fold_through_kills("", 35, |updates, outputs| {
        let (wanted, found) = (expected(updates), by_url(outputs));
        assert!(finals(&found) == finals(&wanted));
        assert!(found.values().flatten().collect::<BTreeSet<_>>() == wanted.values().flatten().collect());
    });
}

#[test]
fn final_is_complete_after_any_number_of_kills() {
    fold_through_kills("--final", 15, |updates, outputs| assert!(outputs == finals(&expected(updates))));
}

#[test]
fn a_killed_final_without_a_store_leaves_no_file() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("fold --final -o out --memory-budget 1MiB");
    let mut child = command.env("TMPDIR", sandbox.path("")).stdin(Stdio::piped()).spawn().unwrap();
    // This is more than the pipe, the reader and both runs hold, so some has been spilled once it is written.
    let mut input = child.stdin.take().unwrap();
    input.write_all(jsonl(&generate(1, 3000, 3000, 16_000)).as_ref()).unwrap();
    let open_files =
        std::fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().map(|entry| entry.unwrap().path());
    let is_spill = |link: &PathBuf| {
        link.read_link().is_ok_and(|file| file.starts_with(sandbox.path("")))
            && link.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
    };
    assert_eq!(open_files.filter(is_spill).count(), 1);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn a_final_without_a_store_leaves_the_least_free_disk_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("in", jsonl(&generate(1, 3, 3, 10)));
    let refused = sandbox.run("fold --final in -o out --min-free-disk 1000PiB");
    assert!(refused.stderr.contains("min-free-disk"), "{}", refused.stderr);
    assert!(!sandbox.path("out").exists());
}
