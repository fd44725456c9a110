//! Requests whose body is one small JSON object.

use actix_web::HttpRequest;
use actix_web::web::Payload;
use serde::de::DeserializeOwned;

use super::api::State;
use super::middleware::body::RequestBody;
use super::middleware::problem::{Answer, Problem};
use crate::support::error::{Error, excerpt};

pub(crate) async fn read(
    state: &State,
    request: &HttpRequest,
    payload: Payload,
    limit: usize,
) -> Answer<RequestBody> {
    let too_large = || Error::TooLarge(format!("the request is over the limit of {limit} bytes"));
    state.inbox()?.read(request, payload, limit, too_large).await
}

/// Reads a JSON object. Messages say that it needs `keys`.
pub(crate) fn parse<T: DeserializeOwned>(body: &RequestBody, keys: &str) -> Answer<T> {
    // serde would read an array as the fields in their order.
    if !body.bytes.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::invalid(format!("give a JSON object with {keys}")));
    }
    serde_json::from_slice(&body.bytes)
        .map_err(|error| Problem::invalid(format!("the body is wrong: {}", excerpt(&error.to_string()))))
}
