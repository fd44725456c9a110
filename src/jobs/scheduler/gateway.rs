//! Lets an application's own actors reach a [`Scheduler`] by message.

use actix::prelude::*;

use super::handle::Scheduler;
use crate::jobs::embedded::messages::Submit;
use crate::jobs::events::Finished;
use crate::model::Accepted;
use crate::support::error::Result;

struct SchedulerGateway(Scheduler);

impl Actor for SchedulerGateway {
    type Context = Context<Self>;
}

impl Handler<Submit> for SchedulerGateway {
    type Result = ResponseFuture<Result<Accepted>>;

    fn handle(&mut self, message: Submit, _: &mut Context<Self>) -> Self::Result {
        let scheduler = self.0.clone();
        Box::pin(async move { scheduler.submit(message.new).await })
    }
}

impl Scheduler {
    /// Takes jobs as actix messages, and answers as [`submit`](Self::submit) does. Like a clone of this
    /// handle, it keeps the scheduler running.
    ///
    /// Await each `send`: with `do_send`, nothing bounds the jobs that wait, and errors are lost.
    pub fn recipient(&self) -> Recipient<Submit> {
        self.runtime().start_actor(SchedulerGateway(self.clone())).recipient()
    }

    /// Tells `subscriber` of each job that finishes from now on, in any queue and on any node, until the subscriber stops.
    ///
    /// A crash, or a lost connection to PostgreSQL, loses messages, and a slow subscriber's mailbox grows.
    /// Where an outcome must not be missed, [`wait`](Self::wait) for it, or follow the
    /// [`events`](Self::events).
    pub fn subscribe(&self, subscriber: Recipient<Finished>) {
        self.notices().subscribe(subscriber);
    }
}
