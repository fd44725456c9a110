//! Writes documents on a thread of its own, so that a slow reader blocks no executor.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc;

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::append::open_to_append;
use crate::codec::Format;
use crate::documents::Sink;
use crate::model::{Document, Output};
use crate::support::error::{Error, Result};
use crate::support::runtime::spawn_thread;

const WRITE_SIZE: usize = 256 << 10;

/// Documents to a file or a pipe.
pub struct FileSink {
    name: String,
    /// Holds one request at most, because `write` waits for the answer.
    requests: mpsc::Sender<(Vec<Document>, oneshot::Sender<io::Result<()>>)>,
    broken_pipe: bool,
}

impl FileSink {
    /// Writes to `writer`, which messages call `name`, and flushes it after each batch.
    pub fn new(
        name: impl Into<String>,
        mut writer: impl Write + Send + 'static,
        format: Format,
    ) -> Result<Self> {
        let (requests, queue) = mpsc::channel::<(Vec<Document>, oneshot::Sender<_>)>();
        spawn_thread("writer", move || {
            let mut buffer = Vec::new();
            for (documents, reply) in queue {
                let _ = reply.send(write_all(&documents, format, &mut buffer, &mut writer));
            }
        })?;
        Ok(Self { name: name.into(), requests, broken_pipe: false })
    }

    /// As [`new`](Self::new), and puts each batch on stable storage if `file` is a regular file.
    pub(crate) fn synced(name: impl Into<String>, file: File, format: Format) -> Result<Self> {
        if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            Self::new(name, Synced(file), format)
        } else {
            Self::new(name, file, format)
        }
    }

    /// Appends to the file at `path`, after trimming a record that a crash has torn, and syncs each
    /// batch. A file that ends in anything else is refused.
    pub fn append(path: impl AsRef<Path>, format: Format) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        match open_to_append(path.as_ref(), format) {
            Ok(file) => Self::synced(name, file, format),
            Err(error) => Err(Error::Adapter(format!("cannot append to {name}: {error}"))),
        }
    }

    /// Writes `documents`.
    pub async fn write(&mut self, documents: Vec<Document>) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send((documents, reply));
        answer.await?.map_err(|error| {
            self.broken_pipe = error.kind() == io::ErrorKind::BrokenPipe;
            Error::Adapter(format!("cannot write to {}: {error}", self.name))
        })
    }

    /// Whether the last failure was that the reader of a pipe had gone.
    #[cfg_attr(not(feature = "cli-fold"), allow(dead_code))]
    pub(crate) fn is_broken_pipe(&self) -> bool {
        self.broken_pipe
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        self.write(outputs.into_iter().map(|output| output.document).collect()).await
    }
}

fn write_all(
    documents: &[Document],
    format: Format,
    buffer: &mut Vec<u8>,
    writer: &mut impl Write,
) -> io::Result<()> {
    buffer.clear();
    for document in documents {
        format.encode_framed(document, buffer);
        if buffer.len() >= WRITE_SIZE {
            writer.write_all(buffer)?;
            buffer.clear();
        }
    }
    writer.write_all(buffer)?;
    writer.flush()
}

struct Synced(File);

impl Write for Synced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.sync_data()
    }
}
