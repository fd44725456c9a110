//! The slow operation, as the scheduler sees it.

use std::fmt::Display;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::rules::Verdict;
use crate::model::Id;

/// Turns a payload into a result. It may block for as long as it needs.
///
/// A closure `Fn(&[u8]) -> Result<Vec<u8>, E>` is one, for any `E` that displays. To see the
/// context in a closure, use [`with_context`].
pub trait Processor: Send + Sync + 'static {
    /// Runs one attempt. A job that was running at a crash runs again, so make it safe to repeat.
    fn process(&self, payload: &[u8], context: &JobContext) -> Result<Vec<u8>, ProcessError>;
}

impl<F, E> Processor for F
where
    F: Fn(&[u8]) -> Result<Vec<u8>, E> + Send + Sync + 'static,
    E: Into<ProcessError>,
{
    fn process(&self, payload: &[u8], _: &JobContext) -> Result<Vec<u8>, ProcessError> {
        self(payload).map_err(Into::into)
    }
}

/// Makes a processor of a closure that also takes the context.
///
/// ```
/// let processor = docfold::jobs::with_context(|_payload, context| Ok(context.attempt().to_string().into()));
/// ```
pub fn with_context<F>(process: F) -> impl Processor
where
    F: Fn(&[u8], &JobContext) -> Result<Vec<u8>, ProcessError> + Send + Sync + 'static,
{
    struct WithContext<F>(F);

    impl<F> Processor for WithContext<F>
    where
        F: Fn(&[u8], &JobContext) -> Result<Vec<u8>, ProcessError> + Send + Sync + 'static,
    {
        fn process(&self, payload: &[u8], context: &JobContext) -> Result<Vec<u8>, ProcessError> {
            self.0(payload, context)
        }
    }

    WithContext(process)
}

/// Why an attempt gave no result.
///
/// Anything that displays converts into one, so `?` works. That means bad input: the job fails, and
/// is never retried.
#[derive(Debug)]
pub struct ProcessError(pub(crate) Verdict);

impl<E: Display> From<E> for ProcessError {
    fn from(error: E) -> Self {
        Self(Verdict::Failed(error.to_string()))
    }
}

impl ProcessError {
    /// The processor failed on this input, and may not the next time. This job alone waits, with a
    /// growing delay, and fails at [`max_attempts`](super::SchedulerBuilder::max_attempts).
    pub fn transient(reason: impl Display) -> Self {
        Self(Verdict::Faulted(reason.to_string(), None))
    }

    /// As [`transient`](Self::transient), with a delay of at least `delay`.
    pub fn transient_for(reason: impl Display, delay: Duration) -> Self {
        Self(Verdict::Faulted(reason.to_string(), Some(delay)))
    }

    /// The processor can take no input at all. The job waits again with a growing delay, and the other
    /// jobs are held back until one gets through.
    pub fn unavailable(reason: impl Display) -> Self {
        Self(Verdict::Unavailable(reason.to_string(), None))
    }

    /// As [`unavailable`](Self::unavailable), with a delay of at least `delay`.
    pub fn unavailable_for(reason: impl Display, delay: Duration) -> Self {
        Self(Verdict::Unavailable(reason.to_string(), Some(delay)))
    }

    /// Whatever did the work died. The job runs again, up to the limit on crashes.
    pub fn crashed(reason: impl Display) -> Self {
        Self(Verdict::Crashed(reason.to_string()))
    }
}

/// What a processor may know of the attempt.
#[derive(Clone, Debug)]
pub struct JobContext {
    pub(crate) id: Id,
    pub(crate) attempt: u32,
    pub(crate) cancellation: CancellationToken,
    pub(crate) max_result_bytes: usize,
}

impl JobContext {
    /// The job's id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// 1 for the first attempt.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the job was cancelled, timed out, or ran into a drain's deadline. The worker stays
    /// busy until the processor returns, so return soon.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// Ends when [`is_cancelled`](Self::is_cancelled) turns true. It needs no particular executor.
    pub async fn cancelled(&self) {
        self.cancellation.cancelled().await;
    }

    pub(crate) fn result_too_large(&self) -> ProcessError {
        format!("the result is over the limit of {} bytes (max-result-size)", self.max_result_bytes).into()
    }
}
