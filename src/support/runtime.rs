//! A private actix system, so that a handle works under any executor and never blocks the caller's.

use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, System};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::error::{Error, Result, catch_panic};

/// Owns the threads of an actix system. Dropping it stops them.
pub(crate) struct Runtime {
    system: System,
    arbiter: ArbiterHandle,
    stopped: CancellationToken,
}

impl Runtime {
    /// Starts a system on a new thread and runs `setup` in it. Arbiters that `setup` adds to its
    /// argument are joined when the system stops.
    pub async fn start<T: Send + 'static>(
        name: &str,
        setup: impl AsyncFnOnce(&mut Vec<Arbiter>) -> Result<T> + Send + 'static,
    ) -> Result<(Self, T)> {
        let (reply, started) = oneshot::channel();
        let body = move || {
            let stopped = CancellationToken::new();
            let _announce = stopped.clone().drop_guard();
            let runner = System::new();
            let mut arbiters = Vec::new();
            runner.block_on(async {
                let runtime = Self { system: System::current(), arbiter: Arbiter::current(), stopped };
                let _ = reply.send(setup(&mut arbiters).await.map(|value| (runtime, value)));
            });
            let _ = runner.run();
            for arbiter in arbiters {
                arbiter.stop();
                let _ = arbiter.join();
            }
        };
        spawn_thread(name, body)?;
        started.await.map_err(|_| Error::Panicked(format!("the {name} thread panicked while starting")))?
    }

    /// Runs `work` on the system. It runs to its end even if the returned future is dropped.
    pub fn detach<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.arbiter.spawn(async move {
            let _ = reply.send(work.await);
        });
        async { answer.await? }
    }

    /// Runs `work` on the system, and waits for nothing.
    #[cfg(feature = "files")]
    pub fn spawn(&self, work: impl Future + Send + 'static) {
        self.arbiter.spawn(async move { drop(work.await) });
    }

    /// Runs `work` on the system, for as long as the returned future is kept.
    #[cfg(feature = "files")]
    pub async fn attach<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let abandoned = CancellationToken::new();
        let _while_kept = abandoned.clone().drop_guard();
        self.detach(async move { abandoned.run_until_cancelled(work).await.ok_or(Error::Stopping)? }).await
    }

    /// As `detach`, for work that cannot move between threads once it has begun.
    #[cfg(feature = "postgres")]
    pub async fn detach_with<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.arbiter.spawn_fn(|| {
            actix::spawn(async {
                let _ = reply.send(work().await);
            });
        });
        answer.await?
    }

    /// Starts `actor` on the system, from any thread.
    pub fn start_actor<A: Actor<Context = Context<A>> + Send>(&self, actor: A) -> Addr<A> {
        A::start_in_arbiter(&self.arbiter, |context| {
            context.set_mailbox_capacity(0);
            actor
        })
    }

    /// Stops the system, and returns once its actors have been dropped.
    pub async fn stop(&self) {
        self.system.stop();
        self.stopped.cancelled().await;
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.system.stop();
    }
}

/// Starts an actor whose mailbox never parks a sender. A parked `send` can be overtaken by a later
/// one, so this is what keeps messages in order; permits at the entry bound the work instead.
pub(crate) fn start_ordered<A: Actor<Context = Context<A>>>(actor: A) -> Addr<A> {
    let mut context = Context::new();
    context.set_mailbox_capacity(0);
    context.run(actor)
}

/// Runs blocking storage work off the calling thread, which must be inside a tokio runtime.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(|| catch_panic(work)).await.map_err(|_| Error::Stopping)?;
    outcome.map_err(|message| Error::Storage(format!("the storage panicked: {message}")))?
}

pub(crate) fn spawn_thread(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    match std::thread::Builder::new().name(name.to_owned()).spawn(body) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::Unavailable(format!("cannot start the {name} thread: {error}"))),
    }
}

/// As [`spawn_thread`], for a thread that ends before `scope` does.
#[cfg(feature = "kafka")]
pub(crate) fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope std::thread::Scope<'scope, '_>,
    name: &str,
    body: impl FnOnce() -> T + Send + 'scope,
) -> Result<std::thread::ScopedJoinHandle<'scope, T>> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, body);
    spawned.map_err(|error| Error::Unavailable(format!("cannot start the {name} thread: {error}")))
}
