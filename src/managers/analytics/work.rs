//! `session_analyze_replay` and `session_work_ratio`: how sessions spend their tool calls.

use std::collections::{BTreeMap, HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::percent;
use crate::managers::history::{Filter, HistoryArgs, Viewpoint};
use crate::managers::tool::{Call, Effect, Tool, ToolError, turn_to_scan};
use crate::store::{EventKind, Seq, Time};

/// From this many calls of one tool in a row, the agent may be stuck.
const RETRY_RUN: u64 = 3;
const HIGH_RATIO_PCT: f64 = 30.0;
const MAX_ROWS: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct Period {
    /// Only if the project's name or folder has this text
    project_filter: Option<String>,
    /// Default 30
    days_back: Option<f64>,
}

#[derive(Default)]
struct Session {
    /// Each run of calls of one tool, with its length.
    runs: Vec<(String, u64)>,
    calls: u64,
    /// The calls that changed a file, ran tests or used git.
    fruitful: HashSet<u64>,
}

async fn sessions(
    call: &Call,
    period: Period,
) -> Result<(Vec<(String, Session)>, Time), ToolError> {
    let _ = call.services.store.flush().await;
    let since = Time(
        Time::now().0
            - (period.days_back.unwrap_or(30.0).clamp(0.0, 36_500.0) * 86_400_000.0) as i64,
    );
    let (place, wanted) =
        (call.place.clone(), period.project_filter.unwrap_or_default().to_lowercase());
    let turn = turn_to_scan().await;
    let sessions = call.in_background(move |services| {
        let _turn = turn;
        services.store.read(|view| {
            let args = HistoryArgs { since: Some(since.to_string()), ..HistoryArgs::default() };
            let kinds = [
                EventKind::Call,
                EventKind::FileWrite,
                EventKind::FileDelete,
                EventKind::Test,
                EventKind::Git,
            ];
            let filter = Filter::new(
                view,
                args,
                Viewpoint::anywhere(place.scope.tenant, Some(vec![place.scope])),
            )?
            .of_kinds(&kinds)
            .with_bodies(false);
            let (mut sessions, is_in_folder) = (
                HashMap::<_, Session>::new(),
                place.root.to_string_lossy().to_lowercase().contains(&wanted),
            );
            for event in filter.oldest_first(view, Seq::default())? {
                let Some(event) = Some(event?).filter(|event| {
                    !event.agent.starts_with("shell-")
                        && (is_in_folder || event.project.to_lowercase().contains(&wanted))
                }) else {
                    continue;
                };
                let (session, tool) =
                    (sessions.entry(event.session).or_default(), event.tool.unwrap_or_default());
                session.calls += u64::from(event.kind == EventKind::Call);
                match session.runs.last_mut() {
                    _ if event.kind != EventKind::Call => drop(
                        session
                            .fruitful
                            .insert(event.subjects.first().copied().unwrap_or(event.seq)),
                    ),
                    Some((last, length)) if *last == tool => *length += 1,
                    _ => session.runs.push((tool, 1)),
                }
            }
            Ok(sessions.into_iter().filter(|(_, session)| session.calls > 0).collect())
        })
    });
    Ok((sessions.await?, since))
}

#[derive(Deserialize, JsonSchema)]
pub struct ReplayArgs {
    #[serde(flatten)]
    period: Period,
    /// Leave out sessions with fewer calls. Default 5
    min_tool_calls: Option<f64>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Frequency {
    total: u64,
    pct: f64,
    /// Calls that came straight after one of the same tool.
    consecutive_repeats: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Retry {
    tool: String,
    /// Its longest run.
    consecutive_count: u64,
    interpretation: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Analysis {
    sessions_analyzed: usize,
    period: String,
    tool_frequency: BTreeMap<String, Frequency>,
    retry_signals: Vec<Retry>,
    /// Those that changed no file, ran no test and did nothing in git.
    sessions_with_zero_evidence: usize,
    sessions_with_zero_evidence_pct: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
}

pub struct AnalyzeReplay;

impl Tool for AnalyzeReplay {
    const NAME: &str = "session_analyze_replay";
    const TITLE: &str = "Analyze Session Replay";
    const DESCRIPTION: &str =
        "See which tools this project's sessions call, and where they repeat themselves.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;

    type Args = ReplayArgs;
    type Output = Analysis;

    async fn run(call: &Call, args: ReplayArgs) -> Result<Analysis, ToolError> {
        let (mut sessions, since) = sessions(call, args.period).await?;
        sessions.retain(|(_, session)| session.calls as f64 >= args.min_tool_calls.unwrap_or(5.0));
        let (mut tools, mut longest) = (BTreeMap::<_, Frequency>::new(), BTreeMap::<_, u64>::new());
        let calls = sessions.iter().map(|(_, session)| session.calls).sum();
        for (tool, length) in sessions.iter().flat_map(|(_, session)| &session.runs) {
            let (frequency, most) =
                (tools.entry(tool.clone()).or_default(), longest.entry(tool).or_default());
            *frequency = Frequency {
                total: frequency.total + length,
                pct: percent(frequency.total + length, calls),
                consecutive_repeats: frequency.consecutive_repeats + length - 1,
            };
            *most = (*most).max(*length);
        }
        let retries =
            longest.into_iter().filter(|&(_, length)| length >= RETRY_RUN).map(|(tool, length)| {
                Retry {
                    interpretation: format!(
                        "{length} calls in a row: a batch of work, or retries."
                    ),
                    tool: tool.clone(),
                    consecutive_count: length,
                }
            });
        let mut retry_signals: Vec<_> = retries.collect();
        retry_signals.sort_by_key(|retry| std::cmp::Reverse(retry.consecutive_count));
        let (barren, day) = (
            sessions.iter().filter(|(_, session)| session.fruitful.is_empty()).count(),
            |time: Time| time.timestamp().strftime("%F").to_string(),
        );
        Ok(Analysis {
            sessions_analyzed: sessions.len(),
            period: format!("{} to {}", day(since), day(Time::now())),
            tool_frequency: tools,
            retry_signals,
            sessions_with_zero_evidence: barren,
            sessions_with_zero_evidence_pct: percent(barren as u64, sessions.len() as u64),
            message: sessions.is_empty().then_some("No session of this project matches."),
        })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RatioArgs {
    #[serde(flatten)]
    period: Period,
    /// Flag sessions below this ratio. Default 10
    threshold_pct: Option<f64>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Row {
    session_id: String,
    /// Its tool calls.
    replay_entries: u64,
    /// Those that changed a file, ran tests or used git.
    evidence_entries: u64,
    work_ratio_pct: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    diagnosis: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Ratios {
    sessions_scored: usize,
    median_work_ratio_pct: f64,
    /// The lowest first; at most 50.
    flagged_sessions: Vec<Row>,
    /// From 30%, the highest first; at most 50.
    high_efficiency_sessions: Vec<Row>,
    improvement_signal: String,
}

pub struct WorkRatio;

impl Tool for WorkRatio {
    const NAME: &str = "session_work_ratio";
    const TITLE: &str = "Session Work Ratio";
    const DESCRIPTION: &str =
        "See what share of each session's tool calls changed a file, ran tests or used git.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;

    type Args = RatioArgs;
    type Output = Ratios;

    async fn run(call: &Call, args: RatioArgs) -> Result<Ratios, ToolError> {
        let (sessions, threshold) =
            (sessions(call, args.period).await?.0, args.threshold_pct.unwrap_or(10.0));
        let row = |(session_id, session): (String, Session)| {
            let evidence_entries = session.calls.min(session.fruitful.len() as u64);
            let work_ratio_pct = percent(evidence_entries, session.calls);
            let diagnosis = (work_ratio_pct < threshold).then(|| format!("{evidence_entries} of {} calls left a result: research, or a session that was stuck.", session.calls));
            Row {
                session_id,
                replay_entries: session.calls,
                evidence_entries,
                work_ratio_pct,
                diagnosis,
            }
        };
        let mut rows: Vec<_> = sessions.into_iter().map(row).collect();
        rows.sort_by(|a, b| {
            a.work_ratio_pct
                .total_cmp(&b.work_ratio_pct)
                .then_with(|| a.session_id.cmp(&b.session_id))
        });
        let middle = [rows.len().saturating_sub(1) / 2, rows.len() / 2]
            .map(|at| rows.get(at).map_or(0.0, |row| row.work_ratio_pct));
        let flagged = rows.iter().filter(|row| row.diagnosis.is_some());
        Ok(Ratios {
            sessions_scored: rows.len(),
            median_work_ratio_pct: ((middle[0] + middle[1]) * 5.0).round() / 10.0,
            improvement_signal: format!(
                "{} of {} sessions are below {threshold}%.",
                flagged.clone().count(),
                rows.len()
            ),
            flagged_sessions: flagged.take(MAX_ROWS).cloned().collect(),
            high_efficiency_sessions: rows
                .iter()
                .rev()
                .filter(|row| row.work_ratio_pct >= HIGH_RATIO_PCT)
                .take(MAX_ROWS)
                .cloned()
                .collect(),
        })
    }
}
