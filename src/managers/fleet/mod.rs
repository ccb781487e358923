//! Jobs: programs that the server runs, queues and accounts for. Runs and workers are jobs too.
//!
//! Every change of state is a transaction that also starts whatever can start (`queue`). A job's
//! processes live under a keeper (`keeper`), which ends them if the server dies.

mod health;
mod jobs;
pub mod keeper;
mod launch;
mod queue;
mod runs;
mod supervisor;
mod trust;
mod view;
mod workers;

pub use self::jobs::{FleetClaim, FleetRelease, FleetSpawn, FleetStatus, JobArgs, StatusArgs};
pub use self::launch::Spec;
pub use self::runs::{
    OrchestrationStart, OrchestrationStatus, OrchestrationStop, Plan, RunArgs, RunStatusArgs,
    RunView,
};
pub use self::supervisor::{Fleet, close, follow_halt, supervise};
pub use self::trust::TrustReport;
pub use self::view::JobView;
pub use self::workers::{Assignment, WorkerContext, WorkerDispatch, take_news};
