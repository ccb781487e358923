//! How things stand for one session, in a few figures.

use serde::{Deserialize, Serialize};

use super::purpose;
use crate::managers::projects::Place;
use crate::managers::{approvals, claims};
use crate::store::{SessionId, StoreError, Verdict, View};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub purpose: Option<String>,
    pub open_tasks: usize,
    pub own_claims: usize,
    pub other_claims: usize,
    pub pending_approvals: usize,
    pub halted: bool,
}

impl Standing {
    pub fn of(view: &View, place: &Place, session: &SessionId) -> Result<Self, StoreError> {
        let (held, scope) = (claims::standing_in(view, place)?, place.scope);
        let own_claims = held.iter().filter(|claim| claim.is_of(session)).count();
        let approvals = approvals::live(view, scope.tenant)?;
        Ok(Self {
            purpose: purpose(view, scope, session)?,
            open_tasks: view.tasks(scope, true)?.len(),
            own_claims,
            other_claims: held.len() - own_claims,
            pending_approvals: approvals
                .iter()
                .filter(|approval| approval.verdict == Verdict::Pending)
                .count(),
            halted: view.halt(scope.tenant)?.is_some(),
        })
    }
}
