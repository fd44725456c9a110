//! Feeds a [`Source`] into the fold.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::delivery::{Delivery, Source};
use super::summary::Summary;
use crate::documents::handle::Documents;
use crate::documents::sink::Sink;
use crate::model::Document;
use crate::support::error::{Error, Result, excerpt};

/// The rejected updates, until the source is free to take them.
type Rejects = Arc<Mutex<Vec<(Document, Error)>>>;

impl Documents {
    /// Folds all of `source` into `sink`. No output is lost, though some repeat after a failure.
    ///
    /// If another caller drops an earlier [`StagedBatch`](crate::documents::StagedBatch), the updates after it are
    /// folded again. The sink may by then have had an output that included the dropped batch.
    ///
    /// Staging, publishing and storing overlap. When a step fails, the batches that are past it
    /// still finish, and the others roll back unacknowledged.
    pub async fn pump(
        &self,
        source: &mut (impl Source + ?Sized),
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary> {
        sink.before_fold(self).await?;
        let (sender, deliveries) = mpsc::channel(1);
        let mut total = Summary::default();
        let fold = self.folding().run(deliveries, sink, |report| total += report.summary);
        let rejects = Rejects::default();
        let (rejected, folded) = tokio::join!(self.receive_all(source, sender, &rejects), fold);
        let last_rejected = self.hand_back(&rejects, source).await;
        folded?;
        sink.after_fold().await?;
        Ok(Summary { rejected: rejected? + last_rejected?, ..total })
    }

    /// Passes on deliveries until the source or the fold ends, and returns how many updates were rejected.
    async fn receive_all(
        &self,
        source: &mut (impl Source + ?Sized),
        fold: mpsc::Sender<Delivery>,
        rejects: &Rejects,
    ) -> Result<u64> {
        let mut rejected = 0;
        while let Ok(slot) = fold.reserve().await {
            let received = tokio::select! {
                biased;
                () = fold.closed() => None,
                received = source.receive() => received?,
            };
            let Some(mut delivery) = received else { break };
            self.screen(&mut delivery, rejects);
            rejected += self.hand_back(rejects, source).await?;
            if delivery.set_aside.is_none() {
                let rejects = rejects.clone();
                delivery = delivery.on_reject(move |_, update, reason| {
                    rejects.lock().push((update.clone(), reason));
                    Ok(())
                });
            }
            slot.send(delivery);
        }
        Ok(rejected)
    }

    /// Moves the invalid documents to `rejects`.
    fn screen(&self, delivery: &mut Delivery, rejects: &Rejects) {
        let (count, mut kept) = (delivery.documents.len(), Vec::new());
        for (index, document) in std::mem::take(&mut delivery.documents).into_iter().enumerate() {
            let document = delivery.command.trim(document);
            // For an update, this is the same as `check`.
            match self.limits().check_import(&document) {
                Ok(()) => {
                    delivery.documents.push(document);
                    kept.push(index);
                }
                Err(reason) => rejects.lock().push((document, reason)),
            }
        }
        // The source knows its documents by the indexes that they had.
        if let Some(mut set_aside) = delivery.set_aside.take_if(|_| kept.len() < count) {
            delivery.set_aside =
                Some(Box::new(move |index, update, reason| set_aside(kept[index], update, reason)));
        }
    }

    /// Gives `rejects` to the source, and returns how many there were.
    async fn hand_back(&self, rejects: &Rejects, source: &mut (impl Source + ?Sized)) -> Result<u64> {
        let rejects = std::mem::take(&mut *rejects.lock());
        let count = rejects.len() as u64;
        for (document, reason) in rejects {
            self.activity().reject(excerpt(document.url()), None, &reason.to_string());
            source.reject(document, reason).await?;
        }
        Ok(count)
    }
}
