//! `docfold backup` and `docfold restore`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt};

use super::export::download;
use crate::cli::client::calls::{Client, ClientSettings};
use crate::cli::fold::input::{name_of, open};
use crate::cli::fold::output::OutputArgs;
use crate::cli::settings::jobs::JobStorageSettings;
use crate::cli::settings::{RecordSettings, StorageSettings};
use crate::cli::terminal::signals::Signals;
use crate::cli::terminal::stderr;
use crate::cli::{Ending, Usage};
use crate::codec::backup::{BackupLine, LONGEST_LINE};
use crate::codec::{self, Format, JsonFrames};
use crate::documents::Limits;
use crate::documents::pages::catalogue::Catalogue;
use crate::jobs::Backend;
use crate::service::backup;
use crate::service::delivery::log::StoreLog;
use crate::service::deployment::Deployment;
use crate::service::embedded::Embedded;

const BATCH_BYTES: usize = 4 << 20;
const BATCH_LINES: usize = 2000;

/// A running daemon, or the stores of one that is stopped.
#[derive(Args)]
struct Place {
    #[command(flatten)]
    client: ClientSettings,

    #[command(flatten)]
    storage: StorageSettings,

    #[command(flatten)]
    job_storage: JobStorageSettings,
}

impl Place {
    fn data(&self) -> Result<&Path, Usage> {
        self.storage.data.as_deref().ok_or_else(|| Usage("say where, with --server or --data".into()))
    }

    async fn jobs(&self) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(self.job_storage.open(&self.storage, self.data()?).await?.0)
    }
}

/// Write the documents, the jobs, and what each queue has been given, to one file
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold backup --server http://127.0.0.1:7070 | zstd > backup.jsonl.zst
  docfold backup --data state -o backup.jsonl")]
pub(crate) struct Backup {
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    place: Place,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let mut signals = Signals::listen()?;
        tokio::select! {
            done = self.write() => done.map(|()| Ending::Done),
            () = signals.wait() => Ok(Ending::Interrupted(signals.received().unwrap_or_default())),
        }
    }

    async fn write(&self) -> anyhow::Result<()> {
        let (place, output) = (&self.place, OutputArgs::json_lines(self.output.clone()));
        let mut pieces = if place.client.server.is_some() {
            let client = place.client.connect()?;
            download(&client, client.get("/v1/backup")).await?.boxed()
        } else {
            let data = place.data()?;
            ensure!(data.join("documents").is_dir(), "{} holds no documents database", data.display());
            let documents: Arc<dyn Catalogue> =
                Arc::new(place.storage.documents(Limits::default()).open(data).await?);
            let has_jobs = place.job_storage.is_shared() || data.join("jobs").is_dir();
            let jobs = if has_jobs { Some(place.jobs().await?) } else { None };
            backup::lines(documents, jobs).await?.map(|line| Ok(line?.encode().into())).boxed()
        };
        let (file, replacement) = output.whole()?;
        let (mut writer, bar) = (BufWriter::new(file), stderr::counter("records"));
        let unwritable = || format!("cannot write to {}", output.name());
        while let Some(piece) = pieces.try_next().await? {
            writer.write_all(&piece).with_context(unwritable)?;
            bar.inc(memchr::memchr_iter(b'\n', &piece).count() as u64);
        }
        writer.flush().with_context(unwritable)?;
        replacement.finish()?;
        bar.finish_and_clear();
        stderr::note(format_args!(
            "the backup is complete, with {}",
            stderr::counted(bar.position(), "line")
        ));
        Ok(())
    }
}

/// Restore a backup, or the files of `export`
///
/// Only the pages that their queues had not been given get jobs. What is newer in the place stays, so it is
/// safe to repeat.
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold restore --data state backup.jsonl.zst
  docfold restore --server http://127.0.0.1:7070 jobs.jsonl documents.jsonl")]
pub(crate) struct Restore {
    /// Files to read, plain, gzip or zstd; `-` means standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    records: RecordSettings,
}

enum Target<'a> {
    Server(Client),
    /// The jobs are opened only if the backup has some.
    Stores(&'a Place, Arc<dyn Deployment>, Option<Arc<dyn Backend>>),
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let mut target = if self.place.client.server.is_some() {
            Target::Server(self.place.client.connect()?)
        } else {
            let documents =
                self.place.storage.documents(self.records.limits()?).open(self.place.data()?).await?;
            StoreLog::of(&documents).keep_for_new_queues().await?;
            let deployment = Arc::new(Embedded { documents, deliveries: None });
            Target::Stores(&self.place, deployment, None)
        };
        for path in &self.files {
            let name = name_of(path);
            let (documents, jobs) =
                restore(path, &mut target).await.with_context(|| format!("cannot restore {name}"))?;
            let (documents, jobs) = (stderr::counted(documents, "document"), stderr::counted(jobs, "job"));
            stderr::note(format_args!("restored {documents} and {jobs} from {name}"));
        }
        if let Target::Stores(_, deployment, jobs) = target {
            deployment.documents().close().await?;
            if let Some(jobs) = jobs {
                jobs.close().await;
            }
        }
        Ok(Ending::Done)
    }
}

/// Returns how many documents and jobs the file has.
async fn restore(path: &Path, target: &mut Target<'_>) -> anyhow::Result<(u64, u64)> {
    let mut frames = JsonFrames::new(codec::decompress(open(path)?, Format::Json)?, LONGEST_LINE);
    let (mut batch, mut bytes, bar) = (Vec::new(), 0, stderr::counter("records"));
    let (mut documents, mut jobs, mut lacks_its_end) = (0, 0, false);
    while let Some(frame) = frames.next()? {
        let line = BackupLine::of_frame(&frame)?;
        match line {
            BackupLine::Start | BackupLine::End => lacks_its_end = matches!(line, BackupLine::Start),
            BackupLine::Document(_) => documents += 1,
            BackupLine::Job(_) => jobs += 1,
            BackupLine::Receipt(_) => {}
        }
        bytes += frame.bytes.len();
        batch.push(line);
        bar.inc(1);
        if bytes >= BATCH_BYTES || batch.len() >= BATCH_LINES {
            target.store(std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
    }
    target.store(batch).await?;
    ensure!(
        !lacks_its_end,
        "it has been cut short after {documents} documents and {jobs} jobs, which are restored"
    );
    Ok((documents, jobs))
}

impl Target<'_> {
    async fn store(&mut self, lines: Vec<BackupLine>) -> anyhow::Result<()> {
        match self {
            Self::Server(client) => {
                let body: Vec<u8> = lines.into_iter().flat_map(BackupLine::encode).collect();
                client.send_patiently(client.post("/v1/restore").body(body)).await.map(drop)
            }
            Self::Stores(place, deployment, jobs) => {
                let has_jobs =
                    lines.iter().any(|line| matches!(line, BackupLine::Job(_) | BackupLine::Receipt(_)));
                if has_jobs && jobs.is_none() {
                    *jobs = Some(place.jobs().await?);
                }
                Ok(backup::restore(&**deployment, lines, jobs.as_deref()).await?)
            }
        }
    }
}
