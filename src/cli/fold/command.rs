//! `docfold fold`.

use std::path::Path;

use clap::Args;

use super::finals;
use super::input::{Input, InputArgs};
use super::output::OutputArgs;
use crate::cli::settings::{RecordSettings, StorageSettings};
use crate::cli::terminal::signals::Signals;
use crate::cli::terminal::stderr;
use crate::cli::{Ending, Usage};
use crate::documents::Documents;
use crate::service::delivery::log::StoreLog;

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
        let documents = match &self.storage.data {
            Some(data) => {
                let documents = builder.open(data).await?;
                StoreLog::of(&documents).keep_for_new_queues().await?;
                documents
            }
            None if self.only_final => return self.write_final(None, signals).await,
            None => {
                scratch = crate::cli::settings::scratch()?;
                builder.open_cache(scratch.path(), "this run's input".into()).await?
            }
        };
        let ending = if self.only_final {
            self.write_final(Some(&documents), signals).await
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

    /// `documents` are those of --data.
    async fn write_final(&self, documents: Option<&Documents>, signals: Signals) -> anyhow::Result<Ending> {
        let (file, replacement) = self.output.whole()?;
        let mut sink = self.output.sink(file)?;
        let mut input = self.start_input(signals)?.needed_whole(self.output.path().is_some());
        let written = match documents.zip(self.storage.data.as_deref()) {
            Some((documents, data)) => finals::by_lookups(&mut input, documents, data, &mut sink).await,
            None => finals::by_sorting(&mut input, &self.storage, &mut sink).await,
        };
        if sink.is_broken_pipe() {
            return Ok(Ending::Done);
        }
        let (summary, count) = written?;
        if input.interruption().is_none() {
            stderr::note(format_args!("wrote {}", stderr::counted(count, "final document")));
            replacement.finish()?;
        }
        Ok(match summary {
            Some(summary) => input.finish(summary),
            None => input.finish_with(0, |_| "nothing was folded".into()),
        })
    }
}
