//! The commands that move data in and out: `export`, `import` and `dead-letters`.

pub(crate) mod backup;
pub(crate) mod dead_letters;
pub(crate) mod export;
pub(crate) mod import;
pub(crate) mod location;
