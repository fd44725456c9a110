//! A contender's processes, with a group and an output topic of their own.

use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::Signal;

use crate::support::kafka::SHARED;
use crate::support::process::{Running, Sandbox, docfold};
use crate::support::{PATIENCE, eventually};
use crate::topics::{self, PARTITIONS};

pub const DOCFOLD: &str = "docfold";
pub const STREAMS: &str = "Kafka Streams";
pub const CEILING: &str = "the ceiling";

pub struct Contender {
    name: &'static str,
    pub processes: Vec<Running>,
    group: String,
    input: String,
    pub output: String,
    cache_bytes: u64,
    pub sandbox: Sandbox,
    observer: BaseConsumer,
}

impl Contender {
    /// One that is not started yet.
    pub fn new(name: &'static str, input: &str, cache_bytes: u64) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let group = format!("run{}", COUNT.fetch_add(1, Relaxed));
        let output = format!("{group}-out");
        // No contender is to pay for the broker's compaction, or to restore less thanks to it.
        let settings = [("cleanup.policy", "compact"), ("min.compaction.lag.ms", "86400000")];
        SHARED.create(&output, PARTITIONS, &settings);
        let mut config = SHARED.config();
        let observer =
            config.set("group.id", &group).set("isolation.level", "read_uncommitted").create().unwrap();
        let (input, sandbox) = (input.to_owned(), Sandbox::new());
        Self { name, processes: Vec::new(), group, input, output, cache_bytes, sandbox, observer }
    }

    /// Starts one instance, on the directory `data`.
    pub fn start(&mut self) {
        self.run(self.command("data", false));
    }

    /// Starts an instance for each partition. Each keeps a copy of another's state.
    pub fn start_with_standbys(&mut self) {
        for number in 0..PARTITIONS {
            self.run(self.command(&format!("data-{number}"), true));
        }
    }

    /// Starts the ceiling, which is to write `outputs` records for `updates`.
    pub fn start_ceiling(&mut self, outputs: u64, updates: u64) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["ceiling", &SHARED.address(), &self.group, &self.input, &self.output]);
        command.args([outputs.to_string(), updates.to_string()]);
        self.run(command);
    }

    fn run(&mut self, mut command: Command) {
        self.processes.push(Running::start(command.stdin(Stdio::null())));
    }

    fn command(&self, directory: &str, standby: bool) -> Command {
        let Self { group, input, output, .. } = self;
        let (brokers, cache) = (SHARED.address(), self.cache_bytes.to_string());
        let data = self.sandbox.path(directory).display().to_string();
        if self.name == STREAMS {
            let (threads, standbys) = if standby { (1, "1") } else { (PARTITIONS, "0") };
            let threads = threads.to_string();
            return crate::peer(&[
                "streams", &brokers, group, input, output, &data, &cache, &threads, standbys,
            ]);
        }
        let mut command = Command::new(docfold());
        command.args(["serve", "--listen", "127.0.0.1:0", "--log", "warn", "--brokers", &brokers]);
        command.args(["--group", group, "--input-topic", input, "--output-topic", output]);
        command.args(["--data", &data, "--memory-budget", &cache, &format!("--standby={standby}")]);
        command
    }

    pub fn pid(&self) -> u32 {
        self.processes[0].0.id()
    }

    /// How many updates the group has committed.
    pub fn committed(&mut self) -> u64 {
        assert!(!self.processes.iter_mut().any(Running::has_ended), "{} has stopped", self.name);
        let committed = eventually("the group has a coordinator", || {
            self.observer.committed_offsets(topics::partitions(&self.input, Offset::Invalid), PATIENCE).ok()
        });
        committed.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0) as u64).sum()
    }

    /// Whether the group is stable, with a member for each process.
    pub fn has_formed(&self) -> bool {
        let Ok(list) = self.observer.fetch_group_list(Some(&self.group), PATIENCE) else { return false };
        let mut groups = list.groups().iter();
        groups.any(|group| group.state() == "Stable" && group.members().len() == self.processes.len())
    }

    pub fn stop(&mut self) {
        for mut process in self.processes.drain(..) {
            process.signal(Signal::TERM);
            process.exit_code();
        }
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.processes.clear();
        let ours = |topic: &String| topic.starts_with(&format!("{}-", self.group));
        SHARED.topics().into_iter().filter(ours).for_each(|topic| SHARED.delete(&topic));
    }
}
