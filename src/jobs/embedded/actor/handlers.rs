//! For each message of the storage actor, the operation that it stands for, and which changes its answer waits for.

use std::collections::BTreeMap;

use actix::prelude::*;

use super::StorageActor;
use crate::jobs::backend::event_log::EventPage;
use crate::jobs::backend::{Claims, Page, Stats};
use crate::jobs::embedded::answers::{Wait, WhenStored};
use crate::jobs::embedded::messages::{
    AdvanceReader, Cancel, CheckSpace, Claim, CountJobs, Delete, Expire, ExpireEvents, ForgetReader,
    GetCursors, GetJob, GetKeys, GetLatest, GetRecord, GetStatus, ListEvents, ListJobs, ListNextTries,
    ListQueues, ListUnseenReaders, Purge, Put, SetCursors, SetPaused, Settle, Submit, TimeOut,
};
use crate::jobs::rules::Verdict;
use crate::model::{Accepted, Id, Job, JobRecord, KeyState, QueueName, Status};
use crate::support::error::Error;

/// Each line is a message, the type of its answer, the changes that the answer waits for, and the operation.
macro_rules! handlers {
    (|$jobs:ident| $($message:ident $fields:tt -> $answer:ty, $wait:expr => $operation:expr;)*) => {
        $(impl Handler<$message> for StorageActor {
            type Result = WhenStored<$answer>;

            fn handle(&mut self, $message $fields: $message, context: &mut Context<Self>) -> Self::Result {
                self.apply($wait, context, |$jobs| $operation)
            }
        })*
    };
}

handlers! { |jobs|
    Claim(queue, demand) -> Claims, Wait::Own => jobs.claim(&queue, demand);
    Settle(id, verdict) -> (), Wait::Own => jobs.settle(id, &verdict);
    Cancel(id) -> Option<Job>, Wait::AllOrAskAgain => jobs.finish_from_outside(id, &Verdict::Cancelled);
    TimeOut(id, error) -> Option<Job>, Wait::AllOrAskAgain => jobs.finish_from_outside(id, &Verdict::Failed(error));
    Purge { key, generation } -> (), Wait::All => jobs.purge(&key, generation);
    Put { record, placement } -> bool, Wait::All => jobs.put(record, placement);
    GetKeys(keys) -> Vec<Option<KeyState>>, Wait::AllOrAskAgain => jobs.keys(&keys);
    ListNextTries(search) -> Vec<KeyState>, Wait::AllOrAskAgain => jobs.next_tries(&search);
    GetCursors(prefix) -> BTreeMap<String, u64>, Wait::Own => jobs.store.cursors(&prefix);
    SetCursors { cursors, replace } -> (), Wait::Own => jobs.set_cursors(&cursors, replace);
    SetPaused(queue, paused) -> (), Wait::All => jobs.set_paused(&queue, paused);
    Expire(queue, retention) -> bool, Wait::Own => jobs.expire(&queue, retention);

    GetJob(id) -> Option<Job>, Wait::Job(id) => jobs.job(id);
    GetStatus(id) -> Option<Status>, Wait::Job(id) => jobs.status(id);
    GetRecord(id) -> Option<JobRecord>, Wait::Job(id) => jobs.record(id);
    GetLatest(key) -> Option<Job>, Wait::AllOrAskAgain => jobs.latest(key);
    ListJobs { filter, before, limit } -> Page, Wait::AllOrAskAgain => jobs.list(&filter, before, limit);
    CountJobs(queue) -> Stats, Wait::AllOrAskAgain => jobs.stats(&queue);
    ListQueues {} -> Vec<QueueName>, Wait::AllOrAskAgain => Ok(jobs.queues());
    CheckSpace {} -> (), Wait::All => jobs.store.check_space();

    ListEvents { cursor, limit } -> EventPage, Wait::AllOrAskAgain => jobs.events(cursor, limit);
    ExpireEvents(retention) -> bool, Wait::Own => jobs.expire_events(retention);
    AdvanceReader { name, cursor } -> u64, Wait::Own => Ok(jobs.advance_reader(name, cursor));
    ListUnseenReaders(time) -> Vec<String>, Wait::Own => Ok(jobs.readers_unseen_for(time));
    ForgetReader(name) -> bool, Wait::All => Ok(jobs.forget_reader(&name));
}

impl Handler<Submit> for StorageActor {
    type Result = WhenStored<Accepted>;

    fn handle(&mut self, Submit { mut new, prepared }: Submit, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::All, context, |jobs| {
            if !prepared {
                new.job.check()?;
                new.job.id = Id::now_v7();
            }
            jobs.submit(new)
        })
    }
}

impl Handler<Delete> for StorageActor {
    type Result = WhenStored<u64>;

    fn handle(&mut self, Delete(ids): Delete, context: &mut Context<Self>) -> Self::Result {
        if self.write_through.is_some() {
            return WhenStored::now(Err(Error::Invalid(
                "a storage of your own has no way to remove a job".into(),
            )));
        }
        self.apply(Wait::All, context, |jobs| jobs.delete(&ids))
    }
}
