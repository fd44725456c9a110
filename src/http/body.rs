//! Request bodies, bounded in size, in time and in their sum.

use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Payload};
use futures::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::api::State;
use super::problem::{Answer, Problem};
use crate::error::Error;

/// The bound on all bodies in memory together.
pub(super) const BUFFERED_BYTES: usize = 256 << 20;

/// A body has this long, and a second more for each `SLOWEST_RATE` bytes that have come.
const GRACE: Duration = Duration::from_secs(10);
const SLOWEST_RATE: usize = 32 << 10;
/// One buffer that doubles would take several times the limit before a body is refused.
const PIECE: usize = 256 << 10;

pub(super) struct Body {
    pub bytes: Bytes,
    /// Keep it until the bytes have been dealt with.
    pub _permit: Option<OwnedSemaphorePermit>,
}

/// Reads a body of at most `limit` bytes. One that announces more is refused unread.
pub(super) async fn read(
    state: &State,
    request: &HttpRequest,
    mut payload: Payload,
    limit: usize,
    too_large: impl Fn() -> Error,
) -> Answer<Body> {
    state.accepting()?;
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if header(header::CONTENT_LENGTH)
        .and_then(|length| length.parse::<u64>().ok())
        .is_some_and(|length| length > limit as u64)
    {
        return Err(too_large().into());
    }
    if header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the body without a Content-Encoding",
        ));
    }
    let (started, mut held) = (Instant::now(), None::<OwnedSemaphorePermit>);
    let (mut pieces, mut last, mut length) = (Vec::new(), Vec::new(), 0);
    loop {
        let deadline = started + GRACE + Duration::from_secs((length / SLOWEST_RATE) as u64);
        let chunk = timeout_at(deadline, payload.next()).await;
        let Some(chunk) =
            chunk.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        else {
            pieces.push(last);
            return Ok(Body { bytes: pieces.concat().into(), _permit: held });
        };
        let chunk = chunk.map_err(|error| Problem::invalid(format!("cannot read the body: {error}")))?;
        if length + chunk.len() > limit {
            return Err(too_large().into());
        }
        // Waiting here could deadlock bodies that each hold a part. One alone may take everything.
        let wanted = chunk.len().min(BUFFERED_BYTES.saturating_sub(length));
        let busy = |_| Error::Overloaded("too many large requests are under way".into());
        let permit = state.buffers.clone().try_acquire_many_owned(wanted as u32).map_err(busy)?;
        match &mut held {
            Some(held) => held.merge(permit),
            None => held = Some(permit),
        }
        length += chunk.len();
        last.extend_from_slice(&chunk);
        if last.len() >= PIECE {
            pieces.push(std::mem::take(&mut last));
        }
    }
}
