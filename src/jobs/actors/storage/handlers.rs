//! For each message of the storage actor, the operation that it stands for, and which changes its answer waits for.

use actix::prelude::*;

use super::StorageActor;
use crate::error::Error;
use crate::jobs::actors::answers::{Wait, WhenStored};
use crate::jobs::actors::storage_messages::{
    AdvanceReader, Cancel, CheckSpace, Claim, CountJobs, Delete, Expire, ExpireEvents, GetJob, GetLatest,
    GetRecord, GetStatus, ListEvents, ListJobs, ListQueues, Purge, Put, SetPaused, Settle, Submit, TimeOut,
};
use crate::jobs::backend::event_log::EventPage;
use crate::jobs::backend::{Claims, Page, Stats};
use crate::jobs::rules::Verdict;
use crate::model::{Accepted, Id, Job, JobRecord, QueueName, Status};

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

impl Handler<Claim> for StorageActor {
    type Result = WhenStored<Claims>;

    fn handle(&mut self, Claim(queue, demand): Claim, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Own, context, |jobs| jobs.claim(&queue, demand))
    }
}

impl Handler<Settle> for StorageActor {
    type Result = WhenStored<()>;

    fn handle(&mut self, Settle(id, verdict): Settle, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Own, context, |jobs| jobs.settle(id, &verdict))
    }
}

impl Handler<Cancel> for StorageActor {
    type Result = WhenStored<Option<Job>>;

    fn handle(&mut self, Cancel(id): Cancel, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| jobs.finish_from_outside(id, &Verdict::Cancelled))
    }
}

impl Handler<TimeOut> for StorageActor {
    type Result = WhenStored<Option<Job>>;

    fn handle(&mut self, TimeOut(id, error): TimeOut, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| jobs.finish_from_outside(id, &Verdict::Failed(error)))
    }
}

impl Handler<Purge> for StorageActor {
    type Result = WhenStored<()>;

    fn handle(&mut self, Purge { key, generation }: Purge, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::All, context, |jobs| jobs.purge(&key, generation))
    }
}

impl Handler<Put> for StorageActor {
    type Result = WhenStored<bool>;

    fn handle(&mut self, Put { record, replace }: Put, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::All, context, |jobs| jobs.put(record, replace))
    }
}

impl Handler<SetPaused> for StorageActor {
    type Result = WhenStored<()>;

    fn handle(&mut self, SetPaused(queue, paused): SetPaused, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::All, context, |jobs| jobs.set_paused(&queue, paused))
    }
}

impl Handler<Expire> for StorageActor {
    type Result = WhenStored<bool>;

    fn handle(&mut self, Expire(queue, retention): Expire, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Own, context, |jobs| jobs.expire(&queue, retention))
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

impl Handler<GetJob> for StorageActor {
    type Result = WhenStored<Option<Job>>;

    fn handle(&mut self, GetJob(id): GetJob, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Job(id), context, |jobs| jobs.job(id))
    }
}

impl Handler<GetStatus> for StorageActor {
    type Result = WhenStored<Option<Status>>;

    fn handle(&mut self, GetStatus(id): GetStatus, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Job(id), context, |jobs| jobs.status(id))
    }
}

impl Handler<GetRecord> for StorageActor {
    type Result = WhenStored<Option<JobRecord>>;

    fn handle(&mut self, GetRecord(id): GetRecord, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Job(id), context, |jobs| jobs.record(id))
    }
}

impl Handler<GetLatest> for StorageActor {
    type Result = WhenStored<Option<Job>>;

    fn handle(&mut self, GetLatest(key): GetLatest, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| jobs.latest(key))
    }
}

impl Handler<ListJobs> for StorageActor {
    type Result = WhenStored<Page>;

    fn handle(&mut self, message: ListJobs, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| {
            jobs.list(&message.filter, message.before, message.limit)
        })
    }
}

impl Handler<CountJobs> for StorageActor {
    type Result = WhenStored<Stats>;

    fn handle(&mut self, CountJobs(queue): CountJobs, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| jobs.stats(&queue))
    }
}

impl Handler<CheckSpace> for StorageActor {
    type Result = WhenStored<()>;

    fn handle(&mut self, _: CheckSpace, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::All, context, |jobs| jobs.store.check_space())
    }
}

impl Handler<ListQueues> for StorageActor {
    type Result = WhenStored<Vec<QueueName>>;

    fn handle(&mut self, _: ListQueues, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| Ok(jobs.queues()))
    }
}

impl Handler<ListEvents> for StorageActor {
    type Result = WhenStored<EventPage>;

    fn handle(&mut self, message: ListEvents, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::AllOrAskAgain, context, |jobs| jobs.events(message.cursor, message.limit))
    }
}

impl Handler<ExpireEvents> for StorageActor {
    type Result = WhenStored<bool>;

    fn handle(&mut self, ExpireEvents(retention): ExpireEvents, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Own, context, |jobs| jobs.expire_events(retention))
    }
}

impl Handler<AdvanceReader> for StorageActor {
    type Result = WhenStored<u64>;

    fn handle(&mut self, message: AdvanceReader, context: &mut Context<Self>) -> Self::Result {
        self.apply(Wait::Own, context, |jobs| Ok(jobs.advance_reader(message.name, message.cursor)))
    }
}
