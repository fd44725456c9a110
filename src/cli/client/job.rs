//! `docfold job`.

use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use super::calls::Client;
use super::doc::ClientArgs;
use super::job_events::Events;
use super::many_jobs::{self, Matching, Target};
use crate::cli::Ending;
use crate::cli::fold::input::is_dash;
use crate::cli::settings::duration;
use crate::cli::terminal::{show, stderr};
use crate::http::{JobList, JobView, Submitted};
use crate::jobs::{Id, JobState, payload_too_large};
use crate::support::error::excerpt;

/// What one request waits; the command then asks again.
const POLL: Duration = Duration::from_secs(30);

/// Submit and follow the jobs of a running daemon
#[derive(Args)]
#[command(after_help = "\
Examples:
  echo hello | docfold job submit --wait
  docfold job submit report.pdf --priority 5 --label tenant=north
  docfold job list --status failed --where 'label.tenant = north'
  docfold job retry --status failed --where 'error.contains = timed out'
  docfold job submit --queue embed --lines texts.txt
  docfold job events --follow --json")]
pub(crate) struct JobArgs {
    #[command(subcommand)]
    command: JobCommand,
    /// The queue, for a command that takes no job's id [default: default; for `events`, all]
    #[arg(long, global = true, value_name = "NAME")]
    queue: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum JobCommand {
    /// Submit a payload, and print the job's id
    Submit(SubmitArgs),
    /// Show a job
    Status { id: Id },
    /// Write a job's result; fails unless the job has succeeded
    Result {
        id: Id,
        /// Wait for the job to end first
        #[arg(long)]
        wait: bool,
    },
    /// Wait for a job to end and show it; fails unless it succeeds
    Wait {
        id: Id,
        /// Give up after this long
        #[arg(long, value_name = "TIME", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// List jobs, newest first
    List(List),
    /// Cancel a job, or all that match
    Cancel(Target),
    /// Make a new job from one that has ended, and print its id; or retry all that match
    Retry(Target),
    /// Remove all the finished jobs that match
    #[command(mut_arg("status", |status| status.required(true)))]
    Delete(Matching),
    /// Show each job's end, oldest first
    Events(Events),
    /// Start no more jobs of a queue
    Pause,
    /// Start jobs again
    Resume,
    /// Give up the results that are kept for a result topic that is not used any more
    ForgetResults { topic: String },
}

#[derive(Args)]
struct SubmitArgs {
    /// The payload; none or `-` means standard input
    file: Option<PathBuf>,
    /// Submit a job for each line that is not blank
    #[arg(long, conflicts_with_all = ["wait", "key"])]
    lines: bool,
    /// Wait for the job, and write its result instead of its id
    #[arg(long)]
    wait: bool,
    /// Higher ones start first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Hold it back for this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    delay: Option<Duration>,
    /// Fail it if an attempt takes longer
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Jobs of one key never run at once
    #[arg(long, requires = "key_version")]
    key: Option<String>,
    /// A newer version replaces a waiting job of its key
    #[arg(long = "version", value_name = "N", requires = "key")]
    key_version: Option<u64>,
    /// A label to find it by
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// The same key and payload give the same job
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

#[derive(Args)]
struct List {
    /// queued, running, succeeded, failed or cancelled
    #[arg(long)]
    status: Option<JobState>,
    /// A criterion, such as 'priority > 0' or 'label.tenant = north'
    #[arg(long = "where", value_name = "CRITERION")]
    criteria: Vec<String>,
    /// Jobs to a page, at most 1000
    #[arg(long, value_name = "N", default_value = "50")]
    limit: u32,
    /// Go on after an earlier page
    #[arg(long)]
    cursor: Option<Id>,
}

impl JobArgs {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let (client, json) = (&self.client.settings.connect()?, self.client.json);
        let queue = self.queue.as_deref();
        let in_queue = |request: RequestBuilder| request.query(&[("queue", queue)]);
        let announce = |job: Submitted| if json { show::json(&job) } else { show::line(job.id) };
        let show_job =
            async |request| anyhow::Ok(show::object(&client.json::<JobView>(request).await?, json)?);
        let switch = async |path| {
            anyhow::Ok(show::object(&client.json::<Value>(in_queue(client.post(path))).await?, json)?)
        };
        match self.command {
            JobCommand::Submit(submit) if submit.lines => {
                let request = |batch| {
                    submit.with_options(in_queue(client.post("/v1/jobs/batch")), &format!("/{batch}"))
                };
                many_jobs::submit_lines(client, queue, submit.open()?, request, json).await?;
            }
            JobCommand::Submit(submit) => match (submit.send(client, queue).await?, submit.wait, json) {
                (job, false, _) => announce(job)?,
                (job, true, true) => report(&wait(client, job.id, None).await?, json)?,
                (job, true, false) => result(client, job.id, true).await?,
            },
            JobCommand::Status { id } => show_job(client.get(&format!("/v1/jobs/{id}"))).await?,
            JobCommand::Result { id, wait } => result(client, id, wait).await?,
            JobCommand::Wait { id, timeout } => report(&wait(client, id, timeout).await?, json)?,
            JobCommand::List(list) => list.run(client, queue, json).await?,
            JobCommand::Events(events) => events.run(client, queue, json).await?,
            JobCommand::Cancel(Target { id: Some(id), .. }) => {
                show_job(client.post(&format!("/v1/jobs/{id}/cancel"))).await?
            }
            JobCommand::Retry(Target { id: Some(id), .. }) => {
                announce(client.json(client.post(&format!("/v1/jobs/{id}/retry"))).await?)?
            }
            JobCommand::Cancel(target) => target.matching.sweep(client, queue, "cancel", json).await?,
            JobCommand::Retry(target) => target.matching.sweep(client, queue, "retry", json).await?,
            JobCommand::Delete(matching) => matching.sweep(client, queue, "delete", json).await?,
            JobCommand::Pause => switch("/v1/scheduler/pause").await?,
            JobCommand::ForgetResults { topic } => {
                client.send(client.post("/v1/scheduler/forget-results").query(&[("topic", topic)])).await?;
            }
            JobCommand::Resume => switch("/v1/scheduler/resume").await?,
        }
        Ok(Ending::Done)
    }
}

async fn wait(client: &Client, id: Id, timeout: Option<Duration>) -> anyhow::Result<JobView> {
    let started = Instant::now();
    loop {
        let left = timeout.map_or(POLL, |timeout| timeout.saturating_sub(started.elapsed()).min(POLL));
        let request = client.get(&format!("/v1/jobs/{id}?wait={}", left.as_secs_f64()));
        let job: JobView = client.send_patiently(request).await?.json().await?;
        if job.status.is_finished() || left < POLL {
            return Ok(job);
        }
    }
}

fn report(job: &JobView, json: bool) -> anyhow::Result<()> {
    show::object(job, json)?;
    anyhow::ensure!(job.status == JobState::Succeeded, "the status of job {} is {}", job.id, job.status);
    Ok(())
}

async fn result(client: &Client, id: Id, patient: bool) -> anyhow::Result<()> {
    if patient {
        wait(client, id, None).await.with_context(|| format!("job {id}"))?;
    }
    let response = client.send(client.get(&format!("/v1/jobs/{id}/result"))).await?;
    if response.status() == StatusCode::ACCEPTED {
        bail!("job {id} has not ended; --wait waits for it");
    }
    Ok(show::bytes(&response.bytes().await?)?)
}

/// The daemon is asked for its limit only if the payload is large, and no more than that is read.
async fn read_payload(client: &Client, queue: Option<&str>, input: impl Read) -> anyhow::Result<Vec<u8>> {
    const SMALL: u64 = 1 << 20;
    let (mut input, mut payload) = (input.take(SMALL), Vec::new());
    input.read_to_end(&mut payload).context("cannot read the payload")?;
    if input.limit() == 0 {
        let limit = many_jobs::limit_of(client, queue, "max_payload_bytes").await?;
        input.set_limit((limit + 1).saturating_sub(SMALL));
        input.read_to_end(&mut payload).context("cannot read the payload")?;
        anyhow::ensure!(payload.len() as u64 <= limit, payload_too_large(limit as usize));
    }
    Ok(payload)
}

impl SubmitArgs {
    async fn send(&self, client: &Client, queue: Option<&str>) -> anyhow::Result<Submitted> {
        let payload = read_payload(client, queue, self.open()?).await?;
        client
            .json(self.with_options(client.post("/v1/jobs").query(&[("queue", queue)]), "").body(payload))
            .await
    }

    fn open(&self) -> anyhow::Result<Box<dyn Read>> {
        Ok(match self.file.as_deref().filter(|path| !is_dash(path)) {
            Some(path) => Box::new(
                std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
            ),
            None => Box::new(std::io::stdin()),
        })
    }

    /// `suffix` tells the idempotency keys of several requests apart.
    fn with_options(&self, mut request: RequestBuilder, suffix: &str) -> RequestBuilder {
        let times = [("delay", self.delay), ("timeout", self.timeout)];
        request = request
            .query(&times.map(|(name, time)| (name, time.map(|time| time.as_secs_f64()))))
            .query(&(("priority", self.priority), ("key", &self.key), ("version", self.key_version)));
        for label in &self.label {
            request = request.query(&[("label", label)]);
        }
        if let Some(key) = &self.idempotency_key {
            request = request.header("Idempotency-Key", format!("{key}{suffix}"));
        }
        request
    }
}

impl List {
    async fn run(self, client: &Client, queue: Option<&str>, json: bool) -> anyhow::Result<()> {
        let query =
            (("limit", self.limit), ("queue", queue), ("status", self.status), ("cursor", self.cursor));
        let mut request = client.get("/v1/jobs").query(&query);
        for criterion in &self.criteria {
            request = request.query(&[("where", criterion)]);
        }
        let page: JobList = client.json(request).await?;
        if json {
            return Ok(show::json(&page)?);
        }
        let rows = page.jobs.iter().map(|job| {
            let mut note =
                job.key.iter().chain(&job.error).map(|part| excerpt(part)).collect::<Vec<_>>().join("  ");
            if job.queue != queue.unwrap_or("default") {
                note = format!("(in {}) {note}", job.queue);
            }
            [
                job.id.to_string(),
                job.status.to_string(),
                job.attempts.to_string(),
                show::date(job.created_at),
                note,
            ]
        });
        let headings = ["ID", "STATUS", "ATTEMPTS", "CREATED", "KEY AND ERROR"].map(String::from);
        show::table([headings].into_iter().chain(rows))?;
        if let Some(next) = page.next {
            stderr::note(format_args!("for the next page, add --cursor {next}"));
        }
        Ok(())
    }
}
