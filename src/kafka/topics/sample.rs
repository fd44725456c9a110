//! Tries the decoder on the newest records of the input, for `check`.

use rdkafka::Message;

use super::finding::Finding;
use super::scan::Scanner;
use crate::codec::{Decoder, Format};
use crate::kafka::{KafkaOptions, Step};

const OFFSETS_PER_PARTITION: i64 = 20;
/// No further partition is read once this many records have been.
const ENOUGH: usize = 100;

#[derive(Default)]
struct Sample {
    records: usize,
    /// Those that are rejected, and are well formed in the other format.
    in_other_format: usize,
    rejected: usize,
    without_text: usize,
    first_reason: Option<String>,
}

pub(crate) fn sample_input(options: &KafkaOptions) -> Step<Vec<Finding>> {
    let (scanner, mut sample) = (Scanner::new(options, options.input(), &options.group)?, Sample::default());
    for (partition, held) in scanner.extents()? {
        let mut scan = scanner.scan(partition, held.start.max(held.end - OFFSETS_PER_PARTITION)..held.end)?;
        while let Some(message) = scan.next()? {
            let (decoder, Some(value)) = (&options.decoder, message.payload()) else { continue };
            match decoder.is_envelope(value).then(|| decoder.records_in(value)) {
                Some(Ok(records)) => records.iter().for_each(|record| sample.add(record, decoder)),
                _ => sample.add(value, decoder),
            }
        }
        if sample.records >= ENOUGH {
            break;
        }
    }
    Ok(vec![sample.finding(&options.decoder)])
}

impl Sample {
    fn add(&mut self, value: &[u8], decoder: &Decoder) {
        self.records += 1;
        match decoder.decode(value) {
            Ok(update) => {
                self.without_text +=
                    usize::from(!update.deleted && update.text.is_empty() && update.status().is_none())
            }
            Err(reason) => {
                let is_in_other_format = match decoder.format {
                    Format::Json => Decoder::new(Format::Protobuf).decode(value).is_ok(),
                    Format::Protobuf => Format::of_message(value) == Format::Json,
                };
                self.in_other_format += usize::from(is_in_other_format);
                self.rejected += 1;
                self.first_reason.get_or_insert(reason.to_string());
            }
        }
    }

    fn finding(self, decoder: &Decoder) -> Finding {
        let Self { records, in_other_format, rejected, without_text, first_reason } = self;
        let other = if decoder.format == Format::Json { "protobuf" } else { "json" };
        if records == 0 {
            Finding::Fine("the input topic has no records to try yet".into())
        } else if in_other_format == records {
            Finding::Failure(format!(
                "the newest records of the input are {other}, and would all be rejected; give --kafka-format {other}"
            ))
        } else if let Some(reason) = first_reason {
            Finding::Risk(format!(
                "{rejected} of {records} recent records of the input would be rejected, the first because {reason}"
            ))
        } else if without_text == records || (without_text > 0 && decoder.missing_text.is_none()) {
            Finding::Risk(format!(
                "{without_text} of {records} recent records of the input have no Text; --field Text=KEY takes it \
                 from another key, and --missing-text says what such a record does"
            ))
        } else {
            Finding::Fine(format!("the newest records of the input can be read ({records} tried)"))
        }
    }
}
