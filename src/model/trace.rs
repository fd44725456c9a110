//! The W3C trace context that travels from a request or a Kafka record to a job's processor.

use std::fmt;

/// The name of the header, in HTTP and in Kafka.
#[cfg(any(feature = "http", feature = "kafka", feature = "processors"))]
pub(crate) const TRACEPARENT: &str = "traceparent";

/// A valid `traceparent`. It is kept as numbers, so it can do no harm in a header or a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TraceParent {
    trace: u128,
    parent: u64,
    flags: u8,
}

impl TraceParent {
    /// `None` for a malformed one, which the standard says to ignore.
    pub fn parse(header: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(header).ok()?.trim().split('-');
        let mut next = |digits: usize| {
            let part = parts.next()?;
            let is_hex = part.len() == digits && part.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(part, 16).ok().filter(|_| is_hex)
        };
        let (version, trace, parent, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        let is_valid = version != 0xFF && trace != 0 && parent != 0;
        is_valid.then_some(Self { trace, parent: parent as u64, flags: flags as u8 })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.parent, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_is_passed_on() {
        let good = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";
        assert_eq!(TraceParent::parse(good.as_bytes()).unwrap().to_string(), good);
        for bad in ["", &good[..54], &good.replace("a1-", "00-"), &good.replace("-01", "-+1")] {
            assert_eq!(TraceParent::parse(bad.as_bytes()), None, "{bad}");
        }
    }
}
