//! The route that deletes the pages which a crawl has not met.

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::codec::TimeUnit;
use crate::documents::{PageSweep, SweptPages};
use crate::http::api::State;
use crate::http::json_body::{parse, read};
use crate::http::middleware::problem::Answer;
use crate::http::middleware::query::Query;
use crate::support::error::Error;

const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PageSweepRequest {
    /// What the Urls start with. An empty one takes all pages.
    pub prefix: String,
    pub not_seen_since: Time,
    /// The largest share of the live pages under the prefix that may go. The default is 0.1.
    #[schema(minimum = 0, maximum = 1)]
    pub max_share: Option<f64>,
    /// Only count the pages.
    #[serde(default)]
    pub dry_run: bool,
}

/// A time as an update may have it. A date needs the setting `time-unit`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "not_seen_since is a whole number or a string")]
pub(crate) enum Time {
    Number(u64),
    Text(String),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct PageSweepAnswer {
    /// The pages that it has deleted, or in a dry run would delete.
    pub matched: u64,
    /// The live pages under the prefix, before the sweep.
    pub live: u64,
    /// In a dry run, whether the sweep would be refused.
    pub over_max_share: bool,
}

/// Delete the live pages that have been neither fetched nor seen since a time
///
/// It first waits for the input so far. If too many pages would go, it changes nothing and answers 409. It goes on
/// to its end even if the client goes away, and is safe to repeat.
#[utoipa::path(post, path = "/v1/documents/sweep", operation_id = "sweep_documents", request_body = PageSweepRequest,
    responses((status = 200, description = "The deletions are committed", body = PageSweepAnswer)),
)]
pub(crate) async fn sweep(state: Data<State>, _: Query, request: HttpRequest, payload: Payload) -> Answer {
    let deployment = state.service()?.deployment.clone();
    let body = read(&state, &request, payload, MAX_BODY_BYTES).await?;
    let asked: PageSweepRequest = parse(&body, r#""prefix" and "not_seen_since""#)?;
    let time = match asked.not_seen_since {
        Time::Number(time) => time,
        Time::Text(text) => state.decoder.typed_time("not_seen_since", &text)?,
    };
    let mut sweep = PageSweep::new(asked.prefix, time).dry_run(asked.dry_run);
    sweep.unit = state.decoder.times.unit.map(TimeUnit::scale);
    if let Some(share) = asked.max_share {
        sweep = sweep.max_share(share);
    }
    let work = actix_rt::spawn(async move { deployment.sweep(sweep).await });
    let SweptPages { live, matched, is_over_max_share } = work.await.map_err(|_| Error::Stopping)??;
    Ok(HttpResponse::Ok().json(PageSweepAnswer { matched, live, over_max_share: is_over_max_share }))
}
