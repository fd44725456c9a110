//! What every outgoing HTTP call has in common.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for calls to `url`, which follows no redirect. A call to this machine never goes through a
/// proxy, which would see its payload and its token, and would take the address for its own.
pub(crate) fn client_for(url: &Url) -> ClientBuilder {
    let builder =
        Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    if is_this_machine(url.host_str().unwrap_or_default()) { builder.no_proxy() } else { builder }
}

fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

/// The innermost cause, which says the most, and never the URL, which may hold a secret.
pub(crate) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |cause| (*cause).source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_machine_bypasses_the_proxy() {
        let is_local =
            |host| is_this_machine(Url::parse(&format!("http://{host}/")).unwrap().host_str().unwrap());
        for host in
            ["127.0.0.1", "127.9.9.9", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "LOCALHOST.", "a.localhost"]
        {
            assert!(is_local(host), "{host}");
        }
        for host in ["192.0.2.1", "localhost.example.com", "notlocalhost"] {
            assert!(!is_local(host), "{host}");
        }
    }
}
