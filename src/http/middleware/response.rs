//! Large answers, bounded in their sum, so that clients that do not read cannot fill the memory.

use std::sync::Arc;
use std::time::Duration;

use actix_web::body::SizedStream;
use actix_web::web::Bytes;
use actix_web::{HttpResponse, HttpResponseBuilder};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Answer;
use crate::support::error::{Error, Result};

pub(crate) const JSON: &str = "application/json";
pub(crate) const JSON_LINES: &str = "application/x-ndjson";

/// The bound on the unsent answers of one half together.
const UNSENT_BYTES: usize = 64 << 20;
/// actix-web copies each piece of a body into its own buffer, so pieces are small. An answer of one
/// piece is not counted, and is never refused.
const PIECE: usize = 64 << 10;
/// An answer's size is known only once it is loaded, so only this many are loaded at once.
const LOADS_AT_ONCE: usize = 4;
/// Each holds a few records of up to the largest size.
const EXPORTS_AT_ONCE: usize = 4;
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);

/// The room for the answers of one half.
pub(crate) struct Outbox {
    room: Arc<Semaphore>,
    loads: Semaphore,
    exports: Arc<Semaphore>,
}

/// An answer's bytes, which keep their room until the last of them has been passed on.
pub(crate) struct Admitted {
    bytes: Bytes,
    _room: Option<OwnedSemaphorePermit>,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            room: Arc::new(Semaphore::new(UNSENT_BYTES)),
            loads: Semaphore::new(LOADS_AT_ONCE),
            exports: Arc::new(Semaphore::new(EXPORTS_AT_ONCE)),
        }
    }

    /// Loads an answer. If there is no room for it, it is dropped, and loaded again once there is.
    pub async fn admit(&self, load: impl AsyncFn() -> Answer<Bytes>) -> Answer<Admitted> {
        let slot = tokio::time::timeout(ROOM_TIMEOUT, self.loads.acquire()).await;
        let slot =
            slot.map_err(|_| Error::Overloaded("too many reads are waiting for the storage".into()))?;
        let bytes = load().await?;
        let size = room_for(&bytes);
        if let Ok(admitted) = self.admit_loaded(bytes) {
            return Ok(admitted);
        }
        drop(slot);
        let room = tokio::time::timeout(ROOM_TIMEOUT, self.room.clone().acquire_many_owned(size)).await;
        let room = room.map_err(|_| no_room())?;
        Ok(Admitted { bytes: load().await?, _room: room.ok() })
    }

    /// For an answer that is too slow to load twice, or to keep others waiting. It is refused at once.
    pub fn admit_loaded(&self, bytes: Bytes) -> Result<Admitted> {
        if bytes.len() <= PIECE {
            return Ok(Admitted::small(bytes));
        }
        let room = self.room.clone().try_acquire_many_owned(room_for(&bytes)).map_err(|_| no_room())?;
        Ok(Admitted { bytes, _room: Some(room) })
    }

    pub fn place_for_export(&self) -> Result<ExportPlace> {
        let busy = |_| Error::Overloaded(format!("{EXPORTS_AT_ONCE} exports are under way already"));
        Ok(ExportPlace { _held: self.exports.clone().try_acquire_owned().map_err(busy)? })
    }
}

/// The right to send one answer of any length.
pub(crate) struct ExportPlace {
    _held: OwnedSemaphorePermit,
}

impl ExportPlace {
    /// `records` as JSON Lines.
    pub async fn export<T: Serialize + 'static>(
        self,
        records: impl Stream<Item = Result<T>> + 'static,
    ) -> Answer {
        self.export_lines(records.map(|record| json_line(&record?))).await
    }

    /// The first line is read before the answer begins, while a failure can still be explained.
    pub async fn export_lines(self, all: impl Stream<Item = Result<Bytes>> + 'static) -> Answer {
        let mut rest = Box::pin(all.fuse());
        let first = rest.next().await.transpose()?;
        let admit = move |line| {
            let _held = &self;
            Admitted::small(line)
        };
        Ok(lines(HttpResponse::Ok(), stream::iter(first.map(Ok)).chain(rest).map_ok(admit)))
    }
}

/// An answer that is larger than all the room takes all of it.
fn room_for(bytes: &Bytes) -> u32 {
    bytes.len().min(UNSENT_BYTES) as u32
}

fn no_room() -> Error {
    Error::Overloaded("too many large answers are still unread".into())
}

impl Admitted {
    /// For bytes that are few, or bounded in another way.
    pub fn small(bytes: Bytes) -> Self {
        Self { bytes, _room: None }
    }

    pub fn into_response(self, mut response: HttpResponseBuilder, content_type: &str) -> HttpResponse {
        response.content_type(content_type);
        if self.bytes.len() <= PIECE {
            return response.body(self.bytes);
        }
        response.body(SizedStream::new(self.bytes.len() as u64, self.into_pieces()))
    }

    fn into_pieces(self) -> impl Stream<Item = Result<Bytes>> {
        let mut rest = self;
        stream::iter(std::iter::from_fn(move || rest.next_piece().map(Ok)))
    }

    fn next_piece(&mut self) -> Option<Bytes> {
        (!self.bytes.is_empty()).then(|| self.bytes.split_to(self.bytes.len().min(PIECE)))
    }
}

pub(crate) fn json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(exactly_sized).map_err(|error| Error::Invalid(error.to_string()))
}

pub(crate) fn json_line(value: &impl Serialize) -> Result<Bytes> {
    let mut line = serde_json::to_vec(value).map_err(|error| Error::Invalid(error.to_string()))?;
    line.push(b'\n');
    Ok(exactly_sized(line))
}

/// A vector that has grown by doubling can hold twice what is counted for it.
fn exactly_sized(bytes: Vec<u8>) -> Bytes {
    bytes.into_boxed_slice().into()
}

/// JSON Lines. An error breaks the connection, so that a client cannot take a part for the whole.
pub(crate) fn lines(
    mut response: HttpResponseBuilder,
    lines: impl Stream<Item = Result<Admitted>> + 'static,
) -> HttpResponse {
    response.content_type(JSON_LINES).streaming(lines.map_ok(Admitted::into_pieces).try_flatten())
}
