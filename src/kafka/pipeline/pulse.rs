//! Whether an instance can be sure that it still owns its partitions.

use std::time::{Duration, Instant};

/// After this long without a poll, the partitions may have gone to another instance. It is below
/// any session timeout that is in use.
pub(crate) const SILENCE: Duration = Duration::from_secs(2);
/// How long librdkafka is then given to find that out.
const DOUBT: Duration = Duration::from_secs(2);

/// Whether the pipeline has been in touch with its group.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pulse {
    last: Option<Instant>,
    doubted_until: Option<Instant>,
}

impl Pulse {
    pub fn beat(&mut self, now: Instant) {
        if self.last.is_some_and(|last| now - last > SILENCE) {
            self.doubted_until = Some(now + DOUBT);
        }
        self.last = Some(now);
    }

    pub fn is_steady(&self, now: Instant) -> bool {
        self.last.is_some_and(|last| now - last <= SILENCE)
            && self.doubted_until.is_none_or(|until| now >= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_was_frozen_doubts_itself_for_a_while() {
        let (mut pulse, start) = (Pulse::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        pulse.beat(at(0));
        assert!(pulse.is_steady(at(1)) && !pulse.is_steady(at(30)));
        pulse.beat(at(30));
        assert!(!pulse.is_steady(at(31)));
        pulse.beat(at(32));
        assert!(pulse.is_steady(at(32)));
    }
}
