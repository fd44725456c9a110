//! The records that a transaction writes: outputs, forwards to another instance, and dead letters.

use rdkafka::Message;

use super::producer::TransactionalProducer;
use crate::codec::Format;
use crate::kafka::topics::Layout;
use crate::kafka::topics::record::{self, Incoming, Outgoing, header, partition_of};
use crate::kafka::{KafkaOptions, Step};
use crate::model::{Document, Output};
use crate::support::error::clipped_reason;

/// More than the headers and the framing that we add to an output or to one part of a dead letter.
const ADDED_HEADERS: usize = 224;

/// The largest output that both the output topic and the changelog take.
#[derive(Clone, Copy)]
pub(crate) struct OutputLimit {
    capacity: usize,
    format: Format,
}

impl OutputLimit {
    pub fn new(options: &KafkaOptions, layout: &Layout) -> Self {
        let capacity = layout.capacity(&options.output).min(layout.capacity(options.changelog()));
        Self { capacity, format: options.decoder.format }
    }

    /// Why the broker would refuse `document` as the output for `record`, if it would.
    pub fn misfit(&self, record: &Incoming<'_>, document: &Document) -> Option<String> {
        let fits_beside = |envelope: usize| {
            self.format.fits(document, self.capacity.saturating_sub(envelope + ADDED_HEADERS))
        };
        // The output's headers are among the record's, so nearly every output passes this quicker check.
        if fits_beside(document.url().len() + record.envelope_bytes) {
            return None;
        }
        let envelope = Outgoing::new(Some(document.url().as_bytes()), &[], record.passed_headers());
        if fits_beside(envelope.size()) { None } else { Some(too_large("output", self.capacity)) }
    }
}

pub(crate) struct DeadLetter {
    pub source: String,
    pub url: Option<String>,
    pub reason: String,
}

/// The records of a transaction that were not folded here.
#[derive(Default)]
pub(crate) struct Tally {
    pub nulls: u64,
    pub forwarded: u64,
    pub dead_letters: Vec<DeadLetter>,
}

pub(crate) struct Publisher<'a> {
    options: &'a KafkaOptions,
    pub producer: &'a mut TransactionalProducer,
    pub tally: Tally,
    /// Reused for each output's value.
    buffer: Vec<u8>,
}

impl<'a> Publisher<'a> {
    pub fn new(options: &'a KafkaOptions, producer: &'a mut TransactionalProducer) -> Self {
        Self { options, producer, tally: Tally::default(), buffer: Vec::new() }
    }

    pub fn publish(&mut self, record: &Incoming<'_>, output: &Output) -> Step<()> {
        self.buffer.clear();
        if let Some(id) = self.options.output_schema_id {
            self.options.decoder.format.encode_schema_id(id, &mut self.buffer);
        }
        self.options.decoder.format.encode(&output.document, &mut self.buffer);
        let digest = blake3::Hash::from(*output.text_digest()).to_hex();
        let mut headers = record.headers_for_output();
        headers.extend([header(record::CHANGE, output.change.as_str()), header(record::DIGEST, &digest)]);
        let job = record::job_header(output.job);
        headers.extend(job.as_deref().map(|job| header(record::JOB, job)));
        headers.extend((!output.is_inherited).then(|| header(record::FORMAT, "3")));
        let url = output.document.url();
        let outgoing = Outgoing::new(Some(url.as_bytes()), &self.buffer, headers);
        let partition = partition_of(url, self.producer.layout.changelog.partitions);
        for topic in std::iter::once(&self.options.output).chain(&self.options.state) {
            self.producer.send(topic, Some(partition), &outgoing)?;
        }
        Ok(())
    }

    /// Passes on each record of an envelope, so that all of them share its transaction.
    pub fn unwrap(&mut self, envelope: &Incoming<'_>, records: &[Vec<u8>]) -> Step<()> {
        for value in records {
            match envelope.decode(value, &self.options.decoder) {
                Ok(Some(update)) => self.forward(envelope, value, update.document.url())?,
                Ok(None) => {}
                Err(reason) => self.dead_letter(envelope, value, &reason.to_string())?,
            }
        }
        Ok(())
    }

    /// Passes `value`, which `record` has brought, to whichever instance owns `url`.
    pub fn forward(&mut self, record: &Incoming<'_>, value: &[u8], url: &str) -> Step<()> {
        let source = record.source();
        let mut headers = record.passed_headers();
        headers.extend([
            header(record::SOURCE, &source),
            header(record::FORMAT, "3"),
            header(record::KIND, record.kind(&self.options.decoder)),
        ]);
        headers.extend(record.job_choice());
        // The time at which it was sent may be its fetch time.
        let timestamp = self.options.decoder.missing_fetch_time.and(record.timestamp());
        let outgoing = Outgoing { timestamp, ..Outgoing::new(Some(url.as_bytes()), value, headers) };
        let capacity = self.producer.layout.capacity(&self.options.routing);
        if outgoing.size() > capacity {
            return self.dead_letter(record, value, &too_large("routing", capacity));
        }
        self.tally.forwarded += 1;
        let partition = partition_of(url, self.producer.layout.changelog.partitions);
        self.producer.send(&self.options.routing, Some(partition), &outgoing)
    }

    /// A value too large for one dead letter is split over several, so that no byte of it is lost.
    pub fn dead_letter(&mut self, record: &Incoming<'_>, value: &[u8], reason: &str) -> Step<()> {
        let topic = &self.options.dead_letters;
        let capacity = self.producer.layout.capacity(topic).saturating_sub(ADDED_HEADERS);
        let source = record.source();
        let reason = clipped_reason(reason);
        let mut envelope = Outgoing::new(record.message.key(), &[], record.passed_headers());
        if envelope.size() > capacity / 2 {
            envelope = Outgoing::new(None, &[], Vec::new());
        }
        envelope.headers.extend([
            header(record::SOURCE, &source),
            header(record::REASON, reason),
            header(record::KIND, record.kind(&self.options.decoder)),
        ]);
        envelope.headers.extend(record.job_choice());
        let room = capacity.saturating_sub(envelope.size()).max(1);
        let parts = value.len().div_ceil(room).max(1);
        for index in 0..parts {
            let label = format!("{}/{parts}", index + 1);
            let mut headers = envelope.headers.clone();
            if parts > 1 {
                headers.push(header(record::PART, &label));
            }
            let value = &value[index * room..value.len().min((index + 1) * room)];
            let outgoing = Outgoing::new(envelope.key, value, headers);
            self.producer.send(topic, None, &outgoing)?;
        }
        let url = record::url_in(value, &self.options.decoder);
        self.tally.dead_letters.push(DeadLetter { source, url, reason: reason.to_owned() });
        Ok(())
    }
}

fn too_large(topic: &str, capacity: usize) -> String {
    format!("it is over the {capacity} bytes that the {topic} topic takes (max.message.bytes)")
}
