//! Scripts that call tools: their tools, their state, and the declarations that they are written against.
//!
//! A script runs in a process of its own (`runner`), as a function of what it is told. So it is
//! resumed by telling a new process the same again, from its `journal`. `server/scripts` drives that.

mod declarations;
mod fault;
pub mod journal;
pub mod runner;
mod tools;
pub mod typecheck;

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub use self::declarations::{COMMON_DECLARATIONS, declare};
pub use self::fault::{Code, Fault};
pub use self::tools::{Execute, ExecutionState, Report, ToolsDescribe, ToolsSearch};
use crate::store::{Actor, ExecutionId, ExecutionStatus, HolderId};

/// How many scripts run at once. The others wait their turn.
const MAX_RUNNING: usize = 32;

/// The scripts that have not ended.
pub struct Scripts {
    pub live: Mutex<HashMap<ExecutionId, Live>>,
    pub turns: Semaphore,
    pub runners: runner::Pool,
    changes: watch::Sender<()>,
}

#[derive(Clone)]
pub struct Live {
    pub actor: Actor,
    pub holder: HolderId,
    pub status: ExecutionStatus,
    pub logs: Vec<String>,
    /// Whether it would outlast the server.
    pub is_stored: bool,
}

impl Default for Scripts {
    fn default() -> Self {
        Self {
            live: Mutex::default(),
            turns: Semaphore::new(MAX_RUNNING),
            runners: runner::Pool::default(),
            changes: watch::Sender::default(),
        }
    }
}

impl Scripts {
    /// Returns once `holds`, which is asked again after each [`Self::announce`].
    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        let _ = self.changes.subscribe().wait_for(|()| holds()).await;
    }

    /// Says that a script, an approval or the halt has changed.
    pub fn announce(&self) {
        self.changes.send_replace(());
    }

    /// A paused script is in the store, and needs no server.
    pub fn is_busy(&self) -> bool {
        self.live.lock().values().any(|live| live.status == ExecutionStatus::Running)
    }

    pub fn acts_for(&self, holder: HolderId) -> bool {
        self.live.lock().values().any(|live| live.holder == holder)
    }
}
