//! Navigation: a map of a file, and a window on one part of it, so that an agent need not read it all.

mod anchors;
mod code;
mod headings;
mod map;
mod source;
mod tools;

pub use self::tools::{NavGetMap, NavReadAnchor};
