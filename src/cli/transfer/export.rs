//! `docfold export`.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::Context;
use clap::Args;
use futures::{Stream, StreamExt, stream};
use reqwest::RequestBuilder;

use super::location::{Location, LocationArgs};
use crate::cli::client::calls::Client;
use crate::cli::fold::output::{OutputArgs, write_all};
use crate::cli::settings::scratch;
use crate::cli::terminal::signals::Signals;
use crate::cli::terminal::stderr;
use crate::cli::{Ending, Usage};
use crate::codec::{Decoder, ExportedJob, Format};
use crate::documents::{Documents, Limits, UrlRange};
use crate::kafka;
use crate::support::runtime::blocking;

/// Write all documents, or all jobs
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold export --data state | zstd > documents.jsonl.zst
  docfold export --server http://127.0.0.1:7070 --jobs -o jobs.jsonl
  docfold export --brokers localhost:9092 --output-topic documents")]
pub(crate) struct Export {
    /// Only the documents whose Urls start with this
    #[arg(
        long,
        value_name = "PREFIX",
        default_value = "",
        hide_default_value = true,
        conflicts_with = "jobs"
    )]
    prefix: String,
    /// Start after this Url, to go on with an export that was cut off
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true, conflicts_with = "jobs")]
    after: String,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    location: LocationArgs,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let mut signals = Signals::listen()?;
        tokio::select! {
            done = self.export() => done.map(|()| Ending::Done),
            () = signals.wait() => Ok(Ending::Interrupted(signals.received().unwrap_or_default())),
        }
    }

    async fn export(&self) -> anyhow::Result<()> {
        let (location, builder) = (
            self.location.open(Decoder::default(), true).await?,
            self.location.storage.documents(Limits::default()),
        );
        let (file, replacement) = self.output.whole()?;
        let count = match location {
            Location::Documents(data) => self.documents(builder.open(data).await?, file).await,
            Location::Kafka(options) => {
                let directory = scratch()?;
                let path = directory.path().to_owned();
                self.documents(blocking(move || kafka::export(&options, builder, &path)).await?, file).await
            }
            Location::ServerDocuments(client) => {
                let query = [("prefix", &self.prefix), ("cursor", &self.after)];
                self.lines(download(&client, client.get("/v1/documents/export").query(&query)).await?, file)
                    .await
            }
            Location::ServerJobs(client) => {
                self.lines(download(&client, client.get("/v1/jobs/export")).await?, file).await
            }
            Location::Jobs(backend) => {
                let line = |record| anyhow::Ok(serde_json::to_string(&ExportedJob::from(record))? + "\n");
                self.lines(backend.export().map(|record| line(record?)), file).await
            }
        };
        if let Some(count) = count? {
            stderr::note(format_args!("exported {}", stderr::counted(count, "record")));
        }
        replacement.finish()
    }

    /// How many it wrote, or `None` if the reader of a pipe went away.
    async fn documents(&self, documents: Documents, file: File) -> anyhow::Result<Option<u64>> {
        let mut sink = self.output.sink(file)?;
        let (range, bar) =
            (UrlRange::default().prefix(&self.prefix).after(&self.after), stderr::counter("records"));
        let written = write_all(documents.export_range(range).inspect(|_| bar.inc(1)), &mut sink).await;
        documents.close().await?;
        if sink.is_broken_pipe() { Ok(None) } else { Ok(Some(written?)) }
    }

    /// As `documents`, for JSON Lines that come in pieces.
    async fn lines(
        &self,
        pieces: impl Stream<Item = anyhow::Result<impl AsRef<[u8]>>>,
        file: File,
    ) -> anyhow::Result<Option<u64>> {
        if self.output.output_format != Format::Json {
            return Err(Usage("jobs, and exports from a server, are JSON Lines only".into()).into());
        }
        let (mut pieces, mut writer, bar) =
            (std::pin::pin!(pieces), BufWriter::new(file), stderr::counter("records"));
        let (mut lines, mut written) = (WholeLines::default(), Ok(()));
        while written.is_ok()
            && let Some(piece) =
                pieces.next().await.transpose().map_err(|error| self.cut_off(error, &lines))?
        {
            written = lines.write(piece.as_ref(), &mut writer);
            bar.set_position(lines.count);
        }
        match written.and_then(|()| writer.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(None),
            written => written
                .map(|()| Some(lines.count))
                .with_context(|| format!("cannot write to {}", self.output.name())),
        }
    }

    /// Only an export to standard output leaves what it has written so far.
    fn cut_off(&self, error: anyhow::Error, lines: &WholeLines) -> anyhow::Error {
        let last: serde_json::Value = serde_json::from_slice(&lines.last).unwrap_or_default();
        match last["Url"].as_str().filter(|_| self.output.path().is_none()) {
            Some(url) => anyhow::anyhow!("{error:#}; {}", stderr::how_to_go_on(url)),
            None => error,
        }
    }
}

/// Passes on whole lines only, so that an export that breaks off ends between two records.
#[derive(Default)]
struct WholeLines {
    count: u64,
    last: Vec<u8>,
    unfinished: Vec<u8>,
}

impl WholeLines {
    fn write(&mut self, piece: &[u8], writer: &mut impl Write) -> io::Result<()> {
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(part);
            if part.ends_with(b"\n") {
                writer.write_all(&self.unfinished)?;
                std::mem::swap(&mut self.last, &mut self.unfinished);
                self.unfinished.clear();
                self.count += 1;
            }
        }
        Ok(())
    }
}

pub(super) async fn download(
    client: &Client,
    request: RequestBuilder,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<bytes::Bytes>> + use<>> {
    Ok(stream::try_unfold(client.send(request).await?, async |mut response| {
        Ok(response
            .chunk()
            .await
            .context("the export broke off, and is incomplete")?
            .map(|chunk| (chunk, response)))
    }))
}
