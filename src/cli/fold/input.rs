//! The input files of `fold` and `import`, with their rejects, progress and summary.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use async_trait::async_trait;
use clap::Args;
use indicatif::ProgressBar;
use itertools::Itertools;

use crate::cli::terminal::signals::Signals;
use crate::cli::terminal::stderr;
use crate::cli::{Ending, Usage};
use crate::codec::{Decoder, Format, Reject};
use crate::documents::{Delivery, Document, ImportOptions, Origin, Source, Summary};
use crate::file::FileSource;
use crate::file::inputs::files_in;
use crate::support::error::{Error, Result};

/// How many rejects are logged.
const LOGGED_REJECTS: u64 = 20;

#[derive(Args)]
pub(crate) struct InputArgs {
    /// Files or directories to read, plain, gzip or zstd; none or `-` means standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The input's format: jsonl or protobuf
    #[arg(long, value_name = "FORMAT", default_value = "jsonl")]
    pub format: Format,
    /// Append rejected records to this file, with their position, reason and original bytes
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
}

pub(crate) fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn name_of(path: &Path) -> String {
    if is_dash(path) { "standard input".into() } else { path.display().to_string() }
}

#[cfg(feature = "cli")]
pub(crate) fn open(path: &Path) -> anyhow::Result<Box<dyn io::Read + Send>> {
    if is_dash(path) {
        return Ok(Box::new(io::stdin()));
    }
    anyhow::ensure!(!path.is_dir(), "cannot read {}: it is a directory", path.display());
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
}

pub(crate) fn same_file(a: &Metadata, b: &Metadata) -> bool {
    a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// Standard input or output as an unbuffered file.
pub(crate) fn standard(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl InputArgs {
    fn paths(&self) -> Vec<&Path> {
        if self.files.is_empty() {
            vec![Path::new("-")]
        } else {
            self.files.iter().map(PathBuf::as_path).collect()
        }
    }

    /// As `paths`, with each directory's files in its place.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.paths().into_iter().map(files_in).flatten_ok().collect()
    }

    /// Fails if the rejects file or one of the `written` would be read as part of an input directory.
    pub fn refuse_inside<const N: usize>(&self, written: [Option<&Path>; N]) -> Result<(), Usage> {
        let directories: Vec<PathBuf> = self
            .files
            .iter()
            .filter(|path| path.is_dir())
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        for path in written.into_iter().chain([self.rejects.as_deref()]).flatten() {
            let parent = std::path::absolute(path).ok().and_then(|path| path.parent()?.canonicalize().ok());
            if parent.is_some_and(|parent| directories.iter().any(|directory| parent.starts_with(directory)))
            {
                return Err(Usage(format!(
                    "{} is inside a directory that is read; write elsewhere",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    /// Checks that every input is there, and that none is the rejects file or `output`.
    pub fn check(&self, output: Option<&Metadata>) -> anyhow::Result<Vec<Metadata>> {
        let rejects = self.rejects.as_ref().and_then(|path| path.metadata().ok());
        let check = |path: &Path| {
            let metadata = if is_dash(path) { standard(io::stdin())?.metadata() } else { path.metadata() };
            let metadata = metadata.with_context(|| format!("cannot read {}", path.display()))?;
            if output.into_iter().chain(&rejects).any(|written| same_file(written, &metadata)) {
                let name = name_of(path);
                return Err(
                    Usage(format!("{name} is both an input and an output; write to another file")).into()
                );
            }
            Ok(metadata)
        };
        self.files()?.iter().map(|path| check(path)).collect()
    }

    pub fn start(&self, decoder: Decoder, signals: Signals) -> anyhow::Result<Input> {
        let inputs = self.check(None)?;
        let total = inputs.iter().map(|input| input.is_file().then_some(input.len())).sum();
        let mut source = FileSource::builder(decoder);
        for path in self.paths() {
            source =
                if is_dash(path) { source.reader("standard input", io::stdin()) } else { source.file(path) };
        }
        source = source.on_reject(self.reject_writer()?);
        let typed = self.files.is_empty() && io::stdin().is_terminal();
        if typed {
            stderr::note("reading documents from the terminal; end with Ctrl-D");
        }
        let bar = if typed { ProgressBar::hidden() } else { stderr::progress(total) };
        Ok(Input {
            source: source.start()?,
            bar,
            signals,
            finite: inputs.iter().any(Metadata::is_file),
            stopped: false,
            import: None,
            skipped: 0,
        })
    }

    /// Logs rejects, and writes them to the rejects file if there is one.
    pub fn reject_writer(&self) -> anyhow::Result<impl FnMut(Reject) -> Result<()> + use<>> {
        let name = self.rejects.as_deref().unwrap_or(Path::new("")).display().to_string();
        let file = self
            .rejects
            .as_ref()
            .map(|path| File::options().append(true).create(true).open(path))
            .transpose();
        let (mut file, mut count) = (file.with_context(|| format!("cannot write to {name}"))?, 0);
        Ok(move |reject: Reject| {
            count += 1;
            if count <= LOGGED_REJECTS {
                tracing::warn!("rejected {reject}");
            } else if count == LOGGED_REJECTS + 1 && file.is_none() {
                tracing::warn!("further rejects are only counted; --rejects FILE keeps them all");
            } else if count == LOGGED_REJECTS + 1 {
                tracing::warn!("further rejects go only to {name}");
            }
            let Some(file) = &mut file else { return Ok(()) };
            let written = file.write_all((reject.to_json() + "\n").as_bytes());
            written.map_err(|error| Error::Adapter(format!("cannot write to {name}: {error}")))
        })
    }
}

/// A file source that shows progress, and ends early on a signal.
pub(crate) struct Input {
    pub source: FileSource,
    bar: ProgressBar,
    signals: Signals,
    /// Whether the input has an end of its own. For a pipe, a signal is the usual way to finish.
    finite: bool,
    stopped: bool,
    import: Option<ImportOptions>,
    skipped: u64,
}

impl Input {
    /// For a result that is wrong unless all of the input is in it, even if that is a pipe.
    pub fn needed_whole(self, whole: bool) -> Self {
        Self { finite: self.finite || whole, ..self }
    }

    #[cfg(feature = "cli")]
    pub fn imported_with(self, options: ImportOptions) -> Self {
        Self { import: Some(options), ..self }
    }

    /// The next documents to send elsewhere. Those that a fold would skip are counted and left out.
    #[cfg(feature = "cli")]
    pub async fn next_to_send(&mut self) -> Result<Option<Vec<Document>>> {
        while let Some(delivery) = self.receive().await? {
            let (skipped, rest): (Vec<_>, Vec<_>) =
                delivery.documents().iter().cloned().partition(Document::is_skipped);
            self.skipped += skipped.len() as u64;
            if !rest.is_empty() {
                return Ok(Some(rest));
            }
        }
        Ok(None)
    }

    /// The next documents, each with where it was read. They are none only at the end.
    pub async fn receive_located(&mut self) -> Result<Vec<(Document, Origin)>> {
        self.bar.set_position(self.source.bytes_read());
        tokio::select! {
            biased;
            () = self.signals.wait() => {
                self.stopped = true;
                self.source.stop();
                self.source.receive_located().await
            }
            located = self.source.receive_located() => located,
        }
    }

    /// The signal that left part of a file unread.
    pub fn interruption(&self) -> Option<u8> {
        self.signals.received().filter(|_| self.stopped && self.finite)
    }

    /// Prints the closing summary.
    pub fn finish(self, summary: Summary) -> Ending {
        self.finish_with(summary.rejected, |rejected| Summary { rejected, ..summary }.to_string())
    }

    /// Prints a closing line that is made from the number of rejects, those `refused` further on included.
    pub fn finish_with(self, refused: u64, line: impl FnOnce(u64) -> String) -> Ending {
        let rejected = refused + self.source.rejected();
        self.bar.finish_and_clear();
        let skipped = if self.skipped > 0 { format!(", skipped {}", self.skipped) } else { String::new() };
        stderr::note(line(rejected) + &skipped);
        match self.interruption() {
            Some(signal) => {
                stderr::note("stopped by a signal before the end of the input");
                Ending::Interrupted(signal)
            }
            None if rejected > 0 => Ending::SomeRejected,
            None => Ending::Done,
        }
    }
}

#[async_trait]
impl Source for Input {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        let located = self.receive_located().await?;
        let delivery = self.source.delivery_of(located);
        Ok(match self.import {
            Some(options) => delivery.map(|delivery| delivery.with_options(options)),
            None => delivery,
        })
    }
}
