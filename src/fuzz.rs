//! The entry point of `tests/fuzz`, and a seeded run of the same checks. Not part of the API.

use crate::{codec, http, storage};

type FuzzTarget = (fn(&[u8]), fn() -> Vec<Vec<u8>>);

const DECODERS: [FuzzTarget; 3] = [
    (codec::fuzz::check, codec::fuzz::samples),
    (storage::fuzz::check, storage::fuzz::samples),
    (http::fuzz::check, http::fuzz::samples),
];

/// Gives the bytes to the decoder that the first of them chooses, and panics if it misbehaves.
pub fn check(bytes: &[u8]) {
    if let Some((&choice, rest)) = bytes.split_first() {
        DECODERS[usize::from(choice) % DECODERS.len()].0(rest);
    }
}

/// Valid inputs for [`check`], to start from.
pub fn samples() -> Vec<Vec<u8>> {
    let marked = |(choice, (_, samples)): (u8, FuzzTarget)| {
        samples().into_iter().map(move |sample| [&[choice], &sample[..]].concat())
    };
    (0..).zip(DECODERS).flat_map(marked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mutation_of_a_valid_input_upsets_a_decoder() {
        let (mut rng, samples) = (fastrand::Rng::with_seed(1), samples());
        assert_eq!(samples.last().unwrap()[0], 2);
        for sample in samples.iter().cycle().take(10_000) {
            let mut bytes = sample.clone();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(1..=bytes.len());
                let other = rng.choice(&samples).unwrap();
                let from = rng.usize(..other.len());
                let new = match rng.u8(..3) {
                    0 => vec![rng.u8(..); rng.usize(..3)],
                    1 => vec![0xFD, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F, 0, 0, 0],
                    _ => other[from..other.len().min(from + rng.usize(..20))].to_vec(),
                };
                bytes.splice(at..bytes.len().min(at + rng.usize(..3)), new);
            }
            assert!(std::panic::catch_unwind(|| check(&bytes)).is_ok(), "{}", bytes.escape_ascii());
        }
    }
}
