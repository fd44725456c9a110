//! How a page's receipt follows its change jobs, and when the page gets a job that nobody has asked for.

use crate::model::{Content, Doubt, Job, JobState, KeyState, Receipt};
use crate::support::error::clipped_reason;

const FIRST_TRY_MS: u64 = 10_000;
const LONGEST_WAIT_MS: u64 = 86_400_000;
/// For how long a processor is taken to be able to carry out a call that got no answer.
const DOUBT_MS: u64 = 600_000;

/// The receipt once the change job `job` has become the newest of its page.
pub(crate) fn after_arrival(before: Option<&KeyState>, job: &Job) -> Receipt {
    let old = before.and_then(|key| key.receipt.clone());
    let was_out_of_step =
        old.as_ref().is_some_and(|old| matches!(old.status, JobState::Queued | JobState::Failed));
    let is_same_text = before.is_some_and(|key| key.fingerprint == job.fingerprint);
    let old = old.unwrap_or_default();
    let last_success = old.delivered.filter(|_| old.status == JobState::Succeeded);
    let is_settled = |doubt: &Doubt| {
        last_success
            .is_some_and(|(content, at)| doubt.content == Some(content) && at + DOUBT_MS < job.created_at)
    };
    Receipt {
        status: JobState::Queued,
        details: job.details,
        delivered: old.delivered,
        since: if was_out_of_step { old.since } else { job.created_at },
        failures: if is_same_text { old.failures } else { 0 },
        error: old.error.filter(|_| is_same_text),
        next_try: None,
        doubt: old.doubt.filter(|doubt| !is_settled(doubt)),
    }
}

/// Records the end of `job` in the state of its key, and says whether that is a page's.
pub(crate) fn record_end(key: &mut KeyState, job: &Job) -> bool {
    let (Some(receipt), Some(content), Some(url)) = (&mut key.receipt, job.content(), &job.key) else {
        return false;
    };
    let now = job.finished_at.unwrap_or(job.created_at);
    if may_lack_an_answer(job) {
        let is_alone = receipt.doubt.is_none_or(|doubt| doubt.content == Some(content));
        receipt.doubt = Some(Doubt { content: is_alone.then_some(content), overtaken_at: None });
    }
    if job.status == JobState::Succeeded {
        receipt.delivered = Some((content, now));
    }
    if job.id == key.latest {
        receipt.next_try = end_newest(receipt, job, content, now).map(|wait| (now + wait, url.clone()));
    } else if job.status == JobState::Succeeded && receipt.status == JobState::Queued {
        // The page as it was when that job started has arrived.
        receipt.since = receipt.since.max(job.started_at.unwrap_or(0));
    } else if job.status == JobState::Succeeded {
        // An old job, as from a backup, has had the last word.
        receipt.next_try = Some((now, url.clone()));
    }
    true
}

/// Returns how long it is until the page's next try, if it needs one.
fn end_newest(receipt: &mut Receipt, job: &Job, content: Content, now: u64) -> Option<u64> {
    receipt.status = job.status;
    receipt.error = job
        .error
        .as_deref()
        .filter(|_| job.status == JobState::Failed)
        .map(|error| clipped_reason(error).into());
    match job.status {
        JobState::Failed => {
            let wait = FIRST_TRY_MS << (2 * receipt.failures.min(16));
            receipt.failures = receipt.failures.saturating_add(1);
            Some(wait.min(LONGEST_WAIT_MS))
        }
        JobState::Succeeded => {
            receipt.failures = 0;
            repeat_after_doubt(receipt, content, now)
        }
        _ => None,
    }
}

/// A page that has overtaken an unanswered call is delivered again after 10 s, 40 s, 160 s and 640 s.
fn repeat_after_doubt(receipt: &mut Receipt, content: Content, now: u64) -> Option<u64> {
    let doubt = receipt.doubt.as_mut().filter(|doubt| doubt.content != Some(content))?;
    let elapsed = now.saturating_sub(*doubt.overtaken_at.get_or_insert(now));
    if elapsed >= DOUBT_MS {
        receipt.doubt = None;
        return None;
    }
    Some((3 * elapsed).max(FIRST_TRY_MS))
}

/// Whether an attempt may have ended in anything but the processor's own result or final error.
fn may_lack_an_answer(job: &Job) -> bool {
    let took = job.finished_at.unwrap_or(0).saturating_sub(job.started_at.unwrap_or(0));
    let has_timed_out =
        job.status == JobState::Failed && job.timeout_ms.is_some_and(|timeout| took >= timeout / 2);
    match job.attempts {
        0 => false,
        1 if job.had_unanswered_call => true,
        1 => job.status == JobState::Cancelled || job.setbacks() + job.crashes > 0 || has_timed_out,
        _ => true,
    }
}

/// `key` with the receipt that its newest job alone gives, for a job that is put whole or is of an old format.
pub(crate) fn recall(mut key: KeyState, before: Option<&KeyState>, job: &Job) -> KeyState {
    key.receipt = job.is_a_change_job().then(|| after_arrival(before, job));
    if job.status.is_finished() {
        record_end(&mut key, job);
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Digest, Id};

    /// The state after one more job for `text`, which ends at `now`.
    fn run(before: Option<&KeyState>, text: &str, status: JobState, attempts: u32, now: u64) -> KeyState {
        let job = Job {
            id: Id::now_v7(),
            key: Some("u".into()),
            fingerprint: Some(Digest::of(text)),
            created_at: now,
            finished_at: Some(now),
            status,
            attempts,
            ..Job::default()
        };
        recall(KeyState::of(&job), before, &job)
    }

    fn next_try(key: &KeyState) -> Option<u64> {
        key.next_try().map(|(at, _)| *at)
    }

    #[test]
    fn a_failed_page_waits_four_times_as_long_each_time_and_at_most_a_day() {
        let (mut key, mut waits) = (None, Vec::new());
        for _ in 0..40 {
            key = Some(run(key.as_ref(), "a", JobState::Failed, 1, 0));
            waits.push(key.as_ref().and_then(next_try).unwrap() / 1000);
        }
        assert_eq!(waits[..8], [10, 40, 160, 640, 2560, 10_240, 40_960, 86_400]);
        assert_eq!(waits[39], 86_400);
        assert_eq!(next_try(&run(key.as_ref(), "b", JobState::Failed, 1, 0)), Some(10_000));
        assert_eq!(next_try(&run(key.as_ref(), "b", JobState::Succeeded, 1, 0)), None);
    }

    #[test]
    fn an_old_delivery_does_not_settle_a_later_call_that_got_no_answer() {
        let delivered = run(None, "a", JobState::Succeeded, 1, 0);
        let cut_off = run(Some(&delivered), "a", JobState::Cancelled, 1, 2 * DOUBT_MS);
        assert!(next_try(&run(Some(&cut_off), "b", JobState::Succeeded, 1, 2 * DOUBT_MS + 1)).is_some());
    }

    #[test]
    fn a_page_that_overtakes_an_unanswered_call_is_delivered_again_for_ten_minutes() {
        let repeated = run(None, "a", JobState::Succeeded, 2, 0);
        assert_eq!(next_try(&repeated), None);
        assert_eq!(next_try(&run(Some(&repeated), "b", JobState::Succeeded, 1, DOUBT_MS + 1)), None);

        let (mut key, mut times) = (run(Some(&repeated), "b", JobState::Succeeded, 1, 0), Vec::new());
        while let Some(at) = next_try(&key) {
            times.push(at / 1000);
            key = run(Some(&key), "b", JobState::Succeeded, 1, at);
        }
        assert_eq!(times, [10, 40, 160, 640]);
    }
}
