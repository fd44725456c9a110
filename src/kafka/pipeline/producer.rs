//! The transactional producer.
//!
//! After any error it is dropped, and never aborted: initialising its successor under the same id
//! settles the open transaction either way, even one whose commit had an unknown outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{DeliveryResult, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{Message, TopicPartitionList};

use crate::kafka::client::{self, ClosedAside, Kind, Logging, Offsets, REQUEST_TIMEOUT, within};
use crate::kafka::topics::Layout;
use crate::kafka::topics::record::Outgoing;
use crate::kafka::{Doing, Halt, KafkaOptions, Step};
use crate::support::error::{Error, Result};
use crate::support::failpoint;
use crate::support::runtime::spawn_thread;
use crate::support::watchdog::WatchedStep;

/// How long a call may run past its own timeout before it is given up.
const CALL_GRACE: Duration = Duration::from_secs(1);
/// How long no delivery report may come, even where a transaction may take longer.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A batch waits while more than this is undelivered, but no longer than `ROOM_PATIENCE`.
const PENDING_BYTES: usize = 4 << 20;
const ROOM_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Reports {
    pending: usize,
    /// The size of the pending records' values.
    pending_bytes: usize,
    failure: Option<String>,
    /// Past the last record written to each partition of the changelog.
    changelog: Offsets,
}

type DeliveryContext = Logging<Mutex<Reports>>;

impl ProducerContext for DeliveryContext {
    /// 1 for a record of the changelog.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, changelog: usize) {
        let mut reports = self.state.lock();
        reports.pending = reports.pending.saturating_sub(1);
        let (Ok(message) | Err((_, message))) = result;
        reports.pending_bytes = reports.pending_bytes.saturating_sub(message.payload_len());
        match result {
            Ok(message) if changelog == 1 => {
                let end = reports.changelog.entry(message.partition()).or_default();
                *end = (message.offset() + 1).max(*end);
            }
            Ok(_) => {}
            Err((error, message)) => {
                reports
                    .failure
                    .get_or_insert_with(|| format!("cannot write to {}: {error}", message.topic()));
            }
        }
    }
}

pub(crate) struct TransactionalProducer {
    inner: Arc<ClosedAside<BaseProducer<DeliveryContext>>>,
    changelog: String,
    longest_silence: Duration,
    pub layout: Layout,
    /// Whether a transaction has begun and is not known to have committed.
    pub open: bool,
    /// What has been sent since the last commit.
    pub bytes: usize,
}

/// Stable for a data directory, so that a restart settles the transaction that a crash left open.
pub(crate) fn transactional_id(options: &KafkaOptions, instance: &str) -> String {
    format!("{}-{instance}", options.group)
}

/// Settles the open transaction of another instance, in the background, as its own restart would.
///
/// Otherwise a dead instance's transaction holds up its partitions until the broker times it out. An
/// instance that is alive after all loses one transaction, and folds its records again.
pub(crate) fn fence(options: Arc<KafkaOptions>, instance: &str) -> Result<()> {
    let id = transactional_id(&options, instance);
    tracing::info!(transactional_id = id, "ending the open transaction of a former owner");
    spawn_thread("kafka-fence", move || {
        if let Err(halt) = options.connection.claim_transactions(&id, options.changelog(), "end it") {
            tracing::warn!(transactional_id = id, error = %Error::from(halt), "it has to time out");
        }
    })
}

impl TransactionalProducer {
    pub fn new(options: &KafkaOptions, instance: &str, layout: Layout) -> Step<Self> {
        let mut config = options.connection.config(Kind::Producer);
        client::cap_batches(&mut config, layout.smallest_capacity());
        config.set("transactional.id", transactional_id(options, instance));
        // A transaction has a bound of its own. With a lower one here, a large record could never be sent.
        config.set("queue.buffering.max.kbytes", "2097151").set("queue.buffering.max.messages", "0");
        // Starting over from the bootstrap brokers leaves a producer with a dead group coordinator.
        // After a failure its successor starts from them anyway.
        config.set("metadata.recovery.strategy", "none");
        let producer = Self {
            inner: Arc::new(client::create(&config, DeliveryContext::default())?),
            changelog: options.changelog().to_owned(),
            longest_silence: options.connection.transaction_timeout().min(LONGEST_SILENCE),
            layout,
            open: false,
            bytes: 0,
        };
        // Asking for metadata connects at once; the search for a coordinator would wait for a timer.
        let metadata = producer.inner.client().fetch_metadata(Some(options.changelog()), REQUEST_TIMEOUT);
        metadata.doing(&format!("reach Kafka at {}", options.connection.brokers))?;
        producer.call("set up transactions", |producer, timeout| producer.init_transactions(timeout))?;
        Ok(producer)
    }

    /// Makes a transactional call, and repeats it while that is allowed and there is time.
    fn call(
        &self,
        what: &str,
        call: impl Fn(&BaseProducer<DeliveryContext>, Duration) -> KafkaResult<()> + Send + 'static,
    ) -> Step<()> {
        let (producer, deadline) = (self.inner.clone(), Instant::now() + REQUEST_TIMEOUT);
        let repeat = move || loop {
            match call(&producer, deadline.saturating_duration_since(Instant::now())) {
                Err(KafkaError::Transaction(error)) if error.is_retriable() && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                result => return result,
            }
        };
        within(REQUEST_TIMEOUT + CALL_GRACE, what, repeat)?.doing(what)
    }

    fn begin(&mut self) -> Step<()> {
        if self.open {
            return Ok(());
        }
        self.open = true;
        self.inner.begin_transaction().doing("begin a transaction")
    }

    /// With no `partition`, the key chooses one.
    pub fn send(&mut self, topic: &str, partition: Option<i32>, outgoing: &Outgoing<'_>) -> Step<()> {
        self.begin()?;
        self.bytes += outgoing.size();
        let mut headers = OwnedHeaders::new_with_capacity(outgoing.headers.len());
        for header in &outgoing.headers {
            headers = headers.insert(header.clone());
        }
        let mut record = BaseRecord::with_opaque_to(topic, usize::from(topic == self.changelog))
            .payload(outgoing.value)
            .headers(headers);
        record.key = outgoing.key;
        record.partition = partition;
        record.timestamp = outgoing.timestamp;
        self.inner
            .send(record)
            .map_err(|(error, _)| Halt::Retry(format!("cannot write to {topic}: {error}")))?;
        let mut reports = self.inner.context().state.lock();
        reports.pending += 1;
        reports.pending_bytes += outgoing.value.len();
        Ok(())
    }

    /// Gives librdkafka a moment to catch up, if it holds copies of many records. A slow broker is left to the commit.
    pub fn await_room(&self) {
        let started = Instant::now();
        while self.inner.context().state.lock().pending_bytes > PENDING_BYTES
            && started.elapsed() < ROOM_PATIENCE
        {
            std::thread::sleep(Duration::from_millis(1));
            self.serve_reports();
        }
    }

    /// Commits what was sent together with the input's `offsets`, and returns where the changelog's
    /// partitions now end.
    ///
    /// The offsets are what the broker fences on. They go only once every record is in the log, so a
    /// transaction that passes the fence lies wholly below the watermark that a new owner waits for.
    pub fn commit(
        &mut self,
        offsets: TopicPartitionList,
        member: &Arc<ConsumerGroupMetadata>,
        step: &WatchedStep,
    ) -> Step<Offsets> {
        self.begin()?;
        let ends = self.await_deliveries(step)?;
        failpoint::hit("kafka::produced");
        let member = member.clone();
        self.call("commit the input's offsets", move |producer, timeout| {
            failpoint::hit("kafka::sending_offsets");
            producer.send_offsets_to_transaction(&offsets, &member, timeout)
        })?;
        if failpoint::hit("kafka::offsets_sent") {
            return Err(Halt::Retry("injected fault before the commit".into()));
        }
        self.call("commit a transaction", |producer, timeout| producer.commit_transaction(timeout))?;
        if failpoint::hit("kafka::committed") {
            return Err(Halt::Retry("injected loss of the commit's answer".into()));
        }
        self.open = false;
        self.bytes = 0;
        Ok(ends)
    }

    /// rdkafka's own flush waits in steps of 100 ms.
    fn await_deliveries(&self, step: &WatchedStep) -> Step<Offsets> {
        let mut last_report = Instant::now();
        loop {
            let mut reports = self.inner.context().state.lock();
            if let Some(failure) = reports.failure.take() {
                return Err(Halt::Retry(failure));
            }
            let pending = reports.pending;
            if pending == 0 {
                return Ok(std::mem::take(&mut reports.changelog));
            }
            drop(reports);
            self.serve_reports();
            if self.inner.context().state.lock().pending < pending {
                last_report = Instant::now();
                step.next("committing a Kafka transaction");
            } else if last_report.elapsed() > self.longest_silence {
                return Err(Halt::Retry(format!("Kafka has taken no record in {:?}", self.longest_silence)));
            } else {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    /// Takes in the delivery reports that are ready, which frees their records.
    pub fn serve_reports(&self) {
        self.inner.poll(Duration::ZERO);
    }
}
