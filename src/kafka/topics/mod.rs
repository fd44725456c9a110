//! The topics: their records, their creation and checks, and reading or writing them from outside the pipeline.

pub(crate) mod check;
mod creation;
pub(crate) mod finding;
mod fitness;
pub(crate) mod lanes;
pub(crate) mod progress;
pub(crate) mod record;
mod sample;
pub(crate) mod scan;
mod sender;

pub(crate) use self::creation::{BROKER_DEFAULT, create_topic, refusal};
pub(crate) use self::fitness::{Changelog, Layout, Topics, admin_options, reachable_in};
pub(crate) use self::lanes::{Lane, MarkedPositions, Positions};
pub(crate) use self::scan::Scanner;
pub(crate) use self::sender::Sender;
