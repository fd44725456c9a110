//! A real PostgreSQL server, with a database for each test.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use docfold::jobs::{JobRecord, PostgresJobs, Storage};

use super::jobs::Place;
use super::process::Tethered;
use super::{eventually, free_ports};

pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(Postgres::new);

pub struct Postgres {
    process: Option<Tethered>,
    pub port: u16,
    /// Under the temporary directory, which a server that must not be root can reach.
    pub directory: PathBuf,
}

impl Postgres {
    pub fn new() -> Self {
        let (directory, [port]) =
            (tempfile::Builder::new().prefix("docfold-postgres-").tempdir().unwrap().keep(), free_ports());
        let mut server = Self { process: None, port, directory };
        server.start();
        server
    }

    pub fn start(&mut self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres/server.sh");
        let command = [script, self.directory.to_str().unwrap(), &self.port.to_string()];
        self.process = Some(Tethered::start("QUIT", &command, &self.directory));
        eventually(&format!("PostgreSQL is up; see {}", self.directory.display()), || {
            execute(&self.url("postgres"), "SELECT").ok()
        });
    }

    /// Stops it as a crash would, so that it has to recover from its log.
    pub fn crash(&mut self) {
        self.process.take().unwrap().stop();
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://docfold:test-secret@127.0.0.1:{}/{database}", self.port)
    }

    pub fn database(&self) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Relaxed));
        execute(&self.url("postgres"), &format!("CREATE DATABASE {name}")).unwrap();
        Database(self.url(&name))
    }
}

/// On a thread of its own, so that it works inside a runtime and outside one.
pub fn execute(url: &str, sql: &str) -> Result<(), tokio_postgres::Error> {
    let run = async || {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute(sql).await
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(run())).join().unwrap())
}

/// Its URL.
pub struct Database(pub String);

impl Database {
    pub async fn with_lease(&self, seconds: u64) -> PostgresJobs {
        PostgresJobs::builder().lease(Duration::from_secs(seconds)).connect(&self.0).await.unwrap()
    }
}

impl Place for Database {
    async fn open(&self) -> impl Storage<JobRecord> + Clone {
        PostgresJobs::connect(&self.0).await.unwrap()
    }
}
