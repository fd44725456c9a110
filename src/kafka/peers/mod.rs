//! How one instance answers for a whole deployment, by asking the others.

pub(crate) mod asking;
pub(crate) mod ownership;
mod pages;
pub(crate) mod question;
