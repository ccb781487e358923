//! `session_trust_report`: scores worked out from the log, on EVOKORE's scale.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::store::{
    Body, Envelope, EventKind, Facet, JobState, Lookup, Purpose, Seq, StoreError, TenantId, Time,
    View,
};

// In thousandths, so that the edges of tiers are exact.
const START: i64 = 500;
const SUCCESS: i64 = 10;
const FAILURE: i64 = -50;
const VIOLATION: i64 = -100;
const IDLE_HOUR: i64 = -5;
/// Refusals that are no fault of the caller's.
const BLAMELESS: [&str; 6] =
    ["halt", "store", "broken policy", "broken-rules", "claim", "shell-throttle"];

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
enum Tier {
    Trusted,
    Standard,
    Probation,
    Untrusted,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trust {
    /// A caller's name, or a job's label or id.
    agent_id: String,
    /// From 0 to 1.
    score: f64,
    tier: Tier,
    multiplier: f64,
    last_updated: String,
    /// How many outcomes and policy hits count.
    events: usize,
}

impl Trust {
    fn new(agent_id: String, mut changes: Vec<(Time, i64)>) -> Self {
        changes.sort_unstable();
        let change = |(score, last): (i64, Time), time: Time, by: i64| {
            let idle_hours = (time.since(last).as_secs() / 3600).cast_signed();
            (((score + idle_hours * IDLE_HOUR).max(0) + by).clamp(0, 1000), time)
        };
        let first = changes.first().map_or(Time::now(), |(time, _)| *time);
        let last =
            changes.iter().fold((START, first), |so_far, &(time, by)| change(so_far, time, by));
        let (score, _) = change(last, Time::now(), 0);
        let (tier, multiplier) = match score {
            800.. => (Tier::Trusted, 2.0),
            500.. => (Tier::Standard, 1.0),
            300.. => (Tier::Probation, 0.5),
            _ => (Tier::Untrusted, 0.1),
        };
        Self {
            agent_id,
            score: score as f64 / 1000.0,
            tier,
            multiplier,
            last_updated: last.1.to_string(),
            events: changes.len(),
        }
    }
}

fn read(view: &View, seq: Seq, tenant: TenantId) -> Result<Option<(Envelope, Value)>, StoreError> {
    let Some((event, Body::Kept { json, .. })) = view.envelope(seq)?.zip(view.body(seq)?) else {
        return Ok(None);
    };
    Ok((event.actor.scope.tenant == tenant)
        .then(|| (event, serde_json::from_str(&json).unwrap_or_default())))
}

fn is_violation(event: &Envelope, body: &Value) -> bool {
    let rule = body["rule"].as_str().unwrap_or_default();
    event.kind == EventKind::CallRefuse
        && body["waits"] != true
        && !BLAMELESS.contains(&rule)
        && !rule.contains(".rateLimit.")
}

/// A job's outcome counts for the job and for whoever launched it; a policy hit, for whoever made the call.
fn scores(view: &View, tenant: TenantId, session: &str) -> Result<Vec<Trust>, StoreError> {
    let mut changes = IndexMap::<String, Vec<_>>::new();
    for seq in view.in_session(session, &[EventKind::JobQueue, EventKind::CallRefuse])? {
        let Some((event, body)) = read(view, seq, tenant)? else { continue };
        if is_violation(&event, &body) {
            changes.entry(event.actor.agent).or_default().push((event.time, VIOLATION));
            continue;
        }
        let id = event.actor.agent.parse().ok().filter(|_| event.kind == EventKind::JobQueue);
        let Some(job) = id.map(|id| view.job(tenant, id)).transpose()?.flatten() else { continue };
        let outcome = match job.state {
            // Reporting failed tests is no failure.
            _ if matches!(job.purpose, Purpose::Worker { .. }) => continue,
            JobState::Succeeded => Some(SUCCESS),
            JobState::Failed => Some(FAILURE),
            _ => None,
        };
        let outcome = job.ended_at.zip(outcome);
        changes.entry(job.actor.agent).or_default().extend(outcome);
        let own = changes.entry(job.label.unwrap_or(event.actor.agent.clone())).or_default();
        own.extend(outcome);
        let inside = [
            vec![Lookup::exact(Facet::Agent, &event.actor.agent)],
            vec![Lookup::exact(Facet::Kind, EventKind::CallRefuse.name())],
        ];
        for later in view.candidates(&inside, seq)? {
            let hit = read(view, later, tenant)?.filter(|(hit, body)| {
                hit.actor.agent == event.actor.agent && is_violation(hit, body)
            });
            own.extend(hit.map(|(hit, _)| (hit.time, VIOLATION)));
        }
    }
    Ok(changes.into_iter().map(|(agent, changes)| Trust::new(agent, changes)).collect())
}

async fn report(call: &Call, session: String) -> Result<Vec<Trust>, ToolError> {
    let (_, tenant) = (call.services.store.flush().await, call.caller.tenant);
    call.in_background(move |services| {
        Ok(services.store.read(|view| scores(view, tenant, &session))?)
    })
    .await
}

/// Of these agents of the caller's session.
pub(super) async fn first_untrusted(
    call: &Call,
    names: Vec<String>,
) -> Result<Option<String>, ToolError> {
    let scores = report(call, call.caller.session.0.clone()).await?;
    Ok(scores
        .into_iter()
        .find(|trust| trust.tier == Tier::Untrusted && names.contains(&trust.agent_id))
        .map(|trust| trust.agent_id))
}

#[derive(Deserialize, JsonSchema)]
pub struct TrustArgs {
    /// By default, yours
    session_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Scores {
    session_id: String,
    agents: Vec<Trust>,
    /// How many are in each tier.
    summary: Summary,
}

#[derive(Serialize, JsonSchema)]
struct Summary {
    trusted: usize,
    standard: usize,
    probation: usize,
    untrusted: usize,
}

pub struct TrustReport;

impl Tool for TrustReport {
    const NAME: &str = "session_trust_report";
    const TITLE: &str = "Session Trust Report";
    const DESCRIPTION: &str =
        "Score a session's agents by how their jobs ended and how often policy refused them.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = TrustArgs;
    type Output = Scores;

    async fn run(call: &Call, args: TrustArgs) -> Result<Scores, ToolError> {
        let session_id = args
            .session_id
            .filter(|id| !id.is_empty())
            .unwrap_or_else(|| call.caller.session.0.clone());
        let agents = report(call, session_id.clone()).await?;
        let tiers = [Tier::Trusted, Tier::Standard, Tier::Probation, Tier::Untrusted];
        let [trusted, standard, probation, untrusted] =
            tiers.map(|tier| agents.iter().filter(|trust| trust.tier == tier).count());
        Ok(Scores {
            session_id,
            agents,
            summary: Summary { trusted, standard, probation, untrusted },
        })
    }
}
