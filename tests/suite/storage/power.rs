//! A power failure loses nothing that was acknowledged, whatever engine is under the stores.
//!
//! The daemon writes to ext4 on a loop device. The file system is then shut down as a power cut would
//! leave it: without writing its cached pages or its journal. Mounting it again replays the journal.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::process::Sandbox;
use crate::support::updates::{doc, jsonl};
use crate::support::web::{Web, json};

const URLS: u64 = 8;

/// A file system under the sandbox's `data`.
struct Disk(std::path::PathBuf);

impl Disk {
    fn format(sandbox: &Sandbox) -> Self {
        sandbox
            .shell("mkdir data && truncate -s 1G disk && PATH=$PATH:/sbin mkfs.ext4 -q -E root_owner disk")
            .ok();
        let disk = Self(sandbox.path(""));
        disk.mount();
        disk
    }

    fn as_root(&self, script: &str) -> bool {
        let mut command =
            std::process::Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
        let script = format!("PATH=$PATH:/usr/sbin; {script}");
        command.args(["sh", "-c", &script]).current_dir(&self.0).status().unwrap().success()
    }

    /// The journal's own timer is set so that it saves nothing that the daemon has not synced.
    fn mount(&self) {
        assert!(self.as_root("mount -o loop,commit=600 disk data"));
    }

    fn cut_power(&self) {
        assert!(self.as_root("xfs_io -x -c shutdown data"));
    }

    /// A copy is mounted, because another test's mount namespace can keep the dead file system alive.
    fn restore_power(&self) {
        assert!(self.as_root("umount -l data && cp --sparse=always disk copy && mv copy disk"));
        self.mount();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.as_root("umount -l data");
    }
}

/// The text or payload with this number, of up to `largest` bytes.
fn content(number: u64, largest: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(number);
    let mut bytes = vec![0; rng.usize(1..largest)];
    rng.fill(&mut bytes);
    String::from_utf8(bytes.into_iter().map(|byte| b'A' + byte % 26).collect()).unwrap()
}

#[derive(Clone)]
enum Acknowledged {
    /// By its fetch time.
    Update(u64),
    /// With the number of its payload.
    Job(String, u64),
}

fn write_until_refused(
    web: &Web,
    largest: usize,
    counter: &AtomicU64,
    acknowledged: &Mutex<Vec<Acknowledged>>,
) {
    loop {
        let number = counter.fetch_add(1, SeqCst);
        let update = jsonl(&[doc(&(number % URLS).to_string(), number, &content(number, largest))]);
        if !web.post("/v1/documents", update).send().is_ok_and(|answer| answer.status() == 200) {
            return;
        }
        acknowledged.lock().unwrap().push(Acknowledged::Update(number));
        let Some(id) = web.try_submit(content(number, largest)) else { return };
        acknowledged.lock().unwrap().push(Acknowledged::Job(id, number));
    }
}

fn assert_kept(web: &Web, largest: usize, acknowledged: &[Acknowledged]) {
    for write in acknowledged {
        match write {
            Acknowledged::Update(number) => {
                let stored = json(web.get(&format!("/v1/documents?url={}", number % URLS)), 200);
                let [first, latest] =
                    ["FirstFetchTime", "FetchTime"].map(|key| stored[key].as_u64().unwrap());
                assert!((first..=latest).contains(number) && stored["Text"] == content(latest, largest));
            }
            Acknowledged::Job(id, number) => assert!(web.result(id) == content(*number, largest)),
        }
    }
}

#[test]
#[ignore = "needs root or sudo, a loop device, and xfs_io"]
fn a_power_failure_loses_nothing_that_was_acknowledged() {
    let mut rng = fastrand::Rng::with_seed(1);
    // With a small budget, the cuts land among the writing of runs and their compaction.
    for (largest, cuts, budget) in [(2000, 3, "64MiB"), (2_000_000, 5, "64MiB"), (2_000_000, 5, "1MiB")] {
        let mut daemon =
            Daemon::new(&format!("--memory-budget {budget} --max-crashes 99 --threads 2 -- cat"));
        let (disk, counter, mut kept) = (Disk::format(&daemon.sandbox), AtomicU64::new(0), Vec::new());
        daemon.start();
        for _ in 0..cuts {
            let (web, acknowledged) = (daemon.web(), Mutex::new(Vec::new()));
            std::thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| write_until_refused(&web, largest, &counter, &acknowledged));
                }
                eventually("some writes are acknowledged", || {
                    (acknowledged.lock().unwrap().len() > 5).then_some(())
                });
                std::thread::sleep(Duration::from_millis(rng.u64(..200)));
                kept.extend_from_slice(&acknowledged.lock().unwrap());
                disk.cut_power();
                daemon.kill();
            });
            disk.restore_power();
            daemon.start();
            assert_kept(&daemon.web(), largest, &kept);
        }
        daemon.kill();
    }
}
