//! `claim_list`, and a claim as callers see it.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resource::resolve_all;
use super::standing::{Finder, IDLE_LIMIT, Judge, Standing};
use crate::managers::projects::Place;
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::store::{Claim, Life, StoreError, View};

const MAX_LISTED: usize = 10_000;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimView {
    /// Resolved, and relative to the holder's worktree where it lies there.
    pub resource: String,
    /// The absolute path; absent for `scheme:name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub agent_id: String,
    /// The session that took it.
    pub session: String,
    /// The process that it ends with; null if it ends only by time.
    pub pid: Option<u32>,
    /// A fencing token, which grows with every grant. A renewal keeps it.
    pub token: u64,
    pub shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// RFC 3339.
    pub acquired: String,
    pub ttl_ms: u64,
    /// RFC 3339. Activity moves it, unless `ttlMs` was given.
    pub expires_at: String,
}

impl ClaimView {
    pub(super) fn new(claim: &Claim, standing: Standing) -> Self {
        Self {
            resource: claim.resource.clone(),
            path: claim.path.clone(),
            agent_id: claim.actor.agent.clone(),
            session: claim.actor.session.0.clone(),
            pid: claim.process.map(|process| process.pid),
            token: claim.id.token,
            shared: claim.shared,
            reason: claim.reason.clone(),
            acquired: claim.acquired.to_string(),
            ttl_ms: match claim.life {
                Life::Fixed(ms) => ms,
                Life::WhileActive | Life::WithJob => IDLE_LIMIT.as_millis() as u64,
            },
            expires_at: standing.expires_at.to_string(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct ListArgs {
    /// Only claims that overlap this resource
    pub resource: Option<String>,
    /// Include other projects' claims
    #[arg(long)]
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Claims {
    /// Oldest first.
    pub claims: Vec<Listed>,
    /// Says how many are left out, past 10,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    pub claim: ClaimView,
    /// A claim that has expired blocks nobody.
    pub expired: bool,
    /// Nor does one whose process has gone.
    pub process_dead: bool,
}

pub struct ClaimList;

impl Tool for ClaimList {
    const NAME: &str = "claim_list";
    const TITLE: &str = "List Resource Claims";
    const DESCRIPTION: &str = "See who holds what in this project.";
    const EFFECT: Effect = Effect::Reads;

    type Args = ListArgs;
    type Output = Claims;

    async fn run(call: &Call, args: ListArgs) -> Result<Claims, ToolError> {
        let resource = match args.resource.filter(|resource| !resource.is_empty()) {
            None => None,
            named => resolve_all(call, named, Vec::new()).await?.pop(),
        };
        let place = Arc::clone(&call.place);
        let listed = call.in_background(move |services| {
            services.store.read(|view| {
                let mut claims = match &resource {
                    Some(resource) => Finder::default().overlapping(view, resource)?,
                    None => view.claims(Some(place.scope.tenant))?,
                };
                claims.retain(|claim| args.all || resource.is_some() || concerns(claim, &place));
                claims.sort_by_key(|claim| (claim.id.token, claim.id.part));
                let mut judge = Judge::new();
                let left_out = claims.len().saturating_sub(MAX_LISTED);
                let listed = claims.iter().take(MAX_LISTED).map(|claim| {
                    let standing @ Standing { expired, process_dead, .. } =
                        judge.standing(view, claim)?;
                    Ok(Listed { claim: ClaimView::new(claim, standing), expired, process_dead })
                });
                let note = (left_out > 0).then(|| {
                    format!("{left_out} more are left out; give a resource to narrow the list.")
                });
                Ok(Claims { claims: listed.collect::<Result<_, StoreError>>()?, note })
            })
        });
        listed.await
    }
}

/// The claims that are in force in a project.
pub fn standing_in(view: &View, place: &Place) -> Result<Vec<Claim>, StoreError> {
    let (mut judge, mut standing) = (Judge::new(), Vec::new());
    for claim in view.claims(Some(place.scope.tenant))? {
        let is_here =
            concerns(&claim, place) && (claim.path.is_some() || claim.actor.scope == place.scope);
        standing.extend((is_here && !judge.standing(view, &claim)?.is_stale()).then_some(claim));
    }
    Ok(standing)
}

/// Taken from the project, lying in it, or an opaque name, which all projects share.
fn concerns(claim: &Claim, place: &Place) -> bool {
    let in_project = claim.footprints.iter().any(|footprint| footprint.scope == place.scope);
    let under_root = |path: &String| !place.is_personal && Path::new(path).starts_with(&place.root);
    claim.actor.scope == place.scope || in_project || claim.path.as_ref().is_none_or(under_root)
}
