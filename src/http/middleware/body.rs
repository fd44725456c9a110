//! Request bodies, bounded in size, in time and in their sum.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Payload};
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::problem::{Answer, Problem};
use crate::codec::stream::decompress::{gunzip, unzstd};
use crate::support::error::{Error, Result};
use crate::support::runtime::blocking;

/// The bound on the bodies that are arriving, or waiting to be worked on.
const ARRIVING_BYTES: usize = 96 << 20;
/// The bound on the bodies that are being worked on, with their copies.
const WORKING_BYTES: usize = 160 << 20;
/// A body is also held as its text, as a job's payload, and as each of the two is stored.
const COPIES: usize = 5;
/// A body up to this size counts with its copies as it arrives, so that it waits for no large one.
const SMALL_BODY: usize = 64 << 10;
const WORKING_PATIENCE: Duration = Duration::from_secs(30);

/// A body has this long, and a second more for each `SLOWEST_RATE` bytes that have come.
const GRACE: Duration = Duration::from_secs(10);
const SLOWEST_RATE: usize = 32 << 10;
/// A body is collected in pieces of this size. One buffer that grows by doubling would take several
/// times the limit before the body is refused.
const PIECE: usize = 256 << 10;

/// The room for request bodies.
pub(crate) struct Inbox {
    arriving: Arc<Semaphore>,
    working: Arc<Semaphore>,
}

/// It keeps its room until it is dropped.
pub(crate) struct RequestBody {
    pub bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

/// A body that has come, and waits to be worked on.
struct Arrived {
    pieces: Vec<Vec<u8>>,
    length: usize,
    room: OwnedSemaphorePermit,
}

type Content = Box<dyn Read + Send>;
type Decompress = fn(Cursor<Vec<u8>>) -> io::Result<Content>;

impl Inbox {
    pub fn new() -> Self {
        Self {
            arriving: Arc::new(Semaphore::new(ARRIVING_BYTES)),
            working: Arc::new(Semaphore::new(WORKING_BYTES)),
        }
    }

    /// Reads a body of at most `limit` bytes, before and after any decompression. One that announces more is
    /// refused unread.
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
        let decompress = decompressor(header(header::CONTENT_ENCODING))?;
        let started = Instant::now();
        let mut body = self
            .collect(async |length| next_chunk(&mut payload, started, length).await, limit, &too_large)
            .await?;
        if let Some(decompress) = decompress {
            let Arrived { pieces, room: _kept_meanwhile, .. } = body;
            let mut content = Some(decompress(Cursor::new(pieces.concat())).map_err(unreadable)?);
            drop(pieces);
            body = self.collect(async |_| next_piece(&mut content).await, limit, &too_large).await?;
        }
        let Arrived { pieces, length, mut room } = body;
        if length <= SMALL_BODY {
            room.merge(self.take_room(length * (COPIES - 1))?);
        } else {
            room = self.await_working_room(length).await?;
        }
        Ok(RequestBody { bytes: pieces.concat().into(), _room: room })
    }

    /// `next` is told how many bytes have come so far.
    async fn collect(
        &self,
        mut next: impl AsyncFnMut(usize) -> Answer<Option<Bytes>>,
        limit: usize,
        too_large: impl Fn() -> Error,
    ) -> Answer<Arrived> {
        let mut room = self.take_room(0)?;
        let (mut pieces, mut piece, mut length) = (Vec::new(), Vec::new(), 0);
        while let Some(chunk) = next(length).await? {
            if length + chunk.len() > limit {
                return Err(too_large().into());
            }
            // A body that is larger than all the room takes all of it, and is still let in.
            room.merge(self.take_room(chunk.len().min(ARRIVING_BYTES.saturating_sub(length)))?);
            length += chunk.len();
            piece.extend_from_slice(&chunk);
            if piece.len() >= PIECE {
                pieces.push(std::mem::take(&mut piece));
            }
        }
        pieces.push(piece);
        Ok(Arrived { pieces, length, room })
    }

    /// It never waits, because bodies that each hold a part of the room would wait for each other.
    fn take_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.arriving.clone().try_acquire_many_owned(bytes as u32).map_err(|_| too_many())
    }

    async fn await_working_room(&self, length: usize) -> Result<OwnedSemaphorePermit> {
        let bytes = length.saturating_mul(COPIES).min(WORKING_BYTES);
        let room = timeout(WORKING_PATIENCE, self.working.clone().acquire_many_owned(bytes as u32)).await;
        room.ok().and_then(Result::ok).ok_or_else(too_many)
    }
}

fn decompressor(encoding: Option<&str>) -> Answer<Option<Decompress>> {
    match encoding.map(str::to_ascii_lowercase).as_deref() {
        None | Some("identity") => Ok(None),
        Some("gzip" | "x-gzip") => Ok(Some(|body| Ok(gunzip(body)))),
        Some("zstd") => Ok(Some(unzstd)),
        Some(_) => {
            Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the Content-Encoding may be gzip or zstd"))
        }
    }
}

/// Decompresses a little more of `content`, on another thread.
async fn next_piece(content: &mut Option<Content>) -> Answer<Option<Bytes>> {
    let Some(mut rest) = content.take() else { return Ok(None) };
    let read = move || {
        let mut piece = Vec::new();
        rest.by_ref().take(PIECE as u64).read_to_end(&mut piece).map_err(unreadable)?;
        Ok((piece, rest))
    };
    let (piece, rest) = blocking(read).await?;
    *content = (piece.len() == PIECE).then_some(rest);
    Ok(Some(piece.into()))
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot read the body: {error}"))
}

fn too_many() -> Error {
    Error::Overloaded("too many large requests are under way".into())
}

pub(crate) async fn next_chunk(
    payload: &mut Payload,
    started: Instant,
    received: usize,
) -> Answer<Option<Bytes>> {
    let deadline = started + GRACE + Duration::from_secs((received / SLOWEST_RATE) as u64);
    let Ok(chunk) = timeout_at(deadline, payload.next()).await else {
        return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"));
    };
    chunk.transpose().map_err(|error| unreadable(error).into())
}
