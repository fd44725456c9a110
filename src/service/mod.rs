//! What joins documents and jobs, and the one facade that HTTP and the command line call. The library's
//! own methods run the same code.

#[cfg(feature = "http")]
pub(crate) mod backup;
#[cfg(feature = "files")]
pub(crate) mod change_jobs;
#[cfg(feature = "files")]
pub(crate) mod delivery;
#[cfg(feature = "http")]
pub(crate) mod deployment;
#[cfg(feature = "http")]
pub(crate) mod embedded;
#[cfg(feature = "http")]
pub(crate) mod facade;
#[cfg(feature = "files")]
pub(crate) mod in_step;
pub(crate) mod purge;
#[cfg(any(feature = "http", feature = "kafka"))]
pub(crate) mod report;
pub(crate) mod sweep;
