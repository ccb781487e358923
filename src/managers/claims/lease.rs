//! A job's lease: claims that last exactly as long as the job.

use std::path::Path;

use serde_json::json;

use super::grant::{Attempt, Conflict, Request, attempt};
use super::queue::{Queue, Waiter};
use super::standing::{Claimant, Finder, Judge, end};
use crate::policy::pattern::{self, Pattern};
use crate::policy::redact::Redactor;
use crate::store::{Actor, EventKind, Job, Life, NewEvent, Resource, StoreError, Tx, View};

/// Grants a job all of `resources`, or says what stands in the way.
pub fn lease(
    tx: &mut Tx,
    queue: &Queue,
    job: &Job,
    resources: &[Resource],
) -> Result<Result<(), String>, StoreError> {
    if resources.is_empty() {
        return Ok(Ok(()));
    }
    let actor = Actor { agent: job.id.to_string(), ..job.actor.clone() };
    let paths =
        resources.iter().map(|resource| Redactor::default().whole(&resource.shown)).collect();
    let request = Request {
        claimant: Claimant::of_job(job),
        resources: resources.into(),
        shared: Some(false),
        life: Life::WithJob,
        reason: Some(format!("running {}", job.label.as_ref().unwrap_or(&job.command))),
        waits: false,
        by_edit: false,
        event: NewEvent { paths, ..NewEvent::new(EventKind::ClaimAcquire, actor, &json!({})) },
    };
    Ok(match attempt(tx, queue, &Waiter::new(request))? {
        Attempt::Granted(_) => Ok(()),
        Attempt::Held { conflicts, .. } => {
            Err(conflicts.iter().take(3).map(Conflict::describe).collect::<Vec<_>>().join(" "))
        }
        Attempt::Queued(earlier) => {
            Err(format!("'{}' is already waiting for it.", earlier.request.claimant.name))
        }
    })
}

/// Ends its lease, and whatever agents inside it have claimed.
pub fn end_lease(tx: &mut Tx, job: &Job) -> Result<(), StoreError> {
    let claims: Vec<_> = tx.claims_of(job.tenant(), job.holder)?.collect::<Result<_, _>>()?;
    claims
        .iter()
        .try_for_each(|claim| end(tx, claim, EventKind::ClaimRelease, "its job ended", None))
}

/// The first claim of another that keeps a job waiting.
pub fn obstacle(view: &View, job: &Job) -> Result<Option<String>, StoreError> {
    let (mut judge, mut finder) = (Judge::new(), Finder::default());
    for resource in &job.resources {
        for claim in finder.overlapping(view, resource)? {
            if !judge.standing(view, &claim)?.is_stale() {
                return Ok(Some(format!("{}, held by '{}'", resource.shown, claim.actor.agent)));
            }
        }
    }
    Ok(None)
}

impl Resource {
    /// The same files in another worktree, which need not exist yet.
    pub fn moved(mut self, from: &Path, to: &Path) -> Self {
        let [start, other] = [from, to].map(|root| {
            super::resource::fold(&format!("file{}/", pattern::escape(&root.to_string_lossy())))
        });
        for footprint in self.footprints.iter_mut().filter(|footprint| footprint.scope.is_global())
        {
            if let Some(rest) = footprint.pattern.strip_prefix(&start) {
                footprint.pattern = format!("{other}{rest}");
                footprint.anchor = Pattern::parse(&footprint.pattern).anchor();
            }
        }
        let inside = self.path.as_ref().and_then(|path| Path::new(path).strip_prefix(from).ok());
        self.path =
            inside.map(|inside| to.join(inside).to_string_lossy().into_owned()).or(self.path);
        self
    }
}
