//! The one test binary. Each test runs the real `evokore` in a scratch home.

mod approvals;
mod claims;
mod config;
mod discovery;
mod docs;
mod faults;
mod harness;
mod log;
mod memory;
mod mock;
mod overlap;
mod peers;
mod policy;
mod projects;
mod protocol;
mod proxy;
mod real_children;
mod server;
mod transfer;
mod waiting;
