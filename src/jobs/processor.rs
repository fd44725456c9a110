//! The slow operation, as the scheduler sees it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::model::{Id, Job};

pub(crate) const DEFAULT_MAX_RESULT_BYTES: usize = 16 << 20;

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
#[derive(Clone, Debug)]
pub struct ProcessError {
    kind: ProcessErrorKind,
    message: String,
    delay: Option<Duration>,
}

/// Whose fault a [`ProcessError`] is, and so what becomes of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessErrorKind {
    /// The input is bad, and the job fails.
    Final,
    /// See [`ProcessError::transient`].
    Transient,
    /// See [`ProcessError::unavailable`].
    Unavailable,
    /// See [`ProcessError::refused`].
    Refused,
    /// See [`ProcessError::crashed`].
    Crashed,
}

impl<E: Display> From<E> for ProcessError {
    fn from(error: E) -> Self {
        Self::new(ProcessErrorKind::Final, error, None)
    }
}

impl ProcessError {
    /// The processor failed on this input, and may not the next time. This job alone waits, with a
    /// growing delay, and fails at [`max_attempts`](super::Queue::max_attempts).
    pub fn transient(reason: impl Display) -> Self {
        Self::new(ProcessErrorKind::Transient, reason, None)
    }

    /// As [`transient`](Self::transient), with a delay of at least `delay`.
    pub fn transient_for(reason: impl Display, delay: Duration) -> Self {
        Self::new(ProcessErrorKind::Transient, reason, Some(delay))
    }

    /// The processor can take no input at all. The job waits again with a growing delay, and the other
    /// jobs are held back until one gets through.
    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(ProcessErrorKind::Unavailable, reason, None)
    }

    /// As [`unavailable`](Self::unavailable), with a delay of at least `delay`.
    pub fn unavailable_for(reason: impl Display, delay: Duration) -> Self {
        Self::new(ProcessErrorKind::Unavailable, reason, Some(delay))
    }

    /// The processor turned the job down, as it would turn down every job if its credentials or its address were
    /// wrong. The job fails if that happens again while other jobs succeed. Otherwise it is an outage.
    pub fn refused(reason: impl Display) -> Self {
        Self::new(ProcessErrorKind::Refused, reason, None)
    }

    /// Whatever did the work died. The job runs again, up to the limit on crashes.
    pub fn crashed(reason: impl Display) -> Self {
        Self::new(ProcessErrorKind::Crashed, reason, None)
    }

    fn new(kind: ProcessErrorKind, reason: impl Display, delay: Option<Duration>) -> Self {
        Self { kind, message: reason.to_string(), delay }
    }

    /// What becomes of the job.
    pub fn kind(&self) -> ProcessErrorKind {
        self.kind
    }

    /// The reason, as the processor gave it.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The least delay before the next attempt, if the processor asked for one.
    pub fn delay(&self) -> Option<Duration> {
        self.delay
    }
}

pub(crate) fn result_too_large(limit: usize) -> ProcessError {
    format!("the result is over the limit of {limit} bytes (max-result-size)").into()
}

/// What a processor may know of the attempt.
#[derive(Clone, Debug)]
pub struct JobContext {
    pub(crate) id: Id,
    pub(crate) attempt: u32,
    pub(crate) cancellation: CancellationToken,
    pub(crate) max_result_bytes: usize,
    pub(crate) has_timeout: bool,
    job: Arc<Job>,
}

impl JobContext {
    /// The context of a first attempt, with the default limit on results, for testing a processor.
    ///
    /// ```
    /// use docfold::jobs::{Id, JobContext, ProcessErrorKind, Processor};
    ///
    /// let decode = |payload: &[u8]| str::from_utf8(payload).map(|text| text.as_bytes().to_vec());
    /// let error = decode.process(b"\xff", &JobContext::new(Id::nil())).unwrap_err();
    /// assert_eq!(error.kind(), ProcessErrorKind::Final);
    /// ```
    pub fn new(id: Id) -> Self {
        Self::for_next_attempt(Job { id, ..Job::default() })
    }

    pub(crate) fn for_next_attempt(job: Job) -> Self {
        Self {
            id: job.id,
            attempt: job.attempts.saturating_add(1),
            has_timeout: false,
            job: Arc::new(job),
            cancellation: CancellationToken::new(),
            max_result_bytes: DEFAULT_MAX_RESULT_BYTES,
        }
    }

    /// Sets the number of the attempt.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets the size of the largest result.
    #[must_use]
    pub fn with_max_result_bytes(self, max_result_bytes: usize) -> Self {
        Self { max_result_bytes, ..self }
    }

    /// Tells the processor to give up, through this context and its clones. It changes no job: to cancel
    /// one, use [`Scheduler::cancel`](super::Scheduler::cancel).
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// The job's id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// 1 for the first attempt.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The name of the job's queue.
    pub fn queue(&self) -> &str {
        self.job.queue()
    }

    /// The job's key. That of a change job is its Url.
    pub fn key(&self) -> Option<&str> {
        self.job.key.as_deref()
    }

    /// The W3C trace context of the request or the record that led to the job.
    pub fn traceparent(&self) -> Option<&str> {
        self.job.traceparent.as_deref()
    }

    #[cfg(feature = "processors")]
    pub(crate) fn is_a_change_job(&self) -> bool {
        self.job.is_a_change_job()
    }

    #[cfg(feature = "processors")]
    pub(crate) fn content_type(&self) -> &'static str {
        if self.job.is_a_change_job() { "application/json" } else { "application/octet-stream" }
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

    /// `outcome`, unless its result is over the limit.
    pub(crate) fn bounded(&self, outcome: Result<Vec<u8>, ProcessError>) -> Result<Vec<u8>, ProcessError> {
        match outcome {
            Ok(result) if result.len() > self.max_result_bytes => {
                Err(result_too_large(self.max_result_bytes))
            }
            outcome => outcome,
        }
    }
}
