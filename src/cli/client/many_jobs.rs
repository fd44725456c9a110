//! `docfold job retry`, `cancel` and `delete` for all the jobs that match, and `docfold job submit --lines`.

use std::io::Read;
use std::sync::Once;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::calls::Client;
use crate::cli::settings::MAX_RECORD;
use crate::cli::terminal::{show, stderr};
use crate::codec::stream::lines::{Lines, is_blank};
use crate::http::{MAX_BATCH_JOBS, Submitted, SweepAnswer};
use crate::jobs::{Id, JobState, payload_too_large};

const STEP: usize = 1000;
const ROOM_POLL: Duration = Duration::from_millis(250);
const BATCH_BYTES: usize = 4 << 20;

/// The jobs that a command is for.
#[derive(Args)]
pub(crate) struct Matching {
    /// Every job that has this status: queued, running, succeeded, failed or cancelled
    #[arg(long)]
    pub status: Option<JobState>,
    /// Of those, only the ones that meet a criterion, such as 'error.contains = timed out'
    #[arg(long = "where", value_name = "CRITERION", requires = "status")]
    criteria: Vec<String>,
    /// Only count the jobs
    #[arg(long, requires = "status")]
    dry_run: bool,
}

/// One job, or many.
#[derive(Args)]
pub(crate) struct Target {
    /// One job
    #[arg(required_unless_present = "status", conflicts_with_all = ["status", "criteria", "dry_run"])]
    pub id: Option<Id>,
    #[command(flatten)]
    pub matching: Matching,
}

impl Matching {
    /// `verb` is the last part of the route.
    pub async fn sweep(
        &self,
        client: &Client,
        queue: Option<&str>,
        verb: &str,
        as_json: bool,
    ) -> anyhow::Result<()> {
        let request = |dry_run: bool| {
            let request = client.post(&format!("/v1/jobs/{verb}"));
            let request = request.query(&(("status", self.status), ("queue", queue), ("dry_run", dry_run)));
            self.criteria.iter().fold(request, |request, criterion| request.query(&[("where", criterion)]))
        };
        let (mut total, bar) = (SweepAnswer::default(), stderr::counter("jobs"));
        loop {
            let find = request(true).query(&(("limit", STEP), ("cursor", total.next)));
            let SweepAnswer { ids, next, .. } =
                client.json(find).await.map_err(|error| cut_off(error, total.done))?;
            if self.dry_run {
                total.matched += ids.len() as u64;
            } else {
                act_on(client, || request(false), ids, &mut total).await?;
            }
            bar.set_position(total.matched);
            total.next = next;
            if next.is_none() {
                break;
            }
        }
        bar.finish_and_clear();
        Ok(show::object(&json!({"matched": total.matched, "done": total.done}), as_json)?)
    }
}

/// Posts `ids` until the daemon has left none for later, and adds what it has done to `total`.
async fn act_on(
    client: &Client,
    request: impl Fn() -> RequestBuilder,
    mut ids: Vec<Id>,
    total: &mut SweepAnswer,
) -> anyhow::Result<()> {
    static WARNING: Once = Once::new();
    while !ids.is_empty() {
        let act = request().json(&json!({"ids": ids}));
        let step: SweepAnswer = client.json(act).await.map_err(|error| cut_off(error, total.done))?;
        total.matched += step.matched;
        total.done += step.done;
        ids = step.ids;
        if !ids.is_empty() {
            WARNING.call_once(|| tracing::warn!("waiting for room in the backlog"));
            tokio::time::sleep(ROOM_POLL).await;
        }
    }
    Ok(())
}

fn cut_off(error: anyhow::Error, done: u64) -> anyhow::Error {
    if done == 0 {
        error
    } else {
        anyhow::anyhow!("{error:#}; at least {done} jobs are done, so run it again for the rest")
    }
}

/// One of the daemon's limits for `queue`. An unknown queue is left for the submission to report.
pub(crate) async fn limit_of(client: &Client, queue: Option<&str>, name: &str) -> anyhow::Result<u64> {
    let stats: Value = client.json(client.get("/v1/stats")).await?;
    Ok(stats["queues"][queue.unwrap_or("default")][name].as_u64().unwrap_or(MAX_RECORD).min(MAX_RECORD))
}

/// Submits a job for each line of `input` that is not blank, and prints each one's id.
///
/// `request` makes a request with the jobs' options, for the batch of a given number.
pub(crate) async fn submit_lines(
    client: &Client,
    queue: Option<&str>,
    input: impl Read,
    request: impl Fn(usize) -> RequestBuilder,
    as_json: bool,
) -> anyhow::Result<()> {
    let longest = limit_of(client, queue, "max_payload_bytes").await? as usize;
    // A batch waits until all of it fits, so it must be well below the backlog's limit.
    let most_jobs = MAX_BATCH_JOBS.min(limit_of(client, queue, "max_queued").await?.div_ceil(4) as usize);
    let mut lines = Lines::new(input, longest);
    for number in 1.. {
        let Some(batch) = next_batch(&mut lines, most_jobs, longest)? else { break };
        let answers = client.send_patiently(request(number).body(batch)).await?.text().await?;
        let mut printed = String::new();
        for answer in answers.lines() {
            let job: Submitted =
                serde_json::from_str(answer).context("the daemon did not answer as docfold does")?;
            printed += &if as_json { format!("{answer}\n") } else { format!("{}\n", job.id) };
        }
        show::lines(&printed)?;
    }
    Ok(())
}

/// Up to `most` lines. The same input always gives the same batches, as idempotency keys require.
fn next_batch(lines: &mut Lines<impl Read>, most: usize, longest: usize) -> anyhow::Result<Option<Vec<u8>>> {
    let (mut batch, first) = (Vec::new(), lines.number + 1);
    for _ in 0..most {
        let Some(line) = lines.next().context("cannot read the payloads")? else { break };
        if line.len() > longest {
            let reason = payload_too_large(longest);
            anyhow::bail!("line {}: {reason}; nothing from line {first} on was submitted", lines.number);
        }
        if !is_blank(&line) {
            batch.extend(line);
        }
        batch.push(b'\n');
        if batch.len() >= BATCH_BYTES {
            break;
        }
    }
    Ok((!batch.is_empty()).then_some(batch))
}
