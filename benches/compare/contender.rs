//! One contender's process, with its own group, output topic and directory.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::Signal;

use crate::support::kafka::SHARED;
use crate::support::process::{Running, Sandbox, docfold};
use crate::workload::{PARTITIONS, Workload};

pub const STREAMS: &str = "Kafka Streams";
pub const CEILING: &str = "the ceiling";

pub struct Contender {
    pub process: Option<Running>,
    command: Command,
    pub group: String,
    pub output: String,
    pub sandbox: Sandbox,
}

impl Contender {
    /// `outputs` is how many records the ceiling is to write.
    pub fn start(name: &str, workload: &Workload, input: &str, outputs: u64) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let group = format!("run{}", COUNT.fetch_add(1, Relaxed));
        let (output, sandbox, brokers, cache) =
            (format!("{group}-out"), Sandbox::new(), SHARED.address(), workload.cache_bytes.to_string());
        let data = sandbox.path("data").display().to_string();
        // No contender is to pay for the broker's compaction, or to restore less thanks to it.
        SHARED.create(
            &output,
            PARTITIONS,
            &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "86400000")],
        );
        let mut command = Command::new(std::env::current_exe().unwrap());
        match name {
            STREAMS => {
                command = crate::peer(&[
                    "streams",
                    &brokers,
                    &group,
                    input,
                    &output,
                    &data,
                    &cache,
                    &PARTITIONS.to_string(),
                ])
            }
            CEILING => drop(command.args([
                "ceiling",
                &brokers,
                &group,
                input,
                &output,
                &outputs.to_string(),
                &workload.updates.to_string(),
            ])),
            _ => {
                command = Command::new(docfold());
                command.args([
                    "serve",
                    "--listen",
                    "127.0.0.1:0",
                    "--log",
                    "warn",
                    "--brokers",
                    &brokers,
                    "--group",
                    &group,
                ]);
                command.args([
                    "--input-topic",
                    input,
                    "--output-topic",
                    &output,
                    "--data",
                    &data,
                    "--memory-budget",
                    &cache,
                ]);
                command.args(
                    ["--memory-budget=1TiB", "--checkpoint-interval=1d"].iter().filter(|_| workload.unstored),
                );
            }
        }
        command.stdin(Stdio::null());
        let mut contender = Self { process: None, command, group, output, sandbox };
        contender.resume();
        contender
    }

    pub fn resume(&mut self) {
        self.process = Some(Running::start(&mut self.command));
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        process.exit_code();
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.process = None;
        let ours = |topic: &String| topic.starts_with(&format!("{}-", self.group));
        SHARED.topics().into_iter().filter(ours).for_each(|topic| SHARED.delete(&topic));
    }
}
