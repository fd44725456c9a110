//! One transaction: what becomes of each polled record, and the state staged for it.

use std::collections::{BTreeSet, HashSet};

use futures::executor::block_on;
use rdkafka::Message;

use super::producer::TransactionalProducer;
use super::record::{self, Incoming, Outgoing, header, partition_of};
use super::status::{DeadLetter, Tally};
use super::{KafkaOptions, Step};
use crate::documents::{Documents, StagedBatch};
use crate::failpoint;
use crate::model::{Document, Output};

/// More than the headers that we add to an output or to one part of a dead letter.
const ADDED_HEADERS: usize = 160;
/// What a dead letter's reason is cut to.
const MAX_REASON: usize = 512;

/// What is waiting for the broker's commit. Dropping it rolls the state back.
#[derive(Default)]
pub(super) struct Transaction {
    pub batches: Vec<StagedBatch>,
    pub tally: Tally,
    pub bytes: usize,
}

pub(super) struct Folder<'a> {
    pub options: &'a KafkaOptions,
    pub documents: &'a Documents,
    pub owned: &'a BTreeSet<i32>,
    pub producer: &'a mut TransactionalProducer,
    pub transaction: &'a mut Transaction,
}

impl Folder<'_> {
    /// Folds the records whose state is ours, forwards the others, and sets the bad ones aside.
    /// Returns `false`, having done nothing, if they are too many for one batch.
    pub fn fold(&mut self, records: &[Incoming<'_>]) -> Step<bool> {
        let (mut ours, mut foreign, mut bad, mut nulls) =
            (Vec::with_capacity(records.len()), Vec::new(), Vec::new(), 0);
        for record in records {
            match record.decode(&self.options.decoder) {
                None => nulls += 1,
                Some(Err(reason)) => bad.push((record, reason.to_string())),
                Some(Ok(document)) => {
                    match partition_of(document.url(), self.producer.layout.changelog.partitions) {
                        partition if self.owned.contains(&partition) => ours.push((record, document)),
                        partition => foreign.push((record, document, partition)),
                    }
                }
            }
        }
        let Some(batch) = self.stage_what_fits(&mut ours, &mut bad)? else { return Ok(false) };
        failpoint::hit("kafka::staged");
        let mut value = Vec::new();
        for ((record, _), outcome) in ours.iter().zip(batch.outcomes()) {
            if let Some(output) = outcome.output() {
                self.publish(record, output, &mut value)?;
            }
        }
        self.transaction.batches.push(batch);
        self.transaction.tally.nulls += nulls;
        foreign
            .iter()
            .try_for_each(|(record, document, partition)| self.forward(record, document, *partition))?;
        bad.iter().try_for_each(|(record, reason)| self.dead_letter(record, reason))?;
        Ok(true)
    }

    /// An output's size is known only once it is staged. An update whose output the broker would
    /// refuse is moved to `bad`, and the batch is staged again without it.
    fn stage_what_fits<'r>(
        &self,
        ours: &mut Vec<(&'r Incoming<'r>, Document)>,
        bad: &mut Vec<(&'r Incoming<'r>, String)>,
    ) -> Step<Option<StagedBatch>> {
        let layout = &self.producer.layout;
        let capacity = layout.capacity(&self.options.output).min(layout.capacity(self.options.changelog()));
        while let Some(batch) = block_on(
            self.documents.stage_bounded(ours.iter().map(|(_, document)| document.clone()).collect()),
        )? {
            // Only a Url's first misfit is certain: its later outputs were built on that one.
            let (mut urls, mut misfits) = (HashSet::new(), Vec::new());
            for (index, ((record, _), outcome)) in ours.iter().zip(batch.outcomes()).enumerate() {
                if let Some(Output { document, .. }) = outcome.output()
                    && !self.fits(record, document, capacity)
                    && urls.insert(document.url())
                {
                    misfits.push(index);
                }
            }
            if misfits.is_empty() {
                return Ok(Some(batch));
            }
            bad.extend(
                misfits.into_iter().rev().map(|index| (ours.remove(index).0, too_large("output", capacity))),
            );
        }
        Ok(None)
    }

    fn fits(&self, record: &Incoming<'_>, document: &Document, capacity: usize) -> bool {
        let beside =
            Outgoing { key: Some(document.url().as_bytes()), value: &[], headers: record.passed_headers() };
        self.options.decoder.format.fits(document, capacity.saturating_sub(beside.size() + ADDED_HEADERS))
    }

    fn publish(&mut self, record: &Incoming<'_>, output: &Output, value: &mut Vec<u8>) -> Step<()> {
        value.clear();
        self.options.decoder.format.encode(&output.document, value);
        let digest = blake3::Hash::from(*output.text_digest()).to_hex();
        let mut headers = record.passed_headers();
        headers.extend([header(record::CHANGE, output.change.as_str()), header(record::DIGEST, &digest)]);
        let url = output.document.url();
        let outgoing = Outgoing { key: Some(url.as_bytes()), value, headers };
        let partition = Some(partition_of(url, self.producer.layout.changelog.partitions));
        for topic in std::iter::once(&self.options.output).chain(&self.options.state) {
            self.send(topic, partition, &outgoing)?;
        }
        Ok(())
    }

    fn send(&mut self, topic: &str, partition: Option<i32>, outgoing: &Outgoing<'_>) -> Step<()> {
        self.transaction.bytes += outgoing.size();
        self.producer.send(topic, partition, outgoing)
    }

    fn forward(&mut self, record: &Incoming<'_>, document: &Document, partition: i32) -> Step<()> {
        let (source, mut headers) = (record.source(), record.passed_headers());
        headers.extend([
            header(record::SOURCE, &source),
            header(record::KIND, record.kind(&self.options.decoder)),
        ]);
        let value = record.message.payload().unwrap_or_default();
        let outgoing = Outgoing { key: Some(document.url().as_bytes()), value, headers };
        let capacity = self.producer.layout.capacity(&self.options.routing);
        if outgoing.size() > capacity {
            return self.dead_letter(record, &too_large("routing", capacity));
        }
        self.transaction.tally.forwarded += 1;
        self.send(&self.options.routing, Some(partition), &outgoing)
    }

    /// A value too large for one dead letter is split over several, so that no byte of it is lost.
    fn dead_letter(&mut self, record: &Incoming<'_>, reason: &str) -> Step<()> {
        let (topic, source) = (&self.options.dead_letters, record.source());
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON)];
        let capacity = self.producer.layout.capacity(topic).saturating_sub(ADDED_HEADERS);
        let mut envelope =
            Outgoing { key: record.message.key(), value: &[], headers: record.passed_headers() };
        if envelope.size() > capacity / 2 {
            envelope = Outgoing { key: None, value: &[], headers: Vec::new() };
        }
        let kind = record.kind(&self.options.decoder);
        envelope.headers.extend([
            header(record::SOURCE, &source),
            header(record::REASON, reason),
            header(record::KIND, kind),
        ]);
        let (value, room) =
            (record.message.payload().unwrap_or_default(), capacity.saturating_sub(envelope.size()).max(1));
        let parts = value.len().div_ceil(room).max(1);
        for index in 0..parts {
            let (part, mut headers) = (format!("{}/{parts}", index + 1), envelope.headers.clone());
            headers.extend((parts > 1).then(|| header(record::PART, &part)));
            let value = &value[index * room..value.len().min((index + 1) * room)];
            self.send(topic, None, &Outgoing { key: envelope.key, value, headers })?;
        }
        self.transaction.tally.dead_letters.push(DeadLetter { source, reason: reason.to_owned() });
        Ok(())
    }
}

fn too_large(topic: &str, capacity: usize) -> String {
    format!("it is over the {capacity} bytes that the {topic} topic takes (max.message.bytes)")
}
