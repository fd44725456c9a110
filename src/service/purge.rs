//! Purging and unblocking pages, on one store or on all the instances of a deployment.

use crate::documents::pages::catalogue::Catalogue;
use crate::documents::{Delivery, Documents, Limits, Matched, Operation, Publish, Selection, Sink, Walk};
use crate::model::{Action, Command, Document};
use crate::support::error::Result;

/// Whatever folds the commands of a purge or a sweep.
#[async_trait::async_trait]
pub(crate) trait Owners: Send {
    /// Returns once the owner of each of `pages` has committed `command`.
    async fn carry_out(&mut self, command: Command, pages: Vec<Document>) -> Result<()>;
}

/// Purges or unblocks the pages of `selection`, a bounded number at a time.
pub(crate) async fn run(
    catalogue: &dyn Catalogue,
    limits: &Limits,
    owners: &mut dyn Owners,
    operation: Operation,
    selection: Selection,
) -> Result<Matched> {
    let action = if operation == Operation::Purge { Action::Purge } else { Action::Unblock };
    let mut walk = Walk::new(catalogue, operation, selection, limits).await?;
    while let Some(urls) = walk.next().await? {
        let pages = urls.into_iter().map(|url| Document::deletion(url, 0)).collect();
        owners.carry_out(Command::new(action), pages).await.map_err(|error| walk.cut_off(error))?;
    }
    Ok(walk.finish())
}

/// One store, which owns every Url, and the sink for its outputs.
pub(super) struct Store<'a, S: ?Sized>(pub &'a Documents, pub &'a mut S);

#[async_trait::async_trait]
impl<S: Publish + ?Sized> Owners for Store<'_, S> {
    async fn carry_out(&mut self, command: Command, pages: Vec<Document>) -> Result<()> {
        self.0.fold_into(Delivery::of(pages, command), self.1).await.map(drop)
    }
}

impl Documents {
    /// Takes pages down. Each keeps only its fetch time, in a new generation, and is deleted and
    /// blocked: its updates are dropped until [`unblock`](Self::unblock).
    ///
    /// The outputs go to `sink`. If that is a `ChangeJobs`, the pages' jobs lose their contents too. It is
    /// safe to repeat after an error.
    pub async fn purge(&self, selection: Selection, sink: &mut (impl Sink + ?Sized)) -> Result<Matched> {
        self.overrule(Operation::Purge, selection, sink).await
    }

    /// Lifts the block of purged pages. The next newer fetch of each revives it.
    pub async fn unblock(&self, selection: Selection, sink: &mut (impl Sink + ?Sized)) -> Result<Matched> {
        self.overrule(Operation::Unblock, selection, sink).await
    }

    async fn overrule(
        &self,
        operation: Operation,
        selection: Selection,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Matched> {
        sink.before_fold(self).await?;
        let matched = run(self, self.limits(), &mut Store(self, sink), operation, selection).await?;
        sink.after_fold().await.map(|()| matched)
    }
}
