//! `docfold fold --final`: each Url that the input names once, as it ends up.

use std::io;
use std::path::Path;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::input::Input;
use super::output::{Batcher, Discard, write_all};
use crate::cli::settings::StorageSettings;
use crate::documents::sorting::{Final, SortingFold};
use crate::documents::{Delivery, Documents, Source, Summary};
use crate::file::FileSink;
use crate::storage::check_space;
use crate::support::error::{Error, Result};
use crate::support::runtime::blocking;
use crate::support::sorted_set::SortedSet;

/// A smaller budget would make more runs than their merge can hold.
const SMALLEST_SORTING_BUDGET: usize = 16 << 20;
const URL_SET_BYTES: usize = 16 << 20;
/// Each may hold a record of the largest size.
const LOOKUPS_AT_ONCE: usize = 16;

/// What became of the updates if any were folded, and how many documents were written. None are after an interruption.
pub(super) type Finals = (Option<Summary>, u64);

/// Without a store, the updates are only sorted.
pub(super) async fn by_sorting(
    input: &mut Input,
    storage: &StorageSettings,
    sink: &mut FileSink,
) -> Result<Finals> {
    let (directory, budget) =
        (std::env::temp_dir(), usize::try_from(storage.memory_budget).unwrap_or(usize::MAX));
    let mut fold = SortingFold::new(&directory, budget.max(SMALLEST_SORTING_BUDGET))?;
    while let located = input.receive_located().await?
        && !located.is_empty()
    {
        check_space(&directory, storage.min_free_disk)?;
        located.into_iter().try_for_each(|(update, origin)| fold.add(update, origin))?;
        // A signal is noticed only between two turns of this task.
        tokio::task::yield_now().await;
    }
    if input.interruption().is_some() {
        return Ok((None, 0));
    }

    let (reject, (to_write, mut batches)) = (input.source.rejecter(), mpsc::channel(1));
    let merging = blocking(move || {
        let send = |batch| to_write.blocking_send(batch).map_err(|_| Error::Stopping);
        let mut batcher = Batcher::default();
        let summary = fold.finish(|result| match result {
            Final::Document(document) => batcher.add(document).map_or(Ok(()), send),
            Final::Rejected(update, origin, reason) => reject(origin, &update, reason),
        })?;
        let count = batcher.count;
        send(batcher.rest()).map(|()| (Some(summary), count))
    });
    let writing = async move {
        while let Some(batch) = batches.recv().await {
            sink.write(batch).await?;
        }
        Ok(())
    };
    let (merged, written): (_, Result<()>) = tokio::join!(merging, writing);
    written.and(merged)
}

/// With a store in `directory`, the updates are folded into that, and their Urls are then looked up.
pub(super) async fn by_lookups(
    input: &mut Input,
    documents: &Documents,
    directory: &Path,
    sink: &mut FileSink,
) -> Result<Finals> {
    let mut noted = Noted { input, urls: SortedSet::new(directory, URL_SET_BYTES).map_err(spill_error)? };
    let summary = documents.pump(&mut noted, &mut Discard).await?;
    if noted.input.interruption().is_some() {
        return Ok((Some(summary), 0));
    }
    let lookups = stream::iter(noted.urls.sorted().map_err(spill_error)?)
        .map(async |url| documents.get(&url.map_err(spill_error)?).await);
    let finals = lookups.buffered(LOOKUPS_AT_ONCE).try_filter_map(async |document| Ok(document));
    Ok((Some(summary), write_all(finals, sink).await?))
}

fn spill_error(error: io::Error) -> Error {
    Error::Storage(format!("cannot keep the list of Urls for --final: {error}"))
}

/// A source that notes the Urls that pass through it.
struct Noted<'a> {
    input: &'a mut Input,
    urls: SortedSet,
}

#[async_trait]
impl Source for Noted<'_> {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        let delivery = self.input.receive().await?;
        let mut documents = delivery.iter().flat_map(Delivery::documents);
        documents.try_for_each(|document| self.urls.insert(document.url())).map_err(spill_error)?;
        Ok(delivery)
    }
}
