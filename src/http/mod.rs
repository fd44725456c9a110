//! The HTTP API and the dashboard, to mount in an actix-web application.
//!
//! ```
//! use actix_web::App;
//! use docfold::http::Api;
//!
//! # #[actix_web::main] async fn main() -> docfold::Result<()> {
//! let documents = docfold::Documents::builder().in_memory().await?;
//! let api = Api::builder().documents(documents).token("a long secret").build();
//! let app = App::new().service(api.scope("/docfold"));
//! # Ok(()) }
//! ```

mod api;
mod assets;
mod batch;
mod body;
mod documents;
mod events;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod guard;
mod job_views;
mod jobs;
mod many_jobs;
mod metrics;
mod operations;
mod pages;
mod problem;
mod query;
mod response;
mod routes;
pub(crate) mod tokens;
mod waiting;

pub use api::{Api, ApiBuilder};
#[cfg(feature = "cli")]
pub(crate) use events::EventList;
pub(crate) use job_views::{JobList, JobView, Submitted};
#[cfg(feature = "cli")]
pub(crate) use many_jobs::{MAX_BATCH_JOBS, SweepAnswer};
#[cfg(feature = "cli")]
pub(crate) use pages::{PagesAnswer, PagesRequest};
#[cfg(feature = "cli")]
pub(crate) use waiting::{ClientSocket, descriptor_limit};
