//! The bearer tokens, and what each may do. They can be replaced while the server runs.

use std::sync::Arc;

use parking_lot::RwLock;
use subtle::ConstantTimeEq;

use crate::support::peer_token;

/// What a token may do. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grant {
    Metrics,
    Read,
    Everything,
}

/// Clones share the tokens.
#[derive(Clone, Default)]
pub(crate) struct Tokens(Arc<RwLock<Vec<(Grant, String)>>>);

impl Tokens {
    /// Makes `tokens` the only ones with `grant`.
    pub fn replace(&self, grant: Grant, tokens: Vec<String>) {
        let mut all = self.0.write();
        all.retain(|(other, _)| *other != grant);
        all.extend(tokens.into_iter().map(|token| (grant, token)));
    }

    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub fn with(&self, grant: Grant) -> Vec<String> {
        self.0.read().iter().filter(|(other, _)| *other == grant).map(|(_, token)| token.clone()).collect()
    }

    /// The most that `given` may do. Every token is compared, each in constant time.
    /// With an `instance`, the tokens that are derived for that advertised URL count too.
    pub(crate) fn grant_of(&self, given: &str, instance: Option<&str>) -> Option<Grant> {
        let is_given = |token: &str| bool::from(token.as_bytes().ct_eq(given.as_bytes()));
        let all = self.0.read();
        let matching = all.iter().filter(|(_, token)| {
            is_given(token) || instance.is_some_and(|url| is_given(&peer_token::for_instance(token, url)))
        });
        matching.map(|(grant, _)| *grant).max()
    }
}
