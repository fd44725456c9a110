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
mod dashboard;
pub(crate) mod documents;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
pub(crate) mod jobs;
mod json_body;
pub(crate) mod middleware;
pub(crate) mod operations;
mod routes;

pub use api::{Api, ApiBuilder};

#[cfg(feature = "cli")]
pub(crate) use self::documents::in_step::{ProgressView, StandingView};
#[cfg(feature = "cli")]
pub(crate) use self::documents::pages::{PagesAnswer, PagesRequest, PrefixList};
#[cfg(feature = "cli")]
pub(crate) use self::documents::sweep::{PageSweepAnswer, PageSweepRequest, Time};
#[cfg(feature = "cli")]
pub(crate) use self::jobs::events::EventList;
#[cfg(feature = "cli")]
pub(crate) use self::jobs::many::{MAX_BATCH_JOBS, SweepAnswer};
#[cfg(feature = "cli")]
pub(crate) use self::jobs::views::{JobList, JobView, Submitted};
#[cfg(feature = "cli")]
pub(crate) use self::jobs::waiting::{ClientSocket, descriptor_limit};
