//! Where `fold` and `export` write.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use async_trait::async_trait;
use atomic_write_file::AtomicWriteFile;
use clap::Args;
use futures::{Stream, TryStreamExt};

use super::input::{is_dash, standard};
use crate::codec::Format;
use crate::documents::{Output, Sink};
use crate::file::FileSink;
use crate::model::Document;
use crate::support::error::Result;

const BATCH_BYTES: usize = 1 << 20;

#[derive(Args)]
pub(crate) struct OutputArgs {
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The output's format: jsonl or protobuf
    #[arg(long, value_name = "FORMAT", default_value = "jsonl")]
    pub output_format: Format,
}

/// A file that takes the place of the old one only once it is complete. Until then it has no name, so not even a
/// kill leaves it behind.
pub(crate) struct Replacement(Option<(AtomicWriteFile, PathBuf)>);

impl Replacement {
    pub fn finish(self) -> anyhow::Result<()> {
        let Some((draft, target)) = self.0 else { return Ok(()) };
        draft.commit().with_context(|| format!("cannot write to {}", target.display()))
    }
}

impl OutputArgs {
    #[cfg(feature = "cli")]
    pub fn json_lines(output: Option<PathBuf>) -> Self {
        Self { output, output_format: Format::Json }
    }
    pub fn path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| !is_dash(path))
    }

    pub fn name(&self) -> String {
        self.path().map_or("standard output".into(), |path| path.display().to_string())
    }

    /// The output as it is now, if it exists.
    pub fn metadata(&self) -> Option<Metadata> {
        self.path().map_or_else(|| standard(io::stdout())?.metadata(), Path::metadata).ok()
    }

    /// For outputs that will never be emitted again: appended, and synced before state is stored.
    pub fn durable(&self) -> anyhow::Result<FileSink> {
        Ok(match self.path() {
            Some(path) => FileSink::append(path, self.output_format)?,
            None => FileSink::synced(self.name(), standard(io::stdout())?, self.output_format)?,
        })
    }

    pub fn streaming(&self) -> anyhow::Result<FileSink> {
        self.sink(self.truncated()?)
    }

    pub fn sink(&self, file: File) -> anyhow::Result<FileSink> {
        Ok(FileSink::new(self.name(), file, self.output_format)?)
    }

    /// For a result that is only of use whole.
    pub fn whole(&self) -> anyhow::Result<(File, Replacement)> {
        let existing = self.path().and_then(|path| path.symlink_metadata().ok());
        let Some(target) = self.path().filter(|_| existing.as_ref().is_none_or(Metadata::is_file)) else {
            return Ok((self.truncated()?, Replacement(None)));
        };
        let opened =
            AtomicWriteFile::open(target).and_then(|draft| Ok((draft.as_file().try_clone()?, draft)));
        let (file, draft) = opened.with_context(|| format!("cannot write to {}", self.name()))?;
        Ok((file, Replacement(Some((draft, target.to_owned())))))
    }

    fn truncated(&self) -> anyhow::Result<File> {
        let file = self.path().map_or_else(|| standard(io::stdout()), File::create);
        file.with_context(|| format!("cannot write to {}", self.name()))
    }
}

/// Collects documents into batches that are worth a write.
#[derive(Default)]
pub(super) struct Batcher {
    batch: Vec<Document>,
    bytes: usize,
    /// All that have been added.
    pub count: u64,
}

impl Batcher {
    /// Returns the batch once it is full.
    pub fn add(&mut self, document: Document) -> Option<Vec<Document>> {
        self.bytes += document.size() + size_of::<Document>();
        self.count += 1;
        self.batch.push(document);
        if self.bytes < BATCH_BYTES {
            return None;
        }
        self.bytes = 0;
        Some(std::mem::take(&mut self.batch))
    }

    pub fn rest(self) -> Vec<Document> {
        self.batch
    }
}

/// Writes all of `documents`, and returns how many there were.
pub(crate) async fn write_all(
    documents: impl Stream<Item = Result<Document>>,
    sink: &mut FileSink,
) -> Result<u64> {
    let mut documents = std::pin::pin!(documents);
    let (mut batcher, mut full) = (Batcher::default(), Some(Vec::new()));
    // One batch is written while the next is read.
    while let Some(batch) = full {
        let next = async {
            while let Some(document) = documents.try_next().await? {
                if let Some(batch) = batcher.add(document) {
                    return Ok(Some(batch));
                }
            }
            Ok(None)
        };
        let (written, next) = tokio::join!(sink.write(batch), next);
        full = written.and(next)?;
    }
    let count = batcher.count;
    sink.write(batcher.rest()).await.map(|()| count)
}

/// A sink for commands that want only the stored state.
pub(crate) struct Discard;

#[async_trait]
impl Sink for Discard {
    async fn publish(&mut self, _: Vec<Output>) -> Result<()> {
        Ok(())
    }
}
