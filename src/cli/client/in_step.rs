//! `docfold doc explain` and `docfold doc verify`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use futures::stream;
use serde::Deserialize;
use serde_json::Value;

use super::calls::Client;
use crate::cli::Ending;
use crate::cli::fold::input::{name_of, open};
use crate::cli::terminal::{show, stderr};
use crate::http::StandingView;
use crate::support::error::excerpt;

const PIECE: u64 = 256 << 10;

#[derive(Deserialize)]
struct Explained {
    document: Value,
    queues: BTreeMap<String, StandingView>,
}

pub(super) async fn explain(client: &Client, url: &str, as_json: bool) -> anyhow::Result<Ending> {
    let answer: Value = client.json(client.get("/v1/documents/explain").query(&[("url", url)])).await?;
    if as_json {
        show::json(&answer)?;
        return Ok(Ending::Done);
    }
    let Explained { document, queues } = serde_json::from_value(answer)?;
    let life = match (document["Blocked"] == true, document["Deleted"] == true) {
        (true, _) => "has been purged, and is blocked".into(),
        (false, true) => format!("is deleted as of FetchTime {}", document["FetchTime"]),
        (false, false) => format!("is live, with the text of FetchTime {}", document["FetchTime"]),
    };
    show::line(format_args!("The page {life}."))?;
    if queues.is_empty() {
        show::line("No queue is fed with changes, so it is not sent to any processor. See --change-jobs.")?;
    }
    for (name, standing) in queues {
        show::line(format_args!(
            "\nIn the queue {name} it is {}. {}",
            standing.state,
            reasons(&name, &standing).join(" ")
        ))?;
    }
    Ok(Ending::Done)
}

/// Whole sentences.
fn reasons(
    queue: &str,
    StandingView { state, job, error, delivered_at, next_try }: &StandingView,
) -> Vec<String> {
    let mut sentences = vec![match (state.as_str(), job) {
        ("current", None) => "The processor is taken to have it as it is.".to_owned(),
        ("current", Some(_)) => "The processor has it as it is.".to_owned(),
        ("pending", Some(job)) => format!("Job {job} is queued or running."),
        ("failed", Some(job)) => format!("Job {job} has failed."),
        (_, None) => "It has had no job there.".to_owned(),
        (_, Some(_)) => "No job for its present content is under way, or has succeeded.".to_owned(),
    }];
    sentences.extend(error.as_deref().map(|error| format!("The last error was {}.", excerpt(error))));
    sentences
        .extend(delivered_at.map(|time| format!("A job for it last succeeded at {}.", show::date(time))));
    match next_try {
        Some(time) => sentences.push(format!("It gets another job at {}.", show::date(*time))),
        None if state == "failed" || state == "missing" => {
            sentences.push(format!("`docfold doc reprocess --out-of-step --queue {queue}` gives it a job."));
        }
        None => {}
    }
    sentences
}

#[derive(Args)]
pub(crate) struct Verify {
    /// What the index holds, as JSON Lines of {"Url", "Digest"} in any order; `-` means standard input [default: the daemon reads its --index-url]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,

    /// Queue the jobs that mend the index, which for an extra Url is a deletion
    #[arg(long)]
    fix: bool,

    /// The queue that feeds the index [default: default, or the only fed one]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
}

impl Verify {
    pub async fn run(self, client: &Client) -> anyhow::Result<Ending> {
        let request =
            client.post_untimed("/v1/documents/verify")?.query(&(("queue", &self.queue), ("fix", self.fix)));
        let (request, name) = match &self.file {
            Some(file) => (request.body(body_of(open(file)?)), name_of(file).to_string()),
            None => (request.query(&[("read_index", true)]), "the index".to_owned()),
        };
        let mut response = client.send(request).await.with_context(|| format!("cannot verify {name}"))?;

        let (mut problems, mut unfinished) = (0, Vec::new());
        while let Some(piece) =
            response.chunk().await.context("the comparison broke off, and is incomplete")?
        {
            unfinished.extend_from_slice(&piece);
            let whole = unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            let lines = String::from_utf8(unfinished.drain(..whole).collect())?;
            problems += lines.lines().count();
            // A fix goes on to its end even if nobody reads the list.
            show::lines(&lines)?;
        }
        stderr::note(match (problems, self.fix) {
            (0, _) => "the index equals the documents".to_owned(),
            (_, false) => {
                format!("the index differs from the documents in {problems} of its Urls; --fix mends that")
            }
            (_, true) => format!(
                "the index differs from the documents in {problems} of its Urls, and each now has a job"
            ),
        });
        Ok(if problems == 0 { Ending::Done } else { Ending::SomeRejected })
    }
}

fn body_of(input: Box<dyn Read + Send>) -> reqwest::Body {
    reqwest::Body::wrap_stream(stream::try_unfold(input, async |mut input| {
        let read = move || {
            let mut piece = Vec::new();
            input.by_ref().take(PIECE).read_to_end(&mut piece)?;
            std::io::Result::Ok((!piece.is_empty()).then_some((piece, input)))
        };
        tokio::task::spawn_blocking(read).await?
    }))
}
