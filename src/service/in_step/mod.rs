//! Answers whether each queue is in step with the documents, and mends it where it is not.

pub(crate) mod handle;
pub(crate) mod instances;
mod reprocess;
mod state;
pub(crate) mod verify;
pub(crate) mod wait;

pub use self::handle::{Deliveries, Explanation, OutOfStep};
pub use self::state::{PageState, Standing};
pub use self::verify::{IndexContents, Mismatch, MismatchKind};
pub use self::wait::Progress;
