//! A recipient that passes each message on to a channel.

use actix::prelude::*;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

struct Probe<M>(UnboundedSender<M>);

impl<M: 'static> Actor for Probe<M> {
    type Context = Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Probe<M> {
    type Result = ();

    fn handle(&mut self, message: M, _: &mut Context<Self>) {
        let _ = self.0.send(message);
    }
}

pub fn probe<M: Message<Result = ()> + Send + 'static>() -> (Recipient<M>, UnboundedReceiver<M>) {
    let (sender, messages) = unbounded_channel();
    (Probe(sender).start().recipient(), messages)
}
