//! Pure decisions: no files, clock or store.

pub mod pattern;
pub mod redact;
