//! Request bodies, bounded in size, in time and in their sum.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Payload};
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::problem::{Answer, Problem};
use crate::error::{Error, Result};

/// The bound on all bodies in memory together.
const BUFFERED_BYTES: usize = 256 << 20;

/// A body has this long, and a second more for each `SLOWEST_RATE` bytes that have come.
const GRACE: Duration = Duration::from_secs(10);
const SLOWEST_RATE: usize = 32 << 10;
/// A body is collected in pieces of this size. One buffer that grows by doubling would take several
/// times the limit before the body is refused.
const PIECE: usize = 256 << 10;

/// The room for request bodies.
pub(super) struct Inbox(Arc<Semaphore>);

/// It keeps its room until it is dropped.
pub(super) struct RequestBody {
    pub bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl Inbox {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(BUFFERED_BYTES)))
    }

    /// Reads a body of at most `limit` bytes. One that announces more is refused unread.
    pub async fn read(
        &self,
        request: &HttpRequest,
        mut payload: Payload,
        limit: usize,
        too_large: impl Fn() -> Error,
    ) -> Answer<RequestBody> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let announced = header(header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok());
        if announced.is_some_and(|length| length > limit as u64) {
            return Err(too_large().into());
        }
        if header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send the body without a Content-Encoding",
            ));
        }
        let started = Instant::now();
        let mut room = self.take_room(0)?;
        let (mut full_pieces, mut piece, mut length) = (Vec::new(), Vec::new(), 0);
        while let Some(chunk) = next_chunk(&mut payload, started, length).await? {
            if length + chunk.len() > limit {
                return Err(too_large().into());
            }
            // A body that is larger than all the room takes all of it, and is still let in.
            room.merge(self.take_room(chunk.len().min(BUFFERED_BYTES.saturating_sub(length)))?);
            length += chunk.len();
            piece.extend_from_slice(&chunk);
            if piece.len() >= PIECE {
                full_pieces.push(std::mem::take(&mut piece));
            }
        }
        full_pieces.push(piece);
        Ok(RequestBody { bytes: full_pieces.concat().into(), _room: room })
    }

    /// It never waits, because bodies that each hold a part of the room would wait for each other.
    fn take_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let room = self.0.clone().try_acquire_many_owned(bytes as u32);
        room.map_err(|_| Error::Overloaded("too many large requests are under way".into()))
    }
}

async fn next_chunk(payload: &mut Payload, started: Instant, received: usize) -> Answer<Option<Bytes>> {
    let deadline = started + GRACE + Duration::from_secs((received / SLOWEST_RATE) as u64);
    let Ok(chunk) = timeout_at(deadline, payload.next()).await else {
        return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"));
    };
    chunk.transpose().map_err(|error| Problem::invalid(format!("cannot read the body: {error}")))
}
