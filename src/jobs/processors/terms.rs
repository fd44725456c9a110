//! What bounds one call, whether it has a job or a batch.

use tokio_util::sync::CancellationToken;

use crate::jobs::processor::result_too_large;
use crate::jobs::{Batch, JobContext, ProcessError};

/// What a batch's answer may take for each job, beside the results.
const ITEM_BYTES: usize = 1024;

#[derive(Clone)]
pub(super) struct Terms {
    pub cancellation: CancellationToken,
    pub has_timeout: bool,
    pub has_key: bool,
    pub answer_bytes: usize,
    result_bytes: usize,
}

impl Terms {
    pub fn of_job(context: &JobContext) -> Self {
        Self {
            cancellation: context.cancellation.clone(),
            has_timeout: context.has_timeout,
            has_key: context.key().is_some(),
            answer_bytes: context.max_result_bytes,
            result_bytes: context.max_result_bytes,
        }
    }

    /// The answer has room for one result of the largest size, as JSON. If it is larger, the batch is split.
    pub fn of_batch(batch: &Batch) -> Self {
        let contexts = || batch.jobs().map(|(_, context)| context);
        let result_bytes = contexts().map(|context| context.max_result_bytes).max().unwrap_or(0);
        Self {
            cancellation: batch.cancellation.clone(),
            has_timeout: contexts().any(|context| context.has_timeout),
            has_key: contexts().any(|context| context.key().is_some()),
            answer_bytes: result_bytes.saturating_mul(2).saturating_add(ITEM_BYTES * batch.jobs().len()),
            result_bytes,
        }
    }

    /// Fails once the call is to end, or an answer of `bytes` is too large.
    pub fn check(&self, bytes: usize) -> Result<(), ProcessError> {
        self.check_size(bytes)?;
        if self.cancellation.is_cancelled() { Err(stopped()) } else { Ok(()) }
    }

    pub fn check_size(&self, bytes: usize) -> Result<(), ProcessError> {
        if bytes > self.answer_bytes { Err(result_too_large(self.result_bytes)) } else { Ok(()) }
    }
}

pub(super) fn stopped() -> ProcessError {
    "it was stopped".into()
}
