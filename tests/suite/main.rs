//! The one test binary. Each test runs the real `evokore` in a scratch home.

mod claims;
mod docs;
mod faults;
mod harness;
mod log;
mod memory;
mod overlap;
mod peers;
mod projects;
mod protocol;
mod proxy;
mod server;
mod transfer;
mod waiting;
