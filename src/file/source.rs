//! Reads inputs on a thread of its own, and hands over whatever is ready.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use futures::executor::block_on;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::inputs::{Input, Opened};
use crate::codec::{Decoder, Format, Reader, Reject};
use crate::documents::{Delivery, Origin, Source, weight};
use crate::model::{Command, Document};
use crate::support::error::{Error, Result};
use crate::support::log_sampler::LogSampler;
use crate::support::runtime::spawn_thread;

/// The bound on documents that are read and not yet received, and so on one delivery.
const READ_AHEAD: usize = 4 << 20;

type OnReject = Box<dyn FnMut(Reject) -> Result<()> + Send>;

/// The inputs of a [`FileSource`], which it reads in the order they are added.
#[must_use]
pub struct FileSourceBuilder {
    decoder: Decoder,
    inputs: Vec<Input>,
    on_reject: OnReject,
}

/// Documents that were read together, and the room that they take until they are received.
struct Parcel {
    documents: Vec<(Document, Origin)>,
    room: usize,
}

impl FileSourceBuilder {
    /// Adds a file, which is opened when its turn comes. A directory stands for its files at any depth, in the
    /// order of their names, without those whose names start with `.` or `_`.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(Input::Path(path.into()));
        self
    }

    /// Adds a stream, with the name that messages give it.
    pub fn reader(mut self, name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        self.inputs.push(Input::Stream(name.into(), Box::new(reader)));
        self
    }

    /// Receives each rejected record, on the reading thread or the folding one. By default it is logged.
    pub fn on_reject(self, on_reject: impl FnMut(Reject) -> Result<()> + Send + 'static) -> Self {
        Self { on_reject: Box::new(on_reject), ..self }
    }

    /// Starts reading.
    pub fn start(self) -> Result<FileSource> {
        let (sender, queue) = mpsc::unbounded_channel();
        let Self { decoder, inputs, on_reject } = self;
        let inputs: Vec<Input> =
            inputs.into_iter().map(|input| input.expand(&decoder)).flatten_ok().try_collect()?;
        let shared = Arc::new(ReadingState {
            names: inputs.iter().map(Input::name).collect(),
            format: decoder.format,
            on_reject: Mutex::new(on_reject),
            room: Semaphore::new(READ_AHEAD),
            bytes: 0.into(),
            rejected: 0.into(),
        });
        let command = decoder.command();
        let source = FileSource { queue, shared: shared.clone(), command, failure: None };
        spawn_thread("reader", move || {
            let result = crate::support::error::catch_panic(|| read_all(inputs, &decoder, &shared, &sender));
            if let Err(error) = result.map_err(Error::Panicked).flatten() {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(source)
    }
}

fn read_all(
    inputs: Vec<Input>,
    decoder: &Decoder,
    shared: &Arc<ReadingState>,
    queue: &mpsc::UnboundedSender<Result<Parcel>>,
) -> Result<()> {
    for (index, input) in inputs.into_iter().enumerate() {
        let is_member = matches!(input, Input::Member(_));
        let Opened { bytes, may_pause } = input.open()?;
        let mut reader =
            Reader::new(shared.names[index].clone(), Counted(bytes, shared.clone()), decoder.clone())?;
        if is_member {
            reader = reader.trusting_its_keys();
        }
        loop {
            let records = if may_pause { reader.next_alone()? } else { reader.next_batch()? };
            if records.is_empty() {
                break;
            }
            let mut documents = Vec::with_capacity(records.len());
            for (position, record) in records {
                match record {
                    Ok(document) => documents.push((document, (index, position))),
                    Err(reject) => shared.set_aside(reject)?,
                }
            }
            if !documents.is_empty() {
                let room =
                    documents.iter().map(|(document, _)| weight(document)).sum::<usize>().min(READ_AHEAD);
                block_on(shared.room.acquire_many(room as u32)).map_err(|_| Error::Stopping)?.forget();
                queue.send(Ok(Parcel { documents, room })).map_err(|_| Error::Stopping)?;
            }
        }
    }
    Ok(())
}

struct ReadingState {
    /// Those of the inputs.
    names: Vec<String>,
    format: Format,
    on_reject: Mutex<OnReject>,
    room: Semaphore,
    bytes: AtomicU64,
    rejected: AtomicU64,
}

impl ReadingState {
    fn set_aside(&self, reject: Reject) -> Result<()> {
        self.on_reject.lock()(reject)?;
        self.rejected.fetch_add(1, Relaxed);
        Ok(())
    }
}

struct Counted(Box<dyn Read + Send>, Arc<ReadingState>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.bytes.fetch_add(read as u64, Relaxed);
        Ok(read)
    }
}

/// Documents from files and pipes, plain or compressed with gzip or zstd.
///
/// A delivery holds whatever has been read so far, so a pause in the input delays nothing. With a
/// decoder that reads FirstFetchTime, deliveries are imports.
pub struct FileSource {
    queue: mpsc::UnboundedReceiver<Result<Parcel>>,
    shared: Arc<ReadingState>,
    command: Command,
    /// Reported once the documents before it have been delivered.
    failure: Option<Error>,
}

impl FileSource {
    /// A source with no inputs yet.
    pub fn builder(decoder: Decoder) -> FileSourceBuilder {
        let sampler = LogSampler::default();
        let log = move |reject| {
            if sampler.admits("rejects") {
                tracing::warn!("rejected {reject}");
            }
            Ok(())
        };
        FileSourceBuilder { decoder, inputs: Vec::new(), on_reject: Box::new(log) }
    }

    /// How many bytes have been read, before decompression.
    pub fn bytes_read(&self) -> u64 {
        self.shared.bytes.load(Relaxed)
    }

    /// How many records have been rejected, by the decoder or by their pages. A fold's summary leaves them out.
    pub fn rejected(&self) -> u64 {
        self.shared.rejected.load(Relaxed)
    }

    /// Ends the stream after the documents that have been read already.
    pub fn stop(&mut self) {
        self.queue.close();
    }
}

impl FileSource {
    /// The documents that are ready, each with where it was read. They are none only at the end.
    pub(crate) async fn receive_located(&mut self) -> Result<Vec<(Document, Origin)>> {
        let mut ready = Vec::new();
        self.queue.recv_many(&mut ready, usize::MAX).await;
        let mut documents = Vec::new();
        for parcel in ready {
            match parcel {
                Ok(parcel) => {
                    self.shared.room.add_permits(parcel.room);
                    documents.extend(parcel.documents);
                }
                Err(error) => self.failure = Some(error),
            }
        }
        self.failure.take_if(|_| documents.is_empty()).map_or(Ok(documents), Err)
    }

    /// Sets aside a valid update that its page has rejected.
    pub(crate) fn rejecter(&self) -> impl Fn(Origin, &Document, Error) -> Result<()> + Send + use<> {
        let shared = self.shared.clone();
        move |(input, position), update, reason| {
            shared.set_aside(Reject::of_update(
                &shared.names[input],
                position,
                update,
                &reason,
                shared.format,
            ))
        }
    }

    /// What `receive_located` has given, as a delivery.
    pub(crate) fn delivery_of(&self, located: Vec<(Document, Origin)>) -> Option<Delivery> {
        let (documents, origins): (Vec<Document>, Vec<Origin>) = located.into_iter().unzip();
        let reject = self.rejecter();
        let delivery = (!documents.is_empty()).then(|| Delivery::of(documents, self.command))?;
        Some(delivery.on_reject(move |index, update, reason| reject(origins[index], update, reason)))
    }
}

impl Drop for FileSource {
    fn drop(&mut self) {
        self.shared.room.close();
    }
}

#[async_trait]
impl Source for FileSource {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        let located = self.receive_located().await?;
        Ok(self.delivery_of(located))
    }
}
