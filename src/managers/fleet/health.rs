//! Signs that a running job is stuck: silence, and the same calls over and over.

use std::time::Duration;

use crate::rpc::Object;
use crate::store::{Body, EventKind, Facet, Job, Lookup, Seq, StoreError, Time, View};

/// A round of up to this many calls is a loop once it has been made `REPEATS` times in a row.
const MAX_ROUND: usize = 3;
const REPEATS: usize = 5;
const MAX_EVENTS: usize = 400;

pub(super) struct Health {
    pub last_active: Time,
    pub is_silent: bool,
    pub looping_since: Option<Time>,
}

/// `last_output` is when it last printed something.
pub(super) fn examine(
    view: &View,
    job: &Job,
    last_output: Time,
    patience: Duration,
) -> Result<Health, StoreError> {
    let (name, mut last_active, mut calls) = (job.id.to_string(), last_output, Vec::new());
    let own = [vec![
        Lookup::exact(Facet::Agent, &name),
        Lookup::prefix(Facet::Agent, &format!("{name}/")),
    ]];
    for seq in view.candidates(&own, Seq::default())?.rev().take(MAX_EVENTS) {
        let is_own = |agent: &str| agent.split('/').next() == Some(&name);
        let Some(event) = view
            .envelope(seq)?
            .filter(|event| is_own(&event.actor.agent) && event.actor.scope.tenant == job.tenant())
        else {
            continue;
        };
        last_active = last_active.max(event.time);
        if let (EventKind::Call | EventKind::CallRefuse, Some(Body::Kept { json, .. })) =
            (event.kind, view.body(seq)?)
        {
            // Calls whose arguments are not recorded cannot be told apart, and count as different.
            let arguments = serde_json::from_str::<Object>(&json)
                .unwrap_or_default()
                .raw("arguments")
                .map(|raw| raw.get().to_owned());
            calls.push(((event.tool, event.paths, arguments.ok_or(seq)), event.time));
        }
    }
    let looping_since = (1..=MAX_ROUND).find_map(|round| {
        let repeated =
            calls.iter().zip(calls.iter().skip(round)).take_while(|(a, b)| a.0 == b.0).count()
                + round;
        (repeated >= round * REPEATS).then(|| calls[repeated - 1].1)
    });
    Ok(Health { last_active, is_silent: Time::now().since(last_active) > patience, looping_since })
}
