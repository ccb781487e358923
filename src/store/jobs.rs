//! Jobs, their output, and the runs that group them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codec::{self, Key, Record};
use super::tables::Table;
use super::{Actor, HolderId, Resource, SessionId, StoreError, TenantId, Time, Tx, View};

/// How much of a job's output is kept: its end.
pub const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// Older jobs keep their record, and lose their output.
const JOBS_WITH_OUTPUT: u64 = 1000;

macro_rules! numbered_id {
    ($name:ident, $prefix:literal) => {
        /// Counts from 1 in each tenant.
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
        )]
        pub struct $name(pub(super) u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{}{:03}", $prefix, self.0)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.trim().to_uppercase().trim_start_matches($prefix).parse().map(Self)
            }
        }
    };
}

numbered_id!(JobId, "FA-");
numbered_id!(RunId, "ORCH-");

// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Stopped,
    Lost,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    fn shelf(self) -> Key {
        Key::new().bytes([(self as u8).min(Self::Succeeded as u8)])
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One state of each shelf. Unfinished jobs lie apart, so that the queue does not pass the others.
const SHELVES: [JobState; 3] = [JobState::Queued, JobState::Running, JobState::Succeeded];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Plain,
    Agent(RunId),
    /// `session` is the one that the caller named.
    Worker {
        kind: String,
        session: SessionId,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    /// The worktree whose `HEAD` it starts from.
    pub source: String,
    pub path: String,
    pub branch: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// Who launched it.
    pub actor: Actor,
    pub purpose: Purpose,
    pub label: Option<String>,
    /// Redacted, as are `spec`, `cause` and `result`.
    pub command: String,
    /// What was asked for, as JSON.
    pub spec: String,
    pub dir: String,
    pub worktree: Option<Worktree>,
    pub resources: Vec<Resource>,
    /// Whether some of them were added after the launch.
    pub has_claimed: bool,
    pub after: Vec<JobId>,
    pub holder: HolderId,
    /// The holder of the job that has launched it, whose claims do not stand in its way.
    pub parent: Option<HolderId>,
    /// It starts only while fewer jobs than this are running.
    pub slots: usize,
    pub state: JobState,
    /// Why it ended; while it runs, why it is being stopped.
    pub cause: Option<String>,
    pub attempts: u32,
    pub pid: Option<u32>,
    pub exit_code: Option<u8>,
    /// The end of its standard output.
    pub result: String,
    pub queued_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orchestration {
    pub id: RunId,
    pub actor: Actor,
    pub name: String,
    /// Keeps its branches apart from those of another home's run with that number.
    pub tag: String,
    /// The latest job of each agent, in the plan's order.
    pub jobs: Vec<JobId>,
    pub state: JobState,
    pub is_stopping: bool,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

impl Record for Job {}
impl Record for Orchestration {}
impl Record for String {}

fn job_key(state: JobState, tenant: TenantId, id: JobId) -> Key {
    state.shelf().tenant(tenant).number(id.0)
}

fn output_key(tenant: TenantId, id: JobId) -> Key {
    Key::new().tenant(tenant).number(id.0)
}

fn news_key(tenant: TenantId, session: &SessionId) -> Key {
    Key::new().tenant(tenant).text(&session.0)
}

impl Job {
    pub fn tenant(&self) -> TenantId {
        self.actor.scope.tenant
    }
}

impl View<'_> {
    pub fn job(&self, tenant: TenantId, id: JobId) -> Result<Option<Job>, StoreError> {
        let found = SHELVES.iter().map(|&state| self.get(Table::Jobs, &job_key(state, tenant, id)));
        found.filter_map(Result::transpose).next().transpose()
    }

    /// Of all tenants, oldest first. `state` is `Queued` or `Running`.
    pub fn unfinished_jobs(
        &self,
        state: JobState,
    ) -> Result<impl Iterator<Item = Result<Job, StoreError>>, StoreError> {
        Ok(self.under(Table::Jobs, &state.shelf())?.map(|row| row?.record()))
    }

    pub fn count_jobs(&self, state: JobState) -> Result<usize, StoreError> {
        Ok(self.under(Table::Jobs, &state.shelf())?.count())
    }

    /// The queue's first job, or the one behind `last`.
    pub fn next_queued(&self, last: Option<&Job>) -> Result<Option<Job>, StoreError> {
        let shelf = JobState::Queued.shelf();
        let start = last.map_or(shelf.clone(), |last| {
            job_key(JobState::Queued, last.tenant(), last.id).bytes([0])
        });
        self.range(Table::Jobs, &start, shelf.successor().as_ref())?
            .next()
            .map(|row| row?.record())
            .transpose()
    }

    /// Those that have not ended, and then the others; the newest of each first.
    pub fn jobs(
        &self,
        tenant: TenantId,
    ) -> Result<impl Iterator<Item = Result<Job, StoreError>>, StoreError> {
        let shelves =
            SHELVES.iter().map(|state| self.under(Table::Jobs, &state.shelf().tenant(tenant)));
        Ok(shelves
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flat_map(Iterator::rev)
            .map(|row| row?.record()))
    }

    fn last_under(&self, table: Table, prefix: &Key) -> Result<u64, StoreError> {
        self.under(table, prefix)?.next_back().map_or(Ok(0), |row| codec::last_number(row?.key()))
    }

    /// The ids that the next jobs get.
    pub fn free_job_ids(
        &self,
        tenant: TenantId,
    ) -> Result<impl Iterator<Item = JobId> + use<>, StoreError> {
        let last = SHELVES.iter().try_fold(0, |last, state| {
            self.last_under(Table::Jobs, &state.shelf().tenant(tenant)).map(|own| own.max(last))
        })?;
        Ok((last + 1..).map(JobId))
    }

    /// How many bytes a job has printed.
    pub fn output_end(&self, tenant: TenantId, id: JobId) -> Result<u64, StoreError> {
        self.last_under(Table::JobOutput, &output_key(tenant, id))
    }

    /// What is kept of its output from byte `from` on.
    pub fn output(&self, tenant: TenantId, id: JobId, from: u64) -> Result<String, StoreError> {
        let (own, mut text) = (output_key(tenant, id), String::new());
        for row in self.range(
            Table::JobOutput,
            &own.clone().number(from.saturating_add(1)),
            own.successor().as_ref(),
        )? {
            let row = row?;
            let (piece, wanted): (String, _) =
                (row.record()?, codec::last_number(row.key())?.saturating_sub(from));
            text += &piece[piece.ceil_char_boundary(piece.len().saturating_sub(wanted as usize))..];
        }
        Ok(text)
    }

    pub fn orchestration(
        &self,
        tenant: TenantId,
        id: RunId,
    ) -> Result<Option<Orchestration>, StoreError> {
        self.get(Table::Runs, &Key::new().tenant(tenant).number(id.0))
    }

    /// Newest first.
    pub fn orchestrations(
        &self,
        tenant: TenantId,
    ) -> Result<impl Iterator<Item = Result<Orchestration, StoreError>>, StoreError> {
        Ok(self.under(Table::Runs, &Key::new().tenant(tenant))?.rev().map(|row| row?.record()))
    }

    pub fn next_run_id(&self, tenant: TenantId) -> Result<RunId, StoreError> {
        Ok(RunId(self.last_under(Table::Runs, &Key::new().tenant(tenant))? + 1))
    }
}

impl Tx<'_> {
    /// `was` is its state in the store, if it is there.
    pub fn put_job(&mut self, job: &Job, was: JobState) -> Result<(), StoreError> {
        if was != job.state {
            self.delete(Table::Jobs, &job_key(was, job.tenant(), job.id))?;
        }
        let old = JobId(job.id.0.saturating_sub(JOBS_WITH_OUTPUT));
        if job.state.has_ended()
            && self.job(job.tenant(), old)?.is_some_and(|old| old.state.has_ended())
        {
            self.drop_output(job.tenant(), old, u64::MAX)?;
        }
        self.put(Table::Jobs, &job_key(job.state, job.tenant(), job.id), job)
    }

    /// Each piece is keyed by the offset of its end.
    pub fn add_output(
        &mut self,
        tenant: TenantId,
        id: JobId,
        piece: &String,
    ) -> Result<(), StoreError> {
        if piece.is_empty() {
            return Ok(());
        }
        let end = self.output_end(tenant, id)? + piece.len() as u64;
        self.put(Table::JobOutput, &output_key(tenant, id).number(end), piece)?;
        self.drop_output(tenant, id, end.saturating_sub(MAX_OUTPUT_BYTES as u64))
    }

    /// Removes the pieces that end before `until`.
    pub fn drop_output(
        &mut self,
        tenant: TenantId,
        id: JobId,
        until: u64,
    ) -> Result<(), StoreError> {
        let own = output_key(tenant, id);
        self.delete_range(Table::JobOutput, &own, Some(&own.clone().number(until))).map(drop)
    }

    pub fn put_orchestration(&mut self, run: &Orchestration) -> Result<(), StoreError> {
        self.put(Table::Runs, &Key::new().tenant(run.actor.scope.tenant).number(run.id.0), run)
    }

    /// Notes that a session has yet to hear of a job's end.
    pub fn put_news(&mut self, session: &SessionId, job: &Job) -> Result<(), StoreError> {
        self.put(Table::JobNews, &news_key(job.tenant(), session).number(job.id.0), &job.id.0)
    }

    pub fn take_news(
        &mut self,
        tenant: TenantId,
        session: &SessionId,
    ) -> Result<Vec<JobId>, StoreError> {
        let own = news_key(tenant, session);
        let taken = self.delete_range(Table::JobNews, &own, own.successor().as_ref())?;
        taken.iter().map(|key| codec::last_number(&key.0).map(JobId)).collect()
    }
}
