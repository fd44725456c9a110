//! The index equals the documents, with jobs on PostgreSQL.

#[path = "../support/in_step_suite.rs"]
mod suite;

use crate::support::postgres::POSTGRES;

pub fn storage() -> String {
    format!("--jobs-database {} --job-lease 3s", POSTGRES.database().0)
}
