//! A damaged data directory is reported, or still read whole. It is never read as less.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::updates::{doc, generate, jsonl, parse};
use crate::support::{fixture, noise};

type Damage = fn(&mut Vec<u8>, usize);

const DAMAGE: [Damage; 4] = [
    |bytes, at| bytes.truncate(at),
    |bytes, at| bytes[at] ^= 0x10,
    |bytes, at| bytes.iter_mut().skip(at).take(4096).for_each(|byte| *byte = 0),
    |bytes, at| bytes.iter_mut().skip(at).take(1 << 20).for_each(|byte| *byte = byte.wrapping_mul(7) ^ 0x55),
];

/// The files under `directory` that are not empty, by their paths from there.
fn files(directory: &Path) -> Vec<String> {
    let filled = contents(directory).into_iter().filter(|(_, bytes)| !bytes.is_empty());
    filled.map(|(path, _)| path.strip_prefix(directory).unwrap().display().to_string()).collect()
}

/// Every file under `directory`, with its bytes.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(contents(&path));
        } else {
            found.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    found
}

/// Damages each file of a copy of `data/HALF` in each way, and exports the copy.
fn export_after_damage(sandbox: &Sandbox, half: &str, options: &str) {
    let copy = || sandbox.shell("rm -rf copy && cp -r data copy").ok();
    let export = || sandbox.run(&format!("export --data copy {options}"));
    copy();
    let (whole, mut rng, mut reported) = (export().ok(), fastrand::Rng::with_seed(1), 0);
    for name in files(&sandbox.path(&format!("data/{half}"))) {
        let (path, rounds) = (format!("copy/{half}/{name}"), if name == "db" { 4 } else { 1 });
        for (kind, damage) in DAMAGE.into_iter().map(Some).chain([None]).enumerate().cycle().take(5 * rounds)
        {
            copy();
            let mut bytes = std::fs::read(sandbox.path(&path)).unwrap();
            let at = rng.usize(..bytes.len());
            std::fs::remove_file(sandbox.path(&path)).unwrap();
            if let Some(damage) = damage {
                damage(&mut bytes, at);
                sandbox.write(&path, bytes);
            }
            let before = contents(&sandbox.path("copy"));
            let started = if half == "jobs" { "import --jobs --data copy" } else { "import --data copy" };
            let start = sandbox.run(started);
            assert!(
                start.code == Some(0) || contents(&sandbox.path("copy")) == before,
                "a start changed what it refused, after damage {kind} to {name} at {at}: {}",
                start.stderr
            );
            let run = export();
            let refused = run.code == Some(1) && run.stderr.contains(&format!("copy/{half}"));
            let is_whole = run.code == Some(0) && run.stdout == whole;
            assert!(
                (refused || is_whole) && !run.stderr.contains("panicked"),
                "damage {kind} to {name} at {at}: {}",
                run.stderr
            );
            reported += usize::from(run.stderr.contains("is damaged"));
        }
    }
    assert!(reported > 5);
}

#[test]
fn damaged_documents_are_reported_or_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("in", jsonl(&generate(1, 1500, 600, 1500)));
    sandbox.run("fold in --data data -o out --memory-budget 100KiB").ok();
    export_after_damage(&sandbox, "documents", "");
}

#[test]
fn damaged_documents_of_format_1_are_reported_or_whole() {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("cp -r '{}' data && touch data/documents/LOCK", fixture("format-1/data"))).ok();
    export_after_damage(&sandbox, "documents", "");
}

#[test]
fn damaged_jobs_are_reported_or_whole() {
    let mut daemon = Daemon::started("-- cat");
    let web = daemon.web();
    (0..100).for_each(|number| drop(web.submit("", noise(number * 100))));
    web.await_idle();
    daemon.kill();
    export_after_damage(&daemon.sandbox, "jobs", "--jobs");
}

#[test]
fn what_is_left_of_damaged_documents_can_be_salvaged() {
    let sandbox = Sandbox::new();
    sandbox.write("in", jsonl(&generate(1, 3000, 1500, 1500)));
    sandbox.run("fold in --data data --memory-budget 100KiB -o out").ok();
    sandbox.write("last", jsonl(&[doc("torn", 1, "text"), doc("written last", 1, "text")]));
    sandbox.run("fold last --data data").ok();
    let mut left = parse(&sandbox.run("export --data data").ok());
    left.retain(|document| document.url != "torn");
    let damage = "cd data/documents/store && rm tree/current tree/tables/* && sed -i s/torn/worn/g journal-*";
    sandbox.shell(damage).ok();
    let original = contents(&sandbox.path("data"));
    sandbox.run("export --data data").refused(1, "create the file SALVAGE");
    assert!(contents(&sandbox.path("data")) == original);
    sandbox.write("data/documents/SALVAGE", "");
    assert!(parse(&sandbox.run("export --data data").ok()) == left);
    assert!(!sandbox.path("data/documents/SALVAGE").exists());

    sandbox.write("more", jsonl(&[doc("later", 1, "")]));
    sandbox.run("fold more --data data").ok();
    assert_eq!(sandbox.run("export --data data").ok().lines().count(), left.len() + 1);
    let mut now = contents(&sandbox.path("data"));
    now.retain(|path, _| !path.starts_with(sandbox.path("data/documents/store/salvaged")));
    assert!(now == original);
}

#[test]
fn what_is_left_of_damaged_jobs_can_be_salvaged() {
    let mut daemon = Daemon::started("-- cat");
    let web = daemon.web();
    web.result(&web.submit("", "early"));
    daemon.stop();
    let sandbox = &daemon.sandbox;
    sandbox.shell("cp data/jobs/db old").ok();
    let early = sandbox.run("export --data data --jobs").ok();
    sandbox.shell("rm data/jobs/snap.* && cp old data/jobs/db").ok();
    let original = contents(&sandbox.path("data"));
    sandbox.run("export --data data --jobs").refused(1, "is damaged");
    assert!(contents(&sandbox.path("data")) == original);
    sandbox.write("data/jobs/SALVAGE", "");
    assert_eq!(sandbox.run("export --data data --jobs").ok(), early);
    let mut now = contents(&sandbox.path("data"));
    now.retain(|path, _| !path.starts_with(sandbox.path("data/jobs/salvaged")));
    assert!(now == original);
}
