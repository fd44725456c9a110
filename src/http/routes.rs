//! The table of routes, and the OpenAPI document.

use actix_web::dev::HttpServiceFactory;
use actix_web::guard::{Any, Get, Head};
use actix_web::http::header::{ALLOW, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data};
use actix_web::{HttpRequest, HttpResponse, Resource, ResponseError, Route};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder, Server};

use super::api::Api;
use super::dashboard;
use super::documents::{batch, in_step, pages, single, sweep};
use super::jobs::{self, events, many};
use super::middleware::guard;
use super::middleware::problem::{Answer, PROBLEM_JSON, Problem};
use super::middleware::query::Query;
use super::operations::{backup, metrics, stats};

#[derive(OpenApi)]
#[openapi(
    paths(
        single::put, single::get, single::job, batch::updates, batch::import_documents,
        pages::list, pages::blocked_prefixes, pages::export, pages::purge, pages::unblock, pages::reprocess, sweep::sweep,
        in_step::explain, in_step::progress, in_step::verify, backup::backup, backup::restore,
        jobs::single::submit, jobs::single::list, jobs::single::get, jobs::single::result, jobs::single::payload, jobs::single::cancel, jobs::single::retry, jobs::single::export,
        events::list, batch::import_jobs, jobs::single::pause, jobs::single::resume, events::forget_results, many::submit, many::retry, many::cancel, many::delete,
        stats::stats, stats::rejects, stats::healthz, stats::readyz, metrics::metrics,
    ),
    components(schemas(Problem)),
    security((), ("token" = [])),
)]
struct ApiDescription;

async fn openapi(request: HttpRequest, _: Query) -> HttpResponse {
    let mut document = ApiDescription::openapi();
    document.info.license = None;
    let prefix = request.path().strip_suffix("/openapi.json").filter(|prefix| !prefix.is_empty());
    document.servers = prefix.map(|prefix| vec![Server::new(prefix)]);
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    for operation in
        document.paths.paths.values_mut().flat_map(|path| [&mut path.get, &mut path.post]).flatten()
    {
        for (range, meaning) in [("4XX", "The request is refused"), ("5XX", "It cannot be served now")] {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            let response = ResponseBuilder::new().description(meaning).content(PROBLEM_JSON, problem);
            operation.responses.responses.insert(range.into(), response.into());
        }
    }
    HttpResponse::Ok().json(document)
}

/// A path with its methods, where GET stands for HEAD too. Any other method gets a problem that lists them.
fn resource<const N: usize>(path: &str, routes: [(Method, Route); N]) -> Resource {
    let allowed = routes
        .iter()
        .map(|(method, _)| if method == Method::GET { "GET, HEAD" } else { method.as_str() })
        .collect::<Vec<_>>()
        .join(", ");
    let refuse = move || {
        let mut response = Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"))
            .error_response();
        if let Ok(allowed) = HeaderValue::from_str(&allowed) {
            response.headers_mut().insert(ALLOW, allowed);
        }
        std::future::ready(response)
    };
    let mut resource = web::resource(path).default_service(web::to(refuse));
    for (method, route) in routes {
        resource = resource.route(if method == Method::GET {
            route.guard(Any(Get()).or(Head()))
        } else {
            route.method(method)
        });
    }
    resource
}

impl Api {
    /// Every route under `prefix`, which is empty or starts with a slash.
    pub fn scope(&self, prefix: &str) -> impl HttpServiceFactory + use<> {
        let get = |path, route| resource(path, [(Method::GET, route)]);
        let post = |path, route| resource(path, [(Method::POST, route)]);
        let both = |path, read, write| resource(path, [(Method::GET, read), (Method::POST, write)]);
        let open = vec![
            get("", web::to(dashboard::page)),
            get("/", web::to(dashboard::page)),
            get("/assets/{name}", web::to(dashboard::asset)),
            get("/healthz", web::to(stats::healthz)),
            get("/readyz", web::to(stats::readyz)),
            get("/openapi.json", web::to(openapi)),
        ];
        let guarded = vec![
            both("/v1/jobs", web::to(jobs::single::list), web::to(jobs::single::submit)),
            get("/v1/jobs/export", web::to(jobs::single::export)),
            get("/v1/jobs/events", web::to(events::list)),
            post("/v1/jobs/import", web::to(batch::import_jobs)),
            post("/v1/jobs/batch", web::to(many::submit)),
            post("/v1/jobs/retry", web::to(many::retry)),
            post("/v1/jobs/cancel", web::to(many::cancel)),
            post("/v1/jobs/delete", web::to(many::delete)),
            get("/v1/jobs/{id}", web::to(jobs::single::get)),
            get("/v1/jobs/{id}/result", web::to(jobs::single::result)),
            get("/v1/jobs/{id}/payload", web::to(jobs::single::payload)),
            post("/v1/jobs/{id}/cancel", web::to(jobs::single::cancel)),
            post("/v1/jobs/{id}/retry", web::to(jobs::single::retry)),
            post("/v1/scheduler/pause", web::to(jobs::single::pause)),
            post("/v1/scheduler/resume", web::to(jobs::single::resume)),
            post("/v1/scheduler/forget-results", web::to(events::forget_results)),
            both("/v1/documents", web::to(single::get), web::to(single::put)),
            post("/v1/documents/batch", web::to(batch::updates)),
            get("/v1/documents/job", web::to(single::job)),
            get("/v1/documents/export", web::to(pages::export)),
            get("/v1/documents/list", web::to(pages::list)),
            get("/v1/documents/blocked-prefixes", web::to(pages::blocked_prefixes)),
            post("/v1/documents/purge", web::to(pages::purge)),
            post("/v1/documents/unblock", web::to(pages::unblock)),
            post("/v1/documents/reprocess", web::to(pages::reprocess)),
            post("/v1/documents/sweep", web::to(sweep::sweep)),
            get("/v1/documents/decoder", web::to(batch::decoder)),
            get("/v1/documents/explain", web::to(in_step::explain)),
            get("/v1/documents/progress", web::to(in_step::progress)),
            post("/v1/documents/verify", web::to(in_step::verify)),
            get("/v1/backup", web::to(backup::backup)),
            post("/v1/restore", web::to(backup::restore)),
            post("/v1/peers", web::to(pages::peers)),
            post("/v1/documents/import", web::to(batch::import_documents)),
            get("/v1/stats", web::to(stats::stats)),
            get("/v1/rejects", web::to(stats::rejects)),
            get("/metrics", web::to(metrics::metrics)),
        ];
        let unknown = async || {
            Answer::<HttpResponse>::Err(Problem::not_found(
                "there is no such route; /openapi.json lists them",
            ))
        };
        let guarded =
            web::scope("").service(guarded).default_service(web::to(unknown)).wrap(from_fn(guard::authorize));
        web::scope(prefix.trim_end_matches('/'))
            .app_data(Data::from(self.0.clone()))
            .service(open)
            .service(guarded)
            .wrap(from_fn(guard::harden))
    }
}
