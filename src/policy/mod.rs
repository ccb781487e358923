//! Pure decisions: no files, clock or store.

pub mod pattern;
pub mod permissions;
pub mod rate;
pub mod redact;
