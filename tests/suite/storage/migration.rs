//! Documents of format 1 move to format 2 by themselves, whatever interrupts that.

use crate::support::fixture;
use crate::support::format::assert_same_records;
use crate::support::process::{Finished, Sandbox};
use crate::support::small_disk::{SmallDisk, may_mount};

const EXPORT: &str = "export --data data";

fn copy_the_fixture(sandbox: &Sandbox) {
    sandbox.shell(&format!("mkdir -p data && cp -r '{}' data", fixture("format-1/data/documents"))).ok();
}

fn format_of(sandbox: &Sandbox) -> String {
    sandbox.read("data/documents/FORMAT").lines().next().unwrap().to_owned()
}

#[track_caller]
fn assert_migrates(sandbox: &Sandbox) {
    assert_same_records(&sandbox.run(EXPORT).ok(), "format-1/documents.jsonl");
    assert_eq!(sandbox.shell("ls data/documents").ok(), "FORMAT\nLOCK\nstore\n");
    assert_eq!(format_of(sandbox), "docfold format 3");
}

#[test]
fn the_old_files_stay_until_the_new_ones_are_whole() {
    let sandbox = Sandbox::new();
    copy_the_fixture(&sandbox);
    for (step, format) in [("copying=2*off->", 1), ("verified=", 1), ("marked=", 3)] {
        let failpoint = format!("migration::{step}return(kill)");
        let run = Finished::of(sandbox.command(EXPORT).env("FAILPOINTS", failpoint));
        assert!(run.code.is_none() && run.stderr.contains("migrating the documents"), "{run:?}");
        assert!(sandbox.path("data/documents/db").exists());
        assert_eq!(format_of(&sandbox), format!("docfold format {format}"));
    }
    assert_migrates(&sandbox);
}

#[test]
fn a_failed_write_leaves_format_1_and_no_draft() {
    let sandbox = Sandbox::new();
    copy_the_fixture(&sandbox);
    let run = Finished::of(sandbox.command(EXPORT).env("FAILPOINTS", "storage::run=return"));
    assert!(run.code == Some(1) && run.stderr.contains("begins again at the next start"), "{run:?}");
    assert!(!sandbox.path("data/documents/store").exists());
    assert_migrates(&sandbox);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_disk_that_fills_at_any_point_loses_nothing() {
    if !may_mount() {
        return;
    }
    let mut refusals = 0;
    for free_pages in 0..16 {
        let sandbox = Sandbox::new();
        let disk = SmallDisk::mount(&sandbox);
        copy_the_fixture(&sandbox);
        let fill = format!("cat /dev/zero >>data/filler; truncate -s -{} data/filler", free_pages * 4096);
        sandbox.shell(&fill).ok();
        let run = sandbox.run(&format!("{EXPORT} --min-free-disk 0"));
        assert!(run.code == Some(0) || run.stderr.contains("No space left"), "{run:?}");
        refusals += usize::from(run.code == Some(1));
        disk.free();
        assert_migrates(&sandbox);
    }
    assert!(refusals > 3);
}
