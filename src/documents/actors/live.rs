//! A running document actor, which its shard gives a turn after each message.
//!
//! A task of its own would get its turn only after the whole batch had been sent, when the actor and its
//! message have left the processor's cache.

use actix::dev::ContextFut;
use actix::prelude::*;
use bytestring::ByteString;
use futures::FutureExt;
use tokio::task::coop::unconstrained;

use super::document::{ACTOR_BYTES, DocumentActor, Footprint};
use crate::support::error::{Error, Result};

/// The actor stops when this is dropped.
pub(super) struct Live {
    pub url: ByteString,
    /// The newest batch that has visited the actor.
    pub batch: u64,
    pub footprint: Footprint,
    address: Addr<DocumentActor>,
    running: Box<ContextFut<DocumentActor, Context<DocumentActor>>>,
}

impl Live {
    pub fn start(actor: DocumentActor) -> Self {
        let (url, footprint) = (actor.url(), Footprint { bytes: ACTOR_BYTES, unwritten: false });
        let running = Box::new(Context::new().into_future(actor));
        Self { url, batch: 0, footprint, address: running.address(), running }
    }

    /// Sends `message`, and returns the answer. A document actor waits for nothing, so one turn is enough.
    pub fn ask<M, T>(&mut self, message: M) -> Result<T>
    where
        M: Message<Result = Result<T>> + Send + 'static,
        T: Send + 'static,
        DocumentActor: Handler<M>,
    {
        let reply = self.address.send(message);
        (&mut *self.running).now_or_never();
        // Tokio would hold back a ready answer from a task that has taken many.
        unconstrained(reply).now_or_never().ok_or(Error::Stopping)??
    }
}
