//! Decides what becomes of each polled record, and stages the updates among them.

use std::collections::HashSet;

use futures::executor::block_on;
use rdkafka::Message;

use super::group::Assignment;
use super::publishing::OutputLimit;
use crate::documents::{StagedBatch, Stager};
use crate::kafka::topics::record::{Incoming, partition_of};
use crate::kafka::{Shared, Step};
use crate::model::Arrival;

/// What becomes of a polled record.
pub(crate) enum Fate {
    /// Its value is null, or the header of a file.
    Skip,
    Reject(String),
    /// Another instance owns this Url.
    Forward(String),
    /// It is an envelope of these records.
    Unwrap(Vec<Vec<u8>>),
    Fold(Arrival),
}

/// Records that are ready to be published. The batch has an outcome for each one that is to be folded.
pub(crate) struct StagedRecords<'a> {
    pub records: Vec<(Incoming<'a>, Fate)>,
    pub batch: StagedBatch,
}

pub(crate) struct RecordStager<'a> {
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
        let (decoder, Some(value)) = (&self.shared.options.decoder, record.message.payload()) else {
            return Fate::Skip;
        };
        if !record.routed && decoder.is_envelope(value) {
            return decoder
                .records_in(value)
                .map_or_else(|reason| Fate::Reject(reason.to_string()), Fate::Unwrap);
        }
        let arrival = match record.decode(value, decoder) {
            Ok(Some(arrival)) => arrival,
            Ok(None) => return Fate::Skip,
            Err(reason) => return Fate::Reject(reason.to_string()),
        };
        let partition = partition_of(arrival.document.url(), self.shared.changelog.partitions);
        if self.assignment.owned.contains(&partition) {
            Fate::Fold(arrival)
        } else {
            Fate::Forward(arrival.document.url().to_owned())
        }
    }

    /// Takes as many of `records` as one batch holds, and at least one.
    ///
    /// An output's size is known only once it is staged. An update whose output the broker would
    /// refuse is rejected, and the batch is staged again without it.
    pub fn stage_some<'r>(&mut self, records: &mut Vec<(Incoming<'r>, Fate)>) -> Step<StagedRecords<'r>> {
        loop {
            let (mut indexes, mut updates) = (Vec::new(), Vec::<Arrival>::new());
            for (index, (_, fate)) in records.iter().enumerate() {
                let Fate::Fold(update) = fate else { continue };
                indexes.push(index);
                updates.push(update.clone());
            }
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
                return Ok(StagedRecords { records: std::mem::replace(records, rest), batch });
            }
        }
    }
}
