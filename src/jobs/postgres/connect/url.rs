//! A connection URL as libpq reads it. The driver knows only some of its parameters.

use std::collections::HashMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts};

use crate::jobs::postgres::error::{describe, invalid_url};
use crate::support::error::Result;

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVES_IDLE: Duration = Duration::from_secs(15);

/// The parameters that docfold acts on, and the driver never sees.
const OURS: [&str; 12] = [
    "fallback_application_name",
    "gssencmode",
    "ssl_max_protocol_version",
    "ssl_min_protocol_version",
    "sslcert",
    "sslcrl",
    "sslkey",
    "sslmode",
    "sslpassword",
    "sslrootcert",
    "sslsni",
    "target_session_attrs",
];
/// Text always travels as UTF-8, and no server compresses TLS.
const IGNORED: [&str; 2] = ["client_encoding", "sslcompression"];

/// Our parameters, by name.
pub(crate) type UrlParameters = HashMap<String, String>;

pub(crate) struct DatabaseUrl {
    /// The driver's settings for each host alone, in the order in which to try them.
    pub hosts: Vec<Config>,
    pub parameters: UrlParameters,
}

impl DatabaseUrl {
    pub fn parse(url: &str) -> Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(invalid_url("it must start with postgres://"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut parameters, mut passed, mut places) = (UrlParameters::new(), Vec::new(), HashMap::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| invalid_url("a parameter has no value"))?;
            if OURS.contains(&name) {
                parameters
                    .insert(name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned());
            } else if name == "keepalives_count" {
                passed.push(format!("keepalives_retries={value}"));
            } else if ["host", "hostaddr", "port"].contains(&name) {
                places.insert(name, value);
            } else if pair == "ssl=true" || pair == "requiressl=1" {
                parameters.insert("sslmode".into(), "require".into());
            } else if !IGNORED.contains(&name) {
                passed.push(pair.to_owned());
            }
        }
        if parameters.get("gssencmode").is_some_and(|mode| mode == "require") {
            return Err(invalid_url("docfold has no GSSAPI, so gssencmode cannot be require"));
        }
        let mut all = config(&format!("{base}?{}", passed.join("&")))?;
        if !passed.iter().any(|pair| pair.starts_with("keepalives_idle=")) {
            all.keepalives_idle(KEEPALIVES_IDLE);
        }
        if all.get_application_name().is_none() {
            all.application_name(
                parameters.get("fallback_application_name").map_or("docfold", String::as_str),
            );
        }
        // The driver would add these to the URL's own hosts and ports, and libpq lets them take their place.
        let pairs =
            places.iter().flat_map(|(name, list)| list.split(',').map(move |one| format!("{name}={one}")));
        let overrides = config(&format!("postgres://?{}", pairs.collect::<Vec<_>>().join("&")))?;
        Ok(Self { hosts: split_hosts(&all, &overrides)?, parameters })
    }
}

fn config(url: &str) -> Result<Config> {
    url.parse().map_err(|error| invalid_url(describe(&error)))
}

/// How long one host has, from the first packet to the first answered query.
pub(crate) fn connect_timeout(host: &Config) -> Duration {
    host.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT)
}

/// A host and its port, for messages.
pub(crate) fn host_name(host: &Config) -> String {
    let name = match host.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        Some(Host::Unix(path)) => path.display().to_string(),
        None => String::new(),
    };
    format!("{name}:{}", host.get_ports().first().unwrap_or(&DEFAULT_PORT))
}

fn split_hosts(all: &Config, overrides: &Config) -> Result<Vec<Config>> {
    let names = if overrides.get_hosts().is_empty() { all.get_hosts() } else { overrides.get_hosts() };
    let ports = if overrides.get_ports().is_empty() { all.get_ports() } else { overrides.get_ports() };
    let addresses = overrides.get_hostaddrs();
    let count = names.len().max(addresses.len());
    if count == 0 {
        return Err(invalid_url("it names no host"));
    }
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(invalid_url("its lists of hosts, addresses and ports differ in length"));
    }
    let mut hosts = Vec::new();
    for index in 0..count {
        let mut host = without_hosts(all);
        match names.get(index) {
            Some(Host::Tcp(name)) => host.host(name),
            Some(Host::Unix(path)) => host.host_path(path),
            // The driver wants a name for TLS.
            None => host.host(addresses[index].to_string()),
        };
        if let Some(address) = addresses.get(index) {
            host.hostaddr(*address);
        }
        host.port(*ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT));
        hosts.push(host);
    }
    if all.get_load_balance_hosts() == LoadBalanceHosts::Random {
        hosts.sort_by_cached_key(|_| uuid::Uuid::new_v4());
    }
    Ok(hosts)
}

/// The driver cannot take a host out of a `Config`, so everything else is copied.
fn without_hosts(all: &Config) -> Config {
    let mut one = Config::new();
    one.ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .load_balance_hosts(all.get_load_balance_hosts())
        .connect_timeout(connect_timeout(all))
        .tcp_user_timeout(all.get_tcp_user_timeout().copied().unwrap_or(TCP_USER_TIMEOUT))
        .keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle());
    if let Some(user) = all.get_user() {
        one.user(user);
    }
    if let Some(password) = all.get_password() {
        one.password(password);
    }
    if let Some(database) = all.get_dbname() {
        one.dbname(database);
    }
    if let Some(options) = all.get_options() {
        one.options(options);
    }
    if let Some(name) = all.get_application_name() {
        one.application_name(name);
    }
    if let Some(interval) = all.get_keepalives_interval() {
        one.keepalives_interval(interval);
    }
    if let Some(retries) = all.get_keepalives_retries() {
        one.keepalives_retries(retries);
    }
    one
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_its_own_port_and_all_other_settings() {
        for url in [
            "postgres://u:p@a:1,b:2/jobs?connect_timeout=9&keepalives_count=3",
            "postgresql://u:p@/jobs?host=a,b&port=1,2&connect_timeout=9&keepalives_count=3&client_encoding=utf8",
        ] {
            let hosts = DatabaseUrl::parse(url).unwrap().hosts;
            assert_eq!(hosts.iter().map(host_name).collect::<Vec<_>>(), ["a:1", "b:2"]);
            let last = &hosts[1];
            assert_eq!((last.get_dbname(), last.get_password()), (Some("jobs"), Some(&b"p"[..])));
            assert_eq!((connect_timeout(last).as_secs(), last.get_keepalives_retries()), (9, Some(3)));
        }
    }
}
