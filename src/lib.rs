//! A state server for coding agents. `ARCHITECTURE.md` tours the modules.

pub mod cli;
pub mod config;
pub mod hooks;
pub mod index;
pub mod managers;
pub mod outbound;
pub mod platform;
pub mod policy;
pub mod proxy;
pub mod rpc;
pub mod server;
pub mod store;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
