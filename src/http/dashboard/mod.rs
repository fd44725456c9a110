//! The dashboard's files, built into the binary.

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse};

use super::middleware::problem::{Answer, Problem};
use super::middleware::query::Query;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

const ASSETS: &[(&str, &str)] = &files![
    "style.css",
    "app.js",
    "api.js",
    "dom.js",
    "charts.js",
    "overview.js",
    "jobs.js",
    "documents.js",
    "browse.js",
    "confirm.js",
    "page-operations.js",
    "queues.js",
    "stuck.js",
    "queue-cards.js",
    "job-list.js",
    "job-search.js",
    "job-panel.js",
    "job-actions.js",
    "job-contents.js",
    "job-tabs.js",
    "latest-jobs.js",
    "filter.js",
    "bulk.js",
    "pause.js",
    "submit.js",
    "sweep.js",
    "standings.js",
    "index-cards.js"
];

/// The page's links are relative, so it must be reached with a slash at the end.
/// It ignores the query, because a link may be given parameters on its way, as by a mail program.
pub(super) async fn page(request: HttpRequest) -> HttpResponse {
    if !request.path().ends_with('/') {
        return HttpResponse::PermanentRedirect()
            .insert_header((header::LOCATION, format!("{}/", request.path())))
            .finish();
    }
    HttpResponse::Ok().content_type("text/html; charset=utf-8").body(include_str!("index.html"))
}

pub(super) async fn asset(request: HttpRequest, _: Query) -> Answer {
    let wanted = request.match_info().query("name");
    let (name, content) = ASSETS
        .iter()
        .find(|(name, _)| *name == wanted)
        .ok_or_else(|| Problem::not_found("there is no such file"))?;
    let kind =
        if name.ends_with(".css") { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
    Ok(HttpResponse::Ok().content_type(kind).body(*content))
}
