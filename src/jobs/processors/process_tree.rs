//! A command's processes, none of which outlives its attempt.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

/// The command, in a process group of its own. It is reaped only after the group has been killed,
/// so that the group's id cannot pass to a stranger in between.
pub(super) struct ProcessTree {
    pub child: Child,
    /// Environment entries that together only this attempt's processes have.
    marks: Vec<String>,
    status: Option<ExitStatus>,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command, marks: &[(&str, String)]) -> io::Result<Self> {
        die_with_parent(command);
        let child = command.envs(marks.iter().cloned()).process_group(0).spawn()?;
        Ok(Self {
            child,
            marks: marks.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            status: None,
        })
    }

    pub fn has_exited(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?.is_some())
    }

    /// Kills what is left of the group, and returns how the command ended.
    pub fn finish(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        Ok(*self.status.insert(self.child.wait()?))
    }

    /// Kills the processes that left the group, as `setsid` and `timeout` do. It reads all of /proc,
    /// so it is for attempts that did not end tidily.
    pub fn kill_strays(&self) {
        for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?))
            else {
                continue;
            };
            let environment = std::fs::read(entry.path().join("environ")).unwrap_or_default();
            let has =
                |mark: &String| environment.split(|&byte| byte == 0).any(|found| found == mark.as_bytes());
            if self.marks.iter().all(has) {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if self.status.is_none() {
            let _ = self.finish();
            self.kill_strays();
        }
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    let arm = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: between fork and exec, `arm` makes two system calls and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}
