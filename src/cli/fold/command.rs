//! `docfold fold`.

use std::io;
use std::path::Path;

use async_trait::async_trait;
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};

use super::input::{Input, InputArgs};
use super::output::{OutputArgs, write_all};
use crate::cli::settings::{RecordSettings, StorageSettings};
use crate::cli::terminal::signals::Signals;
use crate::cli::{Ending, Usage};
use crate::documents::{Delivery, Documents, Output, Sink, Source, Summary};
use crate::service::delivery::log::StoreLog;
use crate::support::error::{Error, Result};
use crate::support::sorted_set::SortedSet;

const URL_SET_BYTES: usize = 16 << 20;
/// Each may hold a record of the largest size.
const LOOKUPS_AT_ONCE: usize = 16;

/// Fold files or standard input to standard output
///
/// Writes a document each time an update changes it: with its newest text and its original
/// publication date. Without --data, state lasts for this run only.
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold fold updates.jsonl.gz > folded.jsonl
  docfold fold --final monday.jsonl tuesday.jsonl
  crawler | docfold fold --data state -o folded.jsonl --rejects rejects.jsonl")]
pub(crate) struct Fold {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// Write each Url that the input names once, as it ends up
    #[arg(long = "final")]
    only_final: bool,
    #[command(flatten)]
    storage: StorageSettings,
    #[command(flatten)]
    records: RecordSettings,
}

impl Fold {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let signals = Signals::listen()?;
        self.input.check(self.output.metadata().as_ref())?;
        self.input.refuse_inside([self.output.path(), self.storage.data.as_deref()])?;
        let absolute = |path: Option<&Path>| {
            path.and_then(|path| path.canonicalize().or(std::path::absolute(path)).ok())
        };
        if absolute(self.output.path())
            .is_some_and(|output| Some(output) == absolute(self.input.rejects.as_deref()))
        {
            return Err(Usage("-o and --rejects name the same file".into()).into());
        }
        let builder = self.storage.documents(self.records.limits()?);
        let scratch;
        let (documents, directory) = match &self.storage.data {
            Some(data) => {
                let documents = builder.open(data).await?;
                StoreLog::of(&documents).keep_for_new_queues().await?;
                (documents, data.as_path())
            }
            None => {
                scratch = crate::cli::settings::scratch()?;
                (builder.open_cache(scratch.path(), "this run's input".into()).await?, scratch.path())
            }
        };
        let ending = if self.only_final {
            self.write_final(&documents, directory, signals).await
        } else {
            self.write_changes(&documents, signals).await
        };
        let closed = documents.close().await;
        ending.and_then(|ending| Ok(closed.map(|()| ending)?))
    }

    fn start_input(&self, signals: Signals) -> anyhow::Result<Input> {
        self.input.start(self.records.decoder(self.input.format)?, signals)
    }

    async fn write_changes(&self, documents: &Documents, signals: Signals) -> anyhow::Result<Ending> {
        let mut sink =
            if self.storage.data.is_some() { self.output.durable()? } else { self.output.streaming()? };
        let mut input = self.start_input(signals)?;
        match documents.pump(&mut input, &mut sink).await {
            Err(_) if sink.is_broken_pipe() => Ok(Ending::Done),
            summary => Ok(input.finish(summary?)),
        }
    }

    async fn write_final(
        &self,
        documents: &Documents,
        directory: &Path,
        signals: Signals,
    ) -> anyhow::Result<Ending> {
        let (file, replacement) = self.output.whole()?;
        let mut sink = self.output.sink(file)?;
        let urls = SortedSet::new(directory, URL_SET_BYTES).map_err(spill_error)?;
        let mut noted =
            Noted { input: self.start_input(signals)?.needed_whole(self.output.path().is_some()), urls };
        let summary: Summary = documents.pump(&mut noted, &mut Discard).await?;
        let Noted { input, urls } = noted;
        if input.interruption().is_none() {
            let lookups = stream::iter(urls.sorted().map_err(spill_error)?)
                .map(async |url| documents.get(&url.map_err(spill_error)?).await);
            let finals = lookups.buffered(LOOKUPS_AT_ONCE).try_filter_map(async |document| Ok(document));
            match write_all(finals, &mut sink).await {
                Err(_) if sink.is_broken_pipe() => return Ok(Ending::Done),
                written => {
                    crate::cli::terminal::stderr::note(format_args!("wrote {} final documents", written?))
                }
            }
            replacement.finish()?;
        }
        Ok(input.finish(summary))
    }
}

fn spill_error(error: io::Error) -> Error {
    Error::Storage(format!("cannot keep the list of Urls for --final: {error}"))
}

/// A source that notes the Urls that pass through it.
struct Noted {
    input: Input,
    urls: SortedSet,
}

#[async_trait]
impl Source for Noted {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        let delivery = self.input.receive().await?;
        let mut documents = delivery.iter().flat_map(Delivery::documents);
        documents.try_for_each(|document| self.urls.insert(document.url())).map_err(spill_error)?;
        Ok(delivery)
    }
}

/// A sink for commands that want only the stored state.
pub(crate) struct Discard;

#[async_trait]
impl Sink for Discard {
    async fn publish(&mut self, _: Vec<Output>) -> Result<()> {
        Ok(())
    }
}
