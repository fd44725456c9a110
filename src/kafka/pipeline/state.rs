//! What the pipeline keeps from one assignment to the next. Only its own two threads change this.

use parking_lot::Mutex;

use super::sizing::TransactionLimit;
use crate::kafka::{Commits, KafkaOptions, Owned, Phase, Standing};

pub(crate) struct PipelineState {
    pub standing: Owned<Standing>,
    pub commits: Owned<Commits>,
    pub limit: Mutex<TransactionLimit>,
}

impl PipelineState {
    pub fn new(options: &KafkaOptions) -> Self {
        let limit = Mutex::new(TransactionLimit::new(options.connection.transaction_timeout()));
        Self { standing: Owned::default(), commits: Owned::default(), limit }
    }
    pub fn enter(&self, phase: Phase) {
        self.standing.update(|standing| standing.phase = phase);
    }
}
