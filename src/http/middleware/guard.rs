//! Who may ask: the bearer token, and the checks that keep other sites' pages out.

use std::net::IpAddr;

use actix_web::HttpMessage;
use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::Next;
use actix_web::web::Data;

use super::problem::{Answer, Problem};
use super::tokens::Grant;
use crate::http::api::State;
use crate::service::deployment::Deployment;
use crate::support::error::excerpt;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Keeps a browser from running, framing, embedding or caching what we send.
pub(crate) async fn harden(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let mut response = next.call(request).await?;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

pub(crate) async fn authorize(
    state: Data<State>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    match check(&state, &request) {
        Ok(()) => next.call(request).await,
        Err(problem) => Ok(request.error_response(problem)),
    }
}

fn check(state: &State, request: &ServiceRequest) -> Answer<()> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = header("host")
        .or_else(|| request.uri().authority().map(|authority| authority.as_str()))
        .unwrap_or("localhost");
    // A browser's own word comes first, because a proxy may have rewritten `Host`.
    let foreign = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, site)| !site.eq_ignore_ascii_case(host))
        }
        (None, None) => false,
    };
    let refuse = |status, reason: &str| Err(Problem::new(status, reason));
    if foreign {
        return refuse(StatusCode::FORBIDDEN, "requests from the pages of other origins are refused");
    }
    let Some(tokens) = &state.tokens else {
        let advice =
            || format!("the host {} is not allowed; set a token, or list it in allow-host", excerpt(host));
        return if is_known(host, &state.hosts) { Ok(()) } else { refuse(StatusCode::FORBIDDEN, &advice()) };
    };
    let given = header("authorization").and_then(|value| value.split_once(' '));
    let bearer = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let instance = state
        .deployment()
        .ok()
        .and_then(Deployment::advertised_url)
        .filter(|_| may_come_from_another_instance(request));
    match bearer.and_then(|(_, token)| tokens.grant_of(token.trim(), instance)) {
        Some(grant) if grant >= needed_grant(request) => {
            request.extensions_mut().insert(grant);
            Ok(())
        }
        Some(Grant::Metrics) => refuse(StatusCode::FORBIDDEN, "this token may only read /metrics"),
        Some(_) => Err(Problem::read_only_token()),
        None => refuse(StatusCode::UNAUTHORIZED, "this needs the header `Authorization: Bearer TOKEN`"),
    }
}

/// Whether it is another instance's question, or a lookup that one may have redirected here.
fn may_come_from_another_instance(request: &ServiceRequest) -> bool {
    match request.match_info().unprocessed() {
        "/v1/peers" => true,
        "/v1/documents" | "/v1/documents/job" => only_reads(request),
        _ => false,
    }
}

fn only_reads(request: &ServiceRequest) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

fn needed_grant(request: &ServiceRequest) -> Grant {
    if !only_reads(request) {
        Grant::Everything
    } else if request.match_info().unprocessed() == "/metrics" {
        Grant::Metrics
    } else {
        Grant::Read
    }
}

/// A rebound name reaches us under the attacker's own host name, and never as an address.
fn is_known(host: &str, allowed: &[String]) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
    let mut names = allowed.iter().map(String::as_str).chain(["localhost"]);
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(name))
}
