//! A deployment of one daemon, whose store is the only copy of the documents.

use std::sync::Arc;

use async_trait::async_trait;

use super::delivery::registration::PURGES;
use super::deployment::{Deployment, Taken};
use super::in_step::Deliveries;
use super::in_step::instances::{Alone, Instances};
use super::purge::{self, Store};
use super::sweep;
use crate::documents::{
    Delivery, Document, Documents, Effect, Matched, Operation, Output, PageSweep, Publish, Selection,
    SweptPages,
};
use crate::model::Command;
use crate::support::error::{Error, Result};

pub(crate) struct Embedded {
    pub documents: Documents,
    pub deliveries: Option<Deliveries>,
}

impl Embedded {
    async fn await_registration(&self) -> Result<()> {
        let Some(deliveries) = &self.deliveries else { return Ok(()) };
        deliveries.courier.register().await.map(drop)
    }
}

#[async_trait]
impl Deployment for Embedded {
    fn documents(&self) -> &Documents {
        &self.documents
    }

    /// A caller that has its answer finds the jobs at once, in each queue that has room.
    async fn take(&self, documents: Vec<Document>, command: Command) -> Result<Vec<Result<Taken>>> {
        self.await_registration().await?;
        let urls: Vec<String> = documents.iter().map(|document| document.url().to_owned()).collect();
        let (effects, _) = self.documents.fold(Delivery::of(documents, command)).await?;
        if let Some(deliveries) = &self.deliveries {
            deliveries.courier.await_jobs_briefly().await;
        }
        let taken = |(url, effect)| match effect {
            Effect::Changed => Ok(Taken::Folded { url, changed: true }),
            Effect::Unchanged => Ok(Taken::Folded { url, changed: false }),
            Effect::Blocked => Ok(Taken::Blocked { url }),
            Effect::Dropped => Ok(Taken::Skipped),
            Effect::Rejected(reason) => {
                self.documents.activity().reject("an HTTP request".into(), Some(url), &reason);
                Err(Error::Invalid(reason))
            }
        };
        Ok(urls.into_iter().zip(effects).map(taken).collect())
    }

    async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched> {
        self.await_registration().await?;
        let documents = &self.documents;
        let matched = purge::run(
            documents,
            documents.limits(),
            &mut Store(documents, &mut Unpublished),
            operation,
            selection,
        )
        .await?;
        if let Some(deliveries) = &self.deliveries {
            deliveries.courier.await_followers(|follower| follower == PURGES).await?;
        }
        Ok(matched)
    }

    async fn sweep(&self, sweep: PageSweep) -> Result<SweptPages> {
        self.await_registration().await?;
        let documents = &self.documents;
        sweep::run(documents, documents.limits(), &mut Store(documents, &mut Unpublished), &sweep).await
    }

    fn instances(&self) -> Arc<dyn Instances> {
        let courier = self.deliveries.as_ref().map(|deliveries| deliveries.courier.clone());
        Arc::new(Alone { documents: self.documents.clone(), courier })
    }

    fn deliveries(&self) -> Option<&Deliveries> {
        self.deliveries.as_ref()
    }
}

/// Without Kafka, a daemon's outputs go nowhere but to its outbox.
struct Unpublished;

#[async_trait]
impl Publish for Unpublished {
    async fn publish_all(&mut self, _: Vec<Output>) -> Result<()> {
        Ok(())
    }
}
