//! Ways for documents to come in and go out.

/// Files and pipes, as a [`Source`](crate::documents::Source) and a [`Sink`](crate::documents::Sink).
///
/// ```
/// use docfold::adapters::file::{FileSink, FileSource};
/// use docfold::codec::{Decoder, Format};
///
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// let input = &br#"{"Url": "u", "FetchTime": 1, "Text": "t"} {"Url": "u", "FetchTime": 1, "Text": "t"}"#[..];
/// let mut source = FileSource::builder(Decoder::new(Format::Json)).reader("example", input).start()?;
/// let mut sink = FileSink::new("standard output", std::io::stdout(), Format::Json)?;
/// let documents = docfold::Documents::builder().in_memory().await?;
/// assert_eq!(documents.pump(&mut source, &mut sink).await?.emitted, 1);
/// # Ok(()) }
/// ```
pub mod file {
    pub use crate::file::{FileSink, FileSource, FileSourceBuilder};
}

/// Changed documents as jobs.
pub mod jobs {
    pub use crate::service::change_jobs::ChangeJobs;
    pub use crate::service::in_step::{
        Deliveries, Explanation, IndexContents, Mismatch, MismatchKind, OutOfStep, PageState, Progress,
        Standing,
    };
}

/// Kafka in, Kafka out, exactly once, on any number of instances.
///
/// An output is a Url's whole state, so the compacted output topic is also the changelog, and the
/// local store is a cache of it. `docs/kafka.md` describes the protocol.
///
/// ```no_run
/// use docfold::adapters::kafka::{Kafka, KafkaOptions};
///
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// let options = KafkaOptions::new("localhost:9092", "updates", "documents");
/// let kafka = Kafka::start(options, docfold::Documents::builder(), "data").await?;
/// kafka.stopped().await
/// # }
/// ```
#[cfg(feature = "kafka")]
pub mod kafka {
    pub use crate::kafka::{ExpiredInput, Found, Kafka, KafkaOptions, ResultTopic, ResultTopicOptions};
}
