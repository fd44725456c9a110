//! The routes that back up and restore a whole deployment.

use std::io::Cursor;

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::TryStreamExt;

use crate::codec::JsonFrames;
use crate::codec::backup::{BackupLine, LONGEST_LINE};
use crate::http::api::State;
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::Query;
use crate::http::middleware::response::JSON_LINES;
use crate::support::error::Error;

const MAX_LINES: usize = 10_000;

/// Back up the documents, the jobs, and what each queue has been given
#[utoipa::path(get, path = "/v1/backup", operation_id = "back_up",
    responses((status = 200, description = "One record a line. The last line says that it is complete.", content_type = JSON_LINES)),
)]
pub(crate) async fn backup(state: Data<State>, _: Query) -> Answer {
    let place = state.document_answers.place_for_export()?;
    place.export_lines(state.service()?.backup().await?.map_ok(|line| line.encode().into())).await
}

/// Restore the next lines of a backup
///
/// Send up to 10,000 at a time, in their order. It is safe to repeat.
#[utoipa::path(post, path = "/v1/restore", operation_id = "restore",
    request_body(description = "Lines of a backup", content((String = JSON_LINES), (String = "text/plain"))),
    responses((status = 204, description = "They are stored")),
)]
pub(crate) async fn restore(state: Data<State>, _: Query, request: HttpRequest, payload: Payload) -> Answer {
    let too_large = || {
        Error::TooLarge(format!("the request is over the limit of {LONGEST_LINE} bytes or {MAX_LINES} lines"))
    };
    let (service, body) =
        (state.service()?, state.inbox()?.read(&request, payload, LONGEST_LINE, too_large).await?);
    let (mut frames, mut lines) =
        (JsonFrames::new(Cursor::new(body.bytes.clone()), LONGEST_LINE), Vec::new());
    while let Some(frame) = frames.next().map_err(|error| Problem::invalid(error.to_string()))? {
        if lines.len() == MAX_LINES {
            return Err(too_large().into());
        }
        lines.push(BackupLine::of_frame(&frame)?);
    }
    service.restore(lines).await?;
    Ok(HttpResponse::NoContent().finish())
}
