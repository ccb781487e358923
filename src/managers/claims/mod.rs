//! Claims: agents working side by side never hold the same file at once.
//!
//! Every decision is made on the store's writer thread, so there is nothing to race.

mod acquire;
mod editing;
mod grant;
mod lease;
mod list;
mod queue;
mod release;
mod resource;
mod standing;

pub use self::acquire::{AcquireArgs, ClaimAcquire};
pub use self::editing::{Edit, after_turn, before_commit, before_edits};
pub use self::lease::{end_lease, lease, obstacle};
pub use self::list::{ClaimList, ClaimView, ListArgs, standing_in};
pub use self::queue::Queue;
pub use self::release::{
    ClaimRelease, ClaimSweep, ReleaseArgs, Released, force_end, force_release, leave_to_scripts,
    release_unbound, release_with_process, sweep_regularly,
};
pub use self::resource::resolve_all;
pub use self::standing::{ACTIVITY_INTERVAL, note_activity};
