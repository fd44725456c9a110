//! Tokens that hold at one instance only.
//!
//! Any member of the consumer group can name a URL as its own, and any answer can redirect to one. So such a
//! URL never gets a real token. It gets one that is derived from the token and that URL, and that only the
//! instance which advertises the URL accepts.

/// `url` is the base URL of the instance's routes.
pub(crate) fn for_instance(token: &str, url: &str) -> String {
    let key = blake3::derive_key("docfold token for one instance", token.as_bytes());
    format!("instance-{}", blake3::keyed_hash(&key, url.trim_end_matches('/').as_bytes()).to_hex())
}
