//! What is going on: the overview's figures, and the stream that says when to look again.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::sse::{Event as Message, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

use super::error::{Answer, ApiError, Asked};
use super::sessions::Line;
use super::visit::{events, read};
use crate::managers::approvals;
use crate::managers::history::HistoryArgs;
use crate::server::http::Web;
use crate::server::http::auth::Signed;
use crate::store::{EventKind, Seq, Store, TenantId, Time, Verdict};

/// Clients, children and jobs' output change with no event, and so are looked at this often.
const TICK: Duration = Duration::from_secs(5);
/// A page then connects again, which checks its token again.
const STREAM_LIFE: Duration = Duration::from_secs(60);
/// However busy the log is, a follower wakes no more often.
const GATHER: Duration = Duration::from_millis(100);
/// After more events than this, it is quicker to assume that one was the tenant's.
const MAX_SCANNED: u64 = 2000;
const RECENT: usize = 12;
const TOP_TOOLS: usize = 8;

/// Follows the log for one tenant, which does not learn when others are busy.
pub(super) struct Follower {
    store: Store,
    tenant: TenantId,
    head: watch::Receiver<Seq>,
    seen: Seq,
}

impl Follower {
    pub fn new(store: &Store, tenant: TenantId) -> Self {
        let head = store.head();
        let seen = *head.borrow();
        Self { store: store.clone(), tenant, head, seen }
    }

    /// Waits for an event of the tenant's. It can be cancelled without losing one.
    pub async fn changed(&mut self) {
        loop {
            let seen = self.seen;
            if self.head.wait_for(|head| *head > seen).await.is_err() {
                return std::future::pending().await;
            }
            tokio::time::sleep(GATHER).await;
            self.seen = *self.head.borrow();
            let has_own = self.store.read(|view| {
                let is_own = |seq| {
                    let event = view.envelope(Seq(seq)).ok().flatten();
                    event.is_some_and(|event| event.actor.scope.tenant == self.tenant)
                };
                let is_long = self.seen.0 - seen.0 > MAX_SCANNED;
                Ok::<_, ApiError>(is_long || (seen.0 + 1..=self.seen.0).any(is_own))
            });
            if has_own.unwrap_or(true) {
                return;
            }
        }
    }
}

/// Server-sent events: `change` at once and after each of the tenant's events, else `tick`.
pub(super) async fn live(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
) -> Sse<impl Stream<Item = Result<Message, Infallible>>> {
    let state = (Follower::new(&web.server.services.store, who.tenant), web.attend());
    let news = stream::unfold(state, |mut state| async move {
        let has_changed = tokio::time::timeout(TICK, state.0.changed()).await.is_ok();
        Some((if has_changed { "change" } else { "tick" }, state))
    });
    let end = tokio::time::timeout(STREAM_LIFE, web.server.stopping.clone().cancelled_owned());
    let news = stream::iter(["change"]).chain(news).take_until(end);
    Sse::new(news.map(|word| Ok(Message::default().data(word))))
}

/// What every page shows.
pub(super) async fn state(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    read(&web, move |view| {
        let live = approvals::live(view, who.tenant)?;
        let pending = live.iter().filter(|approval| approval.verdict == Verdict::Pending).count();
        let halt = view.halt(who.tenant)?;
        let halt = halt.map(|halt| json!({"since": halt.since.to_string(), "reason": halt.reason}));
        let (mut callers, version) = (view.halted(who.tenant)?, crate::VERSION);
        callers.retain(|name| !name.is_empty());
        let state =
            json!({"pending": pending, "halt": halt, "haltedCallers": callers, "version": version});
        Ok(Json(state))
    })
    .await
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Range {
    Hour,
    #[default]
    Day,
    Week,
    Month,
}

impl Range {
    /// How many bars, and the milliseconds in each.
    fn bars(self) -> (i64, i64) {
        const MINUTE: i64 = 60_000;
        match self {
            Self::Hour => (60, MINUTE),
            Self::Day => (48, 30 * MINUTE),
            Self::Week => (56, 180 * MINUTE),
            Self::Month => (60, 720 * MINUTE),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Period {
    #[serde(default)]
    range: Range,
}

/// Each event counts once, and a call with its result as one.
#[derive(Default, Serialize)]
struct Bar {
    start: i64,
    calls: u64,
    failed: u64,
    refused: u64,
    other: u64,
}

pub(super) async fn overview(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    period: Asked<Period>,
) -> Answer {
    let ((count, width), clients) = (period?.range.bars(), web.clients(who.tenant).len());
    let first = (Time::now().0 / width + 1 - count) * width;
    read(&web, move |view| {
        let mut bars: Vec<_> =
            (0..count).map(|at| Bar { start: first + at * width, ..Bar::default() }).collect();
        let args = HistoryArgs { since: Some(Time(first).to_string()), ..HistoryArgs::default() };
        let (mut sessions, mut tools) = (HashSet::new(), HashMap::<_, u64>::new());
        let (mut failed, mut recent) = (HashSet::new(), Vec::new());
        for event in events(view, who.tenant, args)?.newest_first(view)? {
            let event = event?;
            // An imported event may be dated in the future.
            let Some(bar) = bars.get_mut(((event.time.0 - first) / width) as usize) else {
                continue;
            };
            match event.kind {
                EventKind::CallResult if event.has_failed() => {
                    failed.extend(event.subjects.clone())
                }
                EventKind::CallResult => {}
                // Signing in to look is not activity.
                EventKind::Access => continue,
                EventKind::Call if event.has_failed() || failed.remove(&event.seq) => {
                    bar.failed += 1
                }
                EventKind::Call => bar.calls += 1,
                EventKind::CallRefuse | EventKind::ClaimRefuse => bar.refused += 1,
                _ => bar.other += 1,
            }
            if let Some(tool) = event.tool.as_ref().filter(|_| event.kind == EventKind::Call) {
                *tools.entry(tool.clone()).or_default() += 1;
            }
            if event.kind == EventKind::SessionStart {
                sessions.insert(event.session.clone());
            }
            if recent.len() < RECENT {
                recent.extend(Line::of(event));
            }
        }
        let mut tools: Vec<_> = tools.into_iter().collect();
        tools.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        tools.truncate(TOP_TOOLS);
        Ok(Json(json!({
            "bars": bars, "barMs": width, "sessions": sessions.len(), "clients": clients,
            "tools": tools, "recent": recent,
        })))
    })
    .await
}
