//! Opens a connection to whichever of the URL's hosts is the right one now.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::poll_fn;
use postgres_openssl::MakeTlsConnector;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_postgres::{AsyncMessage, Client, Config, SimpleQueryMessage};

use super::tls;
use super::url::{DatabaseUrl, connect_timeout, host_name};
use crate::jobs::postgres::error::{describe, failed, failed_because, invalid_url};
use crate::support::error::{Error, Result};

/// The values of `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    /// Unlike in libpq, a host that takes writes comes first, since a queue needs one.
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

pub(crate) struct Connector {
    hosts: Vec<Config>,
    tls: MakeTlsConnector,
    target: Target,
    /// The host that was right the last time. It is tried first, so that a silent one costs its timeout once.
    last_right: AtomicUsize,
}

/// An open connection.
pub(crate) struct OpenConnection {
    pub client: Client,
    /// Does the connection's reading and writing.
    pub task: JoinHandle<()>,
    /// The payloads of notifications, which come only after a `LISTEN`.
    pub notifications: mpsc::UnboundedReceiver<String>,
}

impl Connector {
    pub fn new(url: &str) -> Result<Self> {
        let DatabaseUrl { mut hosts, parameters } = DatabaseUrl::parse(url)?;
        let (mode, tls) = tls::configure(&parameters)?;
        for host in &mut hosts {
            host.ssl_mode(mode);
        }
        let target = match parameters.get("target_session_attrs").map_or("any", String::as_str) {
            "any" => Target::Any,
            "read-write" => Target::ReadWrite,
            "read-only" => Target::ReadOnly,
            "primary" => Target::Primary,
            "standby" => Target::Standby,
            "prefer-standby" => Target::PreferStandby,
            _ => {
                return Err(invalid_url(
                    "target_session_attrs is any, read-write, read-only, primary, standby or prefer-standby",
                ));
            }
        };
        Ok(Self { hosts, tls, target, last_right: AtomicUsize::new(0) })
    }

    pub async fn connect(&self) -> Result<OpenConnection> {
        let first = self.last_right.load(Relaxed);
        let (mut second_best, mut reasons) = (None, Vec::new());
        for index in (first..self.hosts.len()).chain(0..first) {
            let host = &self.hosts[index];
            let limit = connect_timeout(host);
            // The driver's own timeout ends once the socket is open, and a host can be silent after that.
            let reason = match tokio::time::timeout(limit, self.try_host(host)).await {
                Ok(Ok((session, true))) => {
                    self.last_right.store(index, Relaxed);
                    return Ok(session);
                }
                Ok(Ok((session, false))) if matches!(self.target, Target::Any | Target::PreferStandby) => {
                    second_best.get_or_insert(session);
                    continue;
                }
                Ok(Ok(_)) => "it is not what target_session_attrs asks for".to_owned(),
                Ok(Err(error)) => describe_attempt(&error),
                Err(_) => format!("no answer in {limit:?} (connect_timeout)"),
            };
            reasons.push(format!("{}: {reason}", host_name(host)));
        }
        second_best.ok_or_else(|| failed_because(&reasons.join("; ")))
    }

    /// Connects, and says whether the host is what is wanted.
    async fn try_host(&self, host: &Config) -> Result<(OpenConnection, bool), tokio_postgres::Error> {
        let (client, mut connection) = host.connect(self.tls.clone()).await?;
        let (sender, notifications) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = sender.send(notification.payload().to_owned());
                }
            }
        });
        let read_only = "current_setting('transaction_read_only')::bool";
        let condition = match self.target {
            Target::Any | Target::ReadWrite => &format!("NOT {read_only}"),
            Target::ReadOnly => read_only,
            Target::Primary => "NOT pg_is_in_recovery()",
            Target::Standby | Target::PreferStandby => "pg_is_in_recovery()",
        };
        let is_right = value(&client, &format!("SELECT {condition}")).await? == "t";
        Ok((OpenConnection { client, task, notifications }, is_right))
    }

    /// Fails behind a pooler that lends a server connection for one transaction at a time.
    ///
    /// Such a pooler either gives a second client the first one's server process, or gives the first
    /// client another. Nothing is prepared or set here, since that would leak to other clients.
    pub async fn refuse_transaction_pooling(&self) -> Result<()> {
        const PROCESS: &str = "SELECT pg_backend_pid()";
        let (first, second) = (self.connect().await?.client, self.connect().await?.client);
        let is_pooled = async {
            let own = value(&first, PROCESS).await?;
            for _ in 0..3 {
                if value(&second, PROCESS).await? == own || value(&first, PROCESS).await? != own {
                    return Ok(true);
                }
            }
            Ok::<_, tokio_postgres::Error>(false)
        };
        let limit = connect_timeout(&self.hosts[0]);
        if tokio::time::timeout(limit, is_pooled).await.map_err(failed)?.map_err(failed)? {
            return Err(Error::Invalid(
                "the jobs database is behind a pooler in transaction mode, and docfold needs LISTEN and session \
                 settings; connect to the server itself, or set the pooler to session mode"
                    .into(),
            ));
        }
        Ok(())
    }
}

/// The first column of a query's first row, without preparing a statement.
async fn value(client: &Client, sql: &str) -> Result<String, tokio_postgres::Error> {
    for message in client.simple_query(sql).await? {
        if let SimpleQueryMessage::Row(row) = message {
            return Ok(row.get(0).unwrap_or_default().to_owned());
        }
    }
    Ok(String::new())
}

/// What is wrong with a certificate is in the first cause, and not in the innermost.
fn describe_attempt(error: &tokio_postgres::Error) -> String {
    let cause = std::error::Error::source(error).map(ToString::to_string).unwrap_or_default();
    match cause.rsplit_once(": ").filter(|_| cause.contains("certificate verify failed")) {
        Some((_, flaw)) => format!("its certificate is refused: {flaw}"),
        None => describe(error),
    }
}
