//! `docfold export`.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::Context;
use clap::Args;
use futures::{Stream, StreamExt, stream};

use super::client::Client;
use super::location::{Location, LocationArgs};
use super::output::{OutputArgs, write_all};
use super::settings::scratch;
use super::signals::Signals;
use super::{Ending, Usage, terminal};
use crate::adapters::kafka;
use crate::codec::{Decoder, ExportedJob, Format};
use crate::documents::{Documents, Limits};
use crate::runtime::blocking;

/// Write all documents, or all jobs
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold export --data state | zstd > backup.jsonl.zst
  docfold export --server http://127.0.0.1:7070 --jobs -o jobs.jsonl
  docfold export --brokers localhost:9092 --output-topic documents")]
pub(super) struct Export {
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
                self.lines(download(&client, "/v1/documents/export").await?, file).await
            }
            Location::ServerJobs(client) => {
                self.lines(download(&client, "/v1/jobs/export").await?, file).await
            }
            Location::Jobs(backend) => {
                let line = |record| anyhow::Ok(serde_json::to_string(&ExportedJob::from(record))? + "\n");
                self.lines(backend.export().map(|record| line(record?)), file).await
            }
        };
        if let Some(count) = count? {
            terminal::note(format_args!("exported {count} records"));
        }
        replacement.finish()
    }

    /// How many it wrote, or `None` if the reader of a pipe went away.
    async fn documents(&self, documents: Documents, file: File) -> anyhow::Result<Option<u64>> {
        let mut sink = self.output.sink(file)?;
        let written = write_all(documents.export(), &mut sink).await;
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
        let (mut pieces, mut writer, mut count, mut written) =
            (std::pin::pin!(pieces), BufWriter::new(file), 0, Ok(()));
        while written.is_ok()
            && let Some(piece) = pieces.next().await.transpose()?
        {
            count += memchr::memchr_iter(b'\n', piece.as_ref()).count() as u64;
            written = writer.write_all(piece.as_ref());
        }
        match written.and_then(|()| writer.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(None),
            written => written
                .map(|()| Some(count))
                .with_context(|| format!("cannot write to {}", self.output.name())),
        }
    }
}

async fn download(
    client: &Client,
    path: &str,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<bytes::Bytes>> + use<>> {
    Ok(stream::try_unfold(client.send(client.get(path)).await?, async |mut response| {
        Ok(response
            .chunk()
            .await
            .context("the export broke off, and is incomplete")?
            .map(|chunk| (chunk, response)))
    }))
}
