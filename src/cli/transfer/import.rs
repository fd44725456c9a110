//! `docfold import`.

use anyhow::Context;
use clap::{ArgAction, Args};
use serde_json::Value;

use super::location::{Location, LocationArgs};
use crate::cli::Ending;
use crate::cli::client::calls::Client;
use crate::cli::client::doc::{decoder_for, json_lines};
use crate::cli::fold::input::{Input, InputArgs, name_of, open};
use crate::cli::fold::output::Discard;
use crate::cli::settings::RecordSettings;
use crate::cli::terminal::signals::Signals;
use crate::cli::terminal::stderr;
use crate::codec::{self, Decoder, ExportedJob, FirstFetchTime, Flaw, Format, JsonFrames, Reject};
use crate::documents::{Document, ImportOptions};
use crate::jobs::JobRecord;
use crate::kafka;
use crate::model::Arrival;
use crate::service::delivery::log::StoreLog;
use crate::support::error::excerpt;
use crate::support::log_sampler::LogSampler;
use crate::support::runtime::blocking;

const JOB_BATCH_BYTES: usize = 4 << 20;

/// Merge documents that were folded elsewhere, or add exported jobs
///
/// Unlike `fold`, it honours each document's FirstFetchTime. Jobs keep their ids, and one whose id
/// is in use is left as it is. So an import is safe to repeat, unless it is to --replace.
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold import --data state documents.jsonl.zst
  docfold import --server http://127.0.0.1:7070 --jobs jobs.jsonl
  docfold import --server http://127.0.0.1:7070 --replace repaired.jsonl
  docfold import --brokers localhost:9092 --output-topic documents history.jsonl")]
pub(crate) struct Import {
    #[command(flatten)]
    input: InputArgs,
    /// Take a FirstFetchTime of 0 as a time, and not as unset
    #[arg(long)]
    keep_zero_first_fetch_time: bool,
    /// Repair: make each document its Url's state, in a new generation, whatever the times are
    #[arg(long, conflicts_with = "jobs")]
    replace: bool,
    #[command(flatten)]
    location: LocationArgs,
    #[command(flatten)]
    records: RecordSettings,
    #[command(flatten)]
    settings: ImportSettings,
}

#[derive(Args)]
#[command(next_help_heading = "Import")]
struct ImportSettings {
    /// Queue no change jobs for the imported documents
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    no_jobs: bool,
    /// The priority of their change jobs; live work has 0
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
    job_priority: i32,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<Ending> {
        self.input.check(None)?;
        self.input.refuse_inside([self.location.storage.data.as_deref()])?;
        let first =
            if self.keep_zero_first_fetch_time { FirstFetchTime::Exact } else { FirstFetchTime::UnlessZero };
        let decoder = self.records.decoder(self.input.format)?;
        let start = |decoder: Decoder| {
            anyhow::Ok(
                self.input
                    .start(decoder.first_fetch_time(first), Signals::listen()?)?
                    .needed_whole(true)
                    .imported_with(self.options()),
            )
        };
        match self.location.open(decoder.clone(), false).await? {
            Location::Documents(data) => {
                let documents = self.location.storage.documents(self.records.limits()?).open(data).await?;
                StoreLog::of(&documents).keep_for_new_queues().await?;
                let mut input = start(decoder)?;
                let summary = documents.pump(&mut input, &mut Discard).await?;
                documents.close().await?;
                Ok(input.finish(summary))
            }
            Location::Kafka(options) => {
                let command = decoder.command().importing(self.options());
                let sender = blocking(move || kafka::Sender::connect(&options, command.action)).await?;
                let send = async |documents: &[Document]| {
                    let route = |document: &Document| sender.route(Arrival::new(document.clone(), command));
                    futures::future::try_join_all(documents.iter().map(route)).await
                };
                send_all(start(decoder)?, async |documents| Ok(send(documents).await.map(|_| 0)?)).await
            }
            Location::ServerDocuments(client) => {
                let log = LogSampler::default();
                let input = start(decoder_for(&client, &self.records, self.input.format).await?)?;
                send_all(input, async |documents| self.upload(&client, documents, &log).await).await
            }
            Location::Jobs(backend) => self.jobs(async |records| Ok(backend.import(records).await?)).await,
            Location::ServerJobs(client) => {
                self.jobs(async |records| {
                    let lines =
                        records.into_iter().map(|record| serde_json::to_string(&ExportedJob::from(record)));
                    client
                        .send_patiently(
                            client
                                .post("/v1/jobs/import")
                                .body(lines.collect::<Result<Vec<_>, _>>()?.join("\n")),
                        )
                        .await
                        .map(drop)
                })
                .await
            }
        }
    }

    fn options(&self) -> ImportOptions {
        let mut options = ImportOptions::default().job_priority(self.settings.job_priority);
        if self.settings.no_jobs {
            options = options.no_jobs();
        }
        if self.replace { options.replace() } else { options }
    }

    /// Returns how many the server refused.
    async fn upload(&self, client: &Client, documents: &[Document], log: &LogSampler) -> anyhow::Result<u64> {
        let request = client.post("/v1/documents/import?decoded=true").body(json_lines(documents));
        let request = request.query(&[("replace", self.replace), ("no_jobs", self.settings.no_jobs)]);
        let request = request.query(&[("job_priority", self.settings.job_priority)]);
        let answer: Value = client.send_patiently(request).await?.json().await?;
        let rejected = answer["rejected"].as_array().map_or(&[][..], Vec::as_slice);
        for refusal in rejected.iter().filter(|_| log.admits("rejects")) {
            let document = refusal["line"]
                .as_u64()
                .and_then(|line| documents.get(usize::try_from(line).ok()?.checked_sub(1)?));
            tracing::warn!(
                "the server rejected {}: {}",
                excerpt(document.map_or("", Document::url)),
                refusal["error"]["detail"]
            );
        }
        Ok(rejected.len() as u64)
    }

    async fn jobs(
        &self,
        store: impl AsyncFn(Vec<JobRecord>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Ending> {
        let limits = self.records.limits()?;
        let (mut set_aside, mut imported, mut rejected) = (self.input.reject_writer()?, 0, 0);
        for path in &self.input.files()? {
            let (name, input) = (name_of(path), open(path)?);
            let unreadable = || format!("cannot read {name}");
            let mut frames = JsonFrames::new(
                codec::decompress(input, Format::Json).with_context(unreadable)?,
                ExportedJob::largest(limits.record_bytes),
            );
            let (mut batch, mut bytes, mut first) = (Vec::new(), 0, true);
            while let Some(frame) = frames.next().with_context(unreadable)? {
                let too_large = frame.flaw == Some(Flaw::TooLarge);
                match if too_large { Err(limits.record_too_large()) } else { codec::decode_job(frame.bytes) }
                {
                    Ok(record) => batch.push(record),
                    Err(error) if first => anyhow::bail!(
                        "{name} does not start with a job, so nothing of it is imported: {error}"
                    ),
                    Err(error) => {
                        set_aside(Reject::of(&name, &frame, &error, Format::Json))?;
                        rejected += 1;
                    }
                }
                (bytes, first) = (bytes + frame.bytes.len(), false);
                if bytes >= JOB_BATCH_BYTES {
                    (imported, bytes) = (imported + batch.len(), 0);
                    store(std::mem::take(&mut batch)).await?;
                }
            }
            imported += batch.len();
            store(batch).await?;
        }
        stderr::note(format_args!("imported {imported} jobs, rejected {rejected}"));
        Ok(if rejected > 0 { Ending::SomeRejected } else { Ending::Done })
    }
}

async fn send_all(
    mut input: Input,
    send: impl AsyncFn(&[Document]) -> anyhow::Result<u64>,
) -> anyhow::Result<Ending> {
    let (mut sent, mut refused) = (0, 0);
    while let Some(documents) = input.next_to_send().await? {
        refused += send(&documents).await?;
        sent += documents.len() as u64;
    }
    Ok(input.finish_with(refused, |rejected| {
        format!("sent {}, rejected {rejected}", stderr::counted(sent, "document"))
    }))
}
