//! Batches and sweeps.

use docfold::Error;
use docfold::jobs::{JobState, NewJob, Queue, Scheduler, Sweep};

use super::run;
use crate::support::jobs::{Gate, Place, counts, fail, find, finish, with_default};

#[test]
fn a_batch_is_taken_whole_and_in_order_or_not_at_all() {
    run(async |place| {
        let mut gate = Gate::new();
        let builder = with_default(Queue::new().processor(gate.processor(), 1).max_queued(400));
        let scheduler = builder.start(place.open().await).await.unwrap();
        scheduler.pause().await.unwrap();
        let numbered = |count: usize| (0..count).map(|number| NewJob::new(number.to_string()));
        let invalid = numbered(3).chain([NewJob::new("").label("no spaces", "")]);
        assert!(matches!(scheduler.submit_all(invalid).await, Err(Error::Invalid(_))));
        assert_eq!(scheduler.submit_all(numbered(300)).await.unwrap().len(), 300);
        assert!(matches!(scheduler.submit_all(numbered(101)).await, Err(Error::Overloaded(_))));
        assert_eq!(scheduler.stats().await.unwrap().queued, 300);
        scheduler.resume().await.unwrap();
        for number in 0..300 {
            assert_eq!(gate.next().await.payload, number.to_string());
        }
    });
}

#[test]
fn a_sweep_retries_each_match_once_and_cancels_only_what_waits() {
    run(async |place| {
        let scheduler = Scheduler::new(fail, 4, place.open().await).await.unwrap();
        let ids =
            finish(&scheduler, (0..600).map(|number| ["it timed out", "bad input"][number % 2].into())).await;
        scheduler.pause().await.unwrap();
        let timeouts = || Sweep::retry(JobState::Failed).matching(find(&["error.contains = timed"]));
        assert_eq!(counts(&scheduler, timeouts().dry_run(true)).await, (300, 0));
        let (first, second) = tokio::join!(counts(&scheduler, timeouts()), counts(&scheduler, timeouts()));
        assert_eq!((first.1 + second.1, counts(&scheduler, timeouts()).await), (300, (0, 0)));
        let stats = scheduler.stats().await.unwrap();
        assert_eq!((stats.queued, stats.failed, stats.unretried), (300, 600, 300));

        let again = scheduler.retry(ids[0]).await.unwrap().unwrap();
        assert_eq!(scheduler.job(ids[0]).await.unwrap().unwrap().retried_as, Some(again));
        assert_eq!(scheduler.job(again).await.unwrap().unwrap().retry_of, Some(ids[0]));
        assert_eq!(scheduler.stats().await.unwrap().unretried, 300);
        for criterion in ["error = bad input", "error.contains != timed"] {
            assert_eq!(scheduler.list(&find(&[criterion]), None, 1000).await.unwrap().jobs.len(), 300);
        }

        assert!(matches!(scheduler.sweep(Sweep::cancel(JobState::Failed)).await, Err(Error::Invalid(_))));
        let step = scheduler.sweep(Sweep::cancel(JobState::Queued).step(100)).await.unwrap();
        assert_eq!(
            counts(&scheduler, Sweep::cancel(JobState::Queued).after(step.next.unwrap())).await,
            (201, 201)
        );
        assert_eq!(scheduler.stats().await.unwrap().cancelled, 301);
    });
}
