//! The state of a git repository, as the `git` program reports it, and its stale worktrees.

mod analysis;
mod audit;
mod branches;
mod cleanup;
mod leftovers;
mod program;
mod pull_requests;
mod status;
mod worktrees;

pub use self::analysis::analysis;
pub use self::audit::{Audit, audit, warnings};
pub use self::cleanup::{Cleanup, Stale};
