//! Where outputs go.

use async_trait::async_trait;

use super::fold::folding::Publish;
use super::handle::Documents;
use crate::model::Output;
use crate::support::error::Result;

/// Where outputs go. A sink that wraps another should pass all three calls on.
#[async_trait]
pub trait Sink: Send {
    /// Returns once `outputs` are safe. After an error or a crash they are emitted again.
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()>;

    /// Comes before the first output of a pump or a purge of `documents`.
    async fn before_fold(&mut self, _documents: &Documents) -> Result<()> {
        Ok(())
    }

    /// Comes once the last output of that pump or purge has been committed.
    async fn after_fold(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl<S: Sink + ?Sized> Publish for S {
    async fn publish_all(&mut self, outputs: Vec<Output>) -> Result<()> {
        self.publish(outputs).await
    }
}
