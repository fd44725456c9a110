//! Where `fold` and `export` write.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use futures::{Stream, StreamExt};
use tempfile::TempPath;

use super::input::{is_dash, standard};
use crate::codec::Format;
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

/// A file that takes the place of the old one only once it is complete.
pub(crate) struct Replacement(Option<(TempPath, PathBuf)>);

impl Replacement {
    pub fn finish(self) -> anyhow::Result<()> {
        let Some((draft, target)) = self.0 else { return Ok(()) };
        let synced = File::open(&draft).and_then(|file| file.sync_all());
        synced
            .and_then(|()| Ok(draft.persist(&target)?))
            .with_context(|| format!("cannot write to {}", target.display()))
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
        let permissions = existing.map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let directory =
            target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft =
            tempfile::Builder::new().prefix(".docfold-").permissions(permissions).tempfile_in(directory);
        let (file, draft) = draft.with_context(|| format!("cannot write to {}", self.name()))?.into_parts();
        Ok((file, Replacement(Some((draft, target.to_owned())))))
    }

    fn truncated(&self) -> anyhow::Result<File> {
        let file = self.path().map_or_else(|| standard(io::stdout()), File::create);
        file.with_context(|| format!("cannot write to {}", self.name()))
    }
}

/// Writes all of `documents`, and returns how many there were.
pub(crate) async fn write_all(
    documents: impl Stream<Item = Result<Document>>,
    sink: &mut FileSink,
) -> Result<u64> {
    let mut documents = std::pin::pin!(documents);
    let (mut batch, mut bytes, mut count) = (Vec::new(), 0, 0);
    while let Some(document) = documents.next().await.transpose()? {
        bytes += document.size() + size_of::<Document>();
        count += 1;
        batch.push(document);
        if bytes >= BATCH_BYTES {
            sink.write(std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
    }
    sink.write(batch).await.map(|()| count)
}
