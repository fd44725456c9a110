//! What the fold is to do with a document. A command travels beside its document, and is never stored.

use crate::model::{Document, TraceParent};

/// What becomes of the Url's state.
#[cfg_attr(not(feature = "http"), allow(dead_code))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Action {
    /// The document is one fetch, and is merged.
    #[default]
    Update,
    /// The document is a state that was folded elsewhere, and is merged.
    Import,
    /// As `Import`, for a state from a backup. One from before the page's last repair or purge changes nothing.
    Restore,
    /// The document becomes the state, in a new generation.
    Replace,
    /// For this and `Unblock`, only the document's Url counts.
    Purge,
    Unblock,
}

/// What becomes of the output's change job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum JobChoice {
    #[default]
    Usual,
    Priority(i32),
    NoJob,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Command {
    pub action: Action,
    pub job: JobChoice,
    /// The trace context for that job.
    pub trace: Option<TraceParent>,
    /// Whether the user has named the unit of times, and the fetch time has been checked against that.
    pub is_in_named_unit: bool,
}

impl Command {
    pub fn new(action: Action) -> Self {
        Self { action, ..Self::default() }
    }

    /// This command as an import with `options`.
    pub fn importing(self, options: ImportOptions) -> Self {
        let action = if options.replace { Action::Replace } else { Action::Import };
        Self { action, job: options.job, ..self }
    }

    /// `document` without what this command ignores.
    pub fn trim(self, document: Document) -> Document {
        if self.action == Action::Update { document.into_update() } else { document.normalised() }
    }
}

/// A document, and what to do with it.
#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub document: Document,
    pub command: Command,
}

impl Arrival {
    pub fn new(document: Document, command: Command) -> Self {
        Self { document: command.trim(document), command }
    }

    pub fn update(document: Document) -> Self {
        Self::new(document, Command::default())
    }

    /// A purge or an unblocking of `url`.
    pub fn of_url(url: &str, action: Action) -> Self {
        Self::new(Document::deletion(url, 0), Command::new(action))
    }
}

/// How imported documents are taken. By default they are merged, and make jobs as updates do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ImportOptions {
    replace: bool,
    job: JobChoice,
}

impl ImportOptions {
    /// A repair: each document becomes its Url's state in a new generation, whatever the times are. It
    /// lifts no block.
    pub fn replace(self) -> Self {
        Self { replace: true, ..self }
    }

    /// Queues no change jobs for these documents.
    pub fn no_jobs(self) -> Self {
        Self { job: JobChoice::NoJob, ..self }
    }

    /// Gives their change jobs this priority. Those of updates have 0.
    pub fn job_priority(self, priority: i32) -> Self {
        Self { job: JobChoice::Priority(priority), ..self }
    }
}
