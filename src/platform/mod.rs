//! All that differs between operating systems. Linux and macOS are supported.

mod boot;
mod files;
mod offspring;
mod processes;
mod sandbox;
mod socket;

pub use self::boot::*;
pub use self::files::*;
pub use self::offspring::*;
pub use self::processes::*;
pub use self::sandbox::*;
pub use self::socket::*;
