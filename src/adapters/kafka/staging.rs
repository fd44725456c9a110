//! Decides what becomes of each polled record, and stages the updates among them.

use std::collections::HashSet;

use futures::executor::block_on;

use super::Step;
use super::group::Assignment;
use super::publishing::OutputLimit;
use super::record::{Incoming, partition_of};
use super::status::Shared;
use crate::documents::{StagedBatch, Stager};
use crate::model::Document;

/// What becomes of a polled record.
pub(super) enum Fate {
    /// Its value is null.
    Skip,
    Reject(String),
    /// Another instance owns this Url, which is in this partition.
    Forward(String, i32),
    Fold(Document),
}

/// Records that are ready to be published. The batch has an outcome for each one that is to be folded.
pub(super) struct StagedRecords<'a> {
    pub records: Vec<(Incoming<'a>, Fate)>,
    pub batch: StagedBatch,
    /// Whether its documents may start generations. Either all of a batch's do, or none.
    pub overrules: bool,
}

pub(super) struct RecordStager<'a> {
    shared: &'a Shared,
    assignment: &'a Assignment,
    output_limit: OutputLimit,
    stager: Stager,
}

impl<'a> RecordStager<'a> {
    pub fn new(shared: &'a Shared, assignment: &'a Assignment, output_limit: OutputLimit) -> Self {
        Self { shared, assignment, output_limit, stager: shared.documents.stager() }
    }

    pub fn fate_of(&self, record: &Incoming<'_>) -> Fate {
        let document = match record.decode(&self.shared.options.decoder) {
            None => return Fate::Skip,
            Some(Err(reason)) => return Fate::Reject(reason.to_string()),
            Some(Ok(document)) => document,
        };
        let partition = partition_of(document.url(), self.shared.changelog.partitions);
        if self.assignment.owned.contains(&partition) {
            Fate::Fold(document)
        } else {
            Fate::Forward(document.url().to_owned(), partition)
        }
    }

    /// Takes as many of `records` as one batch holds, and at least one.
    ///
    /// An output's size is known only once it is staged. An update whose output the broker would
    /// refuse is rejected, and the batch is staged again without it.
    pub fn stage_some<'r>(&mut self, records: &mut Vec<(Incoming<'r>, Fate)>) -> Step<StagedRecords<'r>> {
        loop {
            let (mut indexes, mut updates) = (Vec::new(), Vec::<Document>::new());
            for (index, (_, fate)) in records.iter().enumerate() {
                let Fate::Fold(update) = fate else { continue };
                indexes.push(index);
                if updates.first().is_some_and(|first| first.overrules() != update.overrules()) {
                    break;
                }
                updates.push(update.clone());
            }
            let overrules = updates.first().is_some_and(Document::overrules);
            let batch = block_on(self.stager.stage_some(&updates))?;
            let mut urls_with_a_misfit = HashSet::new();
            for (index, outcome) in indexes.iter().zip(batch.outcomes()) {
                let Some(output) = outcome.output() else { continue };
                let (record, fate) = &mut records[*index];
                let Some(reason) = self.output_limit.misfit(record, &output.document) else { continue };
                // Only a Url's first misfit is certain, because its later outputs were built on that one.
                if urls_with_a_misfit.insert(output.document.url()) {
                    *fate = Fate::Reject(reason);
                }
            }
            if urls_with_a_misfit.is_empty() {
                let first_left_out = indexes.get(batch.outcomes().len()).copied().unwrap_or(records.len());
                let rest = records.split_off(first_left_out);
                return Ok(StagedRecords { records: std::mem::replace(records, rest), batch, overrules });
            }
        }
    }
}
