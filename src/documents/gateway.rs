//! Lets an application's own actors reach a [`Documents`] by message.

use actix::prelude::*;

use super::actors::supervisor::{Changed, SubscribeToOutputs};
use super::handle::Documents;
use crate::model::Document;
use crate::support::error::Result;

/// Folds one update, and answers as [`Documents::process`] does.
#[derive(Debug, Message)]
#[rtype(result = "Result<Option<Document>>")]
pub struct Update(Document);

impl Update {
    /// Folds `update`.
    pub fn new(update: Document) -> Self {
        Self(update)
    }
}

struct DocumentsGateway(Documents);

impl Actor for DocumentsGateway {
    type Context = Context<Self>;
}

impl Handler<Update> for DocumentsGateway {
    type Result = ResponseFuture<Result<Option<Document>>>;

    fn handle(&mut self, Update(update): Update, _: &mut Context<Self>) -> Self::Result {
        let documents = self.0.clone();
        Box::pin(async move { documents.process(update).await })
    }
}

impl Documents {
    /// Takes updates as actix messages. Like a clone of this handle, it keeps the actors running.
    ///
    /// Await each `send`: with `do_send`, nothing bounds the updates that wait, and errors are lost.
    pub fn recipient(&self) -> Recipient<Update> {
        self.runtime().start_actor(DocumentsGateway(self.clone())).recipient()
    }

    /// Tells `subscriber` of each output from now on, in order, once its state is stored.
    ///
    /// A crash between the two loses the message, and a slow subscriber's mailbox grows. Where every
    /// output must arrive, publish it before the commit, with [`stage`](Self::stage) or [`pump`](Self::pump).
    pub fn subscribe(&self, subscriber: Recipient<Changed>) {
        self.supervisor().do_send(SubscribeToOutputs::new(subscriber));
    }
}
