//! A recipient for tests, which passes each message on to a channel.

use actix::prelude::*;
use tokio::sync::mpsc;

struct Forward<M>(mpsc::UnboundedSender<M>);

impl<M: 'static> Actor for Forward<M> {
    type Context = Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Forward<M> {
    type Result = ();

    fn handle(&mut self, message: M, _: &mut Context<Self>) {
        let _ = self.0.send(message);
    }
}

pub fn probe<M: Message<Result = ()> + Send + 'static>() -> (Recipient<M>, mpsc::UnboundedReceiver<M>) {
    let (sender, messages) = mpsc::unbounded_channel();
    (Forward(sender).start().recipient(), messages)
}
