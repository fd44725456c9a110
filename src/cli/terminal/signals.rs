//! SIGINT and SIGTERM: the first asks for a clean stop, and the second ends the process.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct Signals(watch::Receiver<Option<u8>>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (sender, receiver) = watch::channel(None);
        actix_rt::spawn(async move {
            loop {
                let kind = tokio::select! {
                    _ = interrupt.recv() => SignalKind::interrupt(),
                    _ = terminate.recv() => SignalKind::terminate(),
                };
                if sender.send_replace(Some(kind.as_raw_value() as u8)).is_some() {
                    std::process::exit(128 + kind.as_raw_value());
                }
            }
        });
        Ok(Self(receiver))
    }

    /// The number of the signal, if one has come.
    pub fn received(&self) -> Option<u8> {
        *self.0.borrow()
    }

    pub async fn wait(&mut self) {
        let _ = self.0.wait_for(Option::is_some).await;
    }
}
