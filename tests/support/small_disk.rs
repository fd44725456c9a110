//! A disk that a test can fill.

use std::process::Command;

use super::process::{Finished, Sandbox};

/// Runs the calling test again, in a namespace where it may mount. True in that second run.
pub fn may_mount() -> bool {
    if std::env::var_os("MAY_MOUNT").is_some() {
        return true;
    }
    let (mut command, thread) = (Command::new("unshare"), std::thread::current());
    command.arg("-rm").arg(std::env::current_exe().unwrap()).env("MAY_MOUNT", "1");
    let run = Finished::of(command.args(["--ignored", "--exact", thread.name().unwrap()]));
    assert!(run.stdout.contains("ok. 1 passed"), "{}{}", run.stdout, run.stderr);
    false
}

/// A file system of its own under `data`, of which a file takes up a part.
pub struct SmallDisk(std::path::PathBuf);

impl SmallDisk {
    pub fn mount(sandbox: &Sandbox) -> Self {
        sandbox
            .shell("mkdir data && mount -t tmpfs -o size=200m small data && fallocate -l 170m data/filler")
            .ok();
        Self(sandbox.path("data"))
    }

    pub fn free(&self) {
        std::fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(&self.0).status();
    }
}
