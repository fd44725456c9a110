//! The storage actor's answers, which wait until what they rest on is on stable storage.

use std::cell::Cell;
use std::rc::Rc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Actor, Message};

use crate::model::Id;
use crate::support::error::Result;

/// Which changes an answer waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    /// Every change so far. It fails if the next attempt to store them does.
    All,
    /// As `All`, for an answer that shows jobs. If a user's storage refuses a job's outcome, that
    /// is replaced. The answer is then `Error::RolledBack`, and the caller asks again.
    AllOrAskAgain,
    /// As `AllOrAskAgain`, but only the changes to this job.
    Job(Id),
    /// The message's own changes, if it made any, however many attempts they take.
    Own,
}

/// Where a held answer goes. actix provides that only after the handler has returned.
type Addressee<T> = Rc<Cell<Option<OneshotSender<Result<T>>>>>;

/// What a handler of the storage actor returns.
pub struct WhenStored<T>(Timing<T>);

enum Timing<T> {
    Now(Result<T>),
    Later(Addressee<T>),
}

impl<T> WhenStored<T> {
    pub(crate) fn now(answer: Result<T>) -> Self {
        Self(Timing::Now(answer))
    }
}

impl<A: Actor, M: Message<Result = Result<T>>, T> MessageResponse<A, M> for WhenStored<T> {
    fn handle(self, _: &mut A::Context, reply: Option<OneshotSender<Result<T>>>) {
        match (self.0, reply) {
            (Timing::Now(answer), Some(reply)) => {
                let _ = reply.send(answer);
            }
            (Timing::Now(_), None) => {}
            (Timing::Later(addressee), reply) => addressee.set(reply),
        }
    }
}

struct HeldAnswer {
    wait: Wait,
    /// Sends the answer, or else the error of the sync that it waited for.
    release: Box<dyn FnOnce(Result<()>)>,
}

/// Answers that wait for the same sync, oldest first.
#[derive(Default)]
pub(crate) struct HeldAnswers(Vec<HeldAnswer>);

impl HeldAnswers {
    pub fn hold<T: 'static>(&mut self, wait: Wait, answer: Result<T>) -> WhenStored<T> {
        let addressee = Addressee::default();
        let response = WhenStored(Timing::Later(addressee.clone()));
        let release = move |synced: Result<()>| {
            if let Some(reply) = addressee.take() {
                let _ = reply.send(synced.and(answer));
            }
        };
        self.0.push(HeldAnswer { wait, release: Box::new(release) });
        response
    }

    pub fn release_all(&mut self, synced: &Result<()>) {
        self.release_where(|_| true, synced);
    }

    pub fn release_where(&mut self, wanted: impl Fn(Wait) -> bool, synced: &Result<()>) {
        for answer in self.0.extract_if(.., |answer| wanted(answer.wait)) {
            (answer.release)(synced.clone());
        }
    }

    /// Takes back the answers of a sync that has failed.
    pub fn put_first(&mut self, older: Self) {
        self.0.splice(..0, older.0);
    }
}
