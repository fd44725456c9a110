//! The hash that stands for a text, a key or a payload.

/// A BLAKE3 hash. It stands in for the bytes, so it has to resist collisions made on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(bytes.as_ref()).into())
    }

    #[cfg(feature = "files")]
    pub fn to_hex(self) -> String {
        blake3::Hash::from(self.0).to_string()
    }

    /// It takes either letter case.
    #[cfg(feature = "files")]
    pub fn from_hex(hex: &str) -> Option<Self> {
        Some(Self(blake3::Hash::from_hex(hex).ok()?.into()))
    }

    /// For uses where a collision does little harm, such as counting conflicts.
    pub fn short(self) -> u32 {
        let [a, b, c, d, ..] = self.0;
        u32::from_le_bytes([a, b, c, d])
    }
}
