//! Counts and latencies for each tenant: `get_telemetry`, `reset_telemetry` and Prometheus's text.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::tool::{Call, Effect, Prose, Tool, ToolError};
use crate::store::{Store, StoreError, Tally, TenantId, Time, Totals};

/// EVOKORE's number for this set of fields.
pub const VERSION: u32 = 2;
/// Further tools count only in the totals.
const MAX_TOOLS: usize = 512;
/// A crash loses at most this much counting.
const SAVE_DELAY: Duration = Duration::from_secs(60);
/// Eight buckets for each doubling put a bucket's middle within 1/16 of all that it holds.
const STEP_BITS: u32 = 3;

/// Stored by position. A created or resumed session is active until it has expired or ended.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    SessionStarted,
    SessionCreated,
    SessionResumed,
    SessionExpired,
    SessionEnded,
    AuthSuccess,
    AuthFailure,
    AuthRateLimited,
}

pub struct Telemetry {
    store: Store,
    started: Time,
    tenants: Mutex<FxHashMap<TenantId, Live>>,
    unsaved: Notify,
}

struct Live {
    totals: Totals,
    active: u64,
    is_saved: bool,
}

fn zero() -> Totals {
    Totals { since: Time::now(), counters: [0; 8], all: Tally::default(), tools: BTreeMap::new() }
}

fn bucket_of(micros: u32) -> usize {
    let shift = (micros | 1).ilog2().saturating_sub(STEP_BITS);
    ((shift << STEP_BITS) + (micros >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> STEP_BITS).saturating_sub(1);
    (((bucket - (shift << STEP_BITS)) << shift) + (1 << shift) / 2) as u64
}

fn ms(micros: u64) -> f64 {
    micros as f64 / 1000.0
}

fn add(tally: &mut Tally, is_ok: bool, took: Duration) {
    let micros = took.as_micros() as u64;
    let bucket = bucket_of(micros.try_into().unwrap_or(u32::MAX));
    tally.buckets.resize(tally.buckets.len().max(bucket + 1), 0);
    tally.buckets[bucket] += 1;
    tally.calls += 1;
    tally.errors += u64::from(!is_ok);
    tally.micros = tally.micros.saturating_add(micros);
}

fn percentile_ms(tally: &Tally, percent: u64) -> f64 {
    let (rank, mut seen) = ((tally.calls * percent).div_ceil(100), 0);
    let bucket = tally.buckets.iter().position(|count| {
        seen += count;
        seen >= rank
    });
    ms(bucket.map_or(0, middle_of))
}

impl Telemetry {
    pub fn new(store: Store) -> Self {
        Self { store, started: Time::now(), tenants: Mutex::default(), unsaved: Notify::new() }
    }

    fn live(&self, tenant: TenantId) -> MappedMutexGuard<'_, Live> {
        MutexGuard::map(self.tenants.lock(), |tenants| {
            tenants.entry(tenant).or_insert_with(|| {
                let stored = self.store.read(|view| view.totals(tenant)).unwrap_or_else(|error| {
                    tracing::warn!("telemetry starts from zero: {error}");
                    None
                });
                Live { totals: stored.unwrap_or_else(zero), active: 0, is_saved: true }
            })
        })
    }

    fn changing(&self, tenant: TenantId) -> MappedMutexGuard<'_, Live> {
        let mut live = self.live(tenant);
        if std::mem::take(&mut live.is_saved) {
            self.unsaved.notify_one();
        }
        live
    }

    pub fn count(&self, tenant: TenantId, counter: Counter) {
        let mut live = self.changing(tenant);
        live.totals.counters[counter as usize] += 1;
        live.active = live.active.saturating_add_signed(match counter {
            Counter::SessionCreated | Counter::SessionResumed => 1,
            Counter::SessionExpired | Counter::SessionEnded => -1,
            _ => 0,
        });
    }

    /// `tool` is `None` if the call found none: a caller must not choose the names that are kept.
    pub fn count_call(&self, tenant: TenantId, tool: Option<&str>, is_ok: bool, took: Duration) {
        let Totals { all, tools, .. } = &mut self.changing(tenant).totals;
        add(all, is_ok, took);
        let Some(tool) = tool else { return };
        if let Some(tally) = tools.get_mut(tool) {
            add(tally, is_ok, took);
        } else if tools.len() < MAX_TOOLS {
            add(tools.entry(tool.into()).or_default(), is_ok, took);
        }
    }

    pub async fn save(&self) -> Result<(), StoreError> {
        let unsaved: Vec<_> = (self.tenants.lock().iter_mut())
            .filter_map(|(&tenant, live)| {
                (!std::mem::replace(&mut live.is_saved, true))
                    .then(|| (tenant, live.totals.clone()))
            })
            .collect();
        if unsaved.is_empty() {
            return Ok(());
        }
        let saved = self.store.write(move |tx| {
            unsaved.iter().try_for_each(|(tenant, totals)| tx.put_totals(*tenant, totals))
        });
        saved.await.inspect_err(|_| {
            self.tenants.lock().values_mut().for_each(|live| live.is_saved = false)
        })
    }

    /// For where nobody can be told of a failure.
    pub async fn save_or_warn(&self) {
        if let Err(error) = self.save().await {
            tracing::warn!("telemetry could not be saved: {error}");
            self.unsaved.notify_one();
        }
    }

    pub async fn save_regularly(&self) {
        loop {
            self.unsaved.notified().await;
            tokio::time::sleep(SAVE_DELAY).await;
            self.save_or_warn().await;
        }
    }

    pub fn metrics(&self, tenant: TenantId) -> Metrics {
        let Live { totals, active, .. } = &*self.live(tenant);
        let count = |counter: Counter| totals.counters[counter as usize];
        let of_tool = |tally: &Tally| ToolMetrics {
            calls: tally.calls,
            errors: tally.errors,
            total_ms: ms(tally.micros),
            p50_ms: percentile_ms(tally, 50),
            p95_ms: percentile_ms(tally, 95),
            p99_ms: percentile_ms(tally, 99),
        };
        Metrics {
            telemetry_version: VERSION,
            tool_call_count: totals.all.calls,
            tool_error_count: totals.all.errors,
            session_count: count(Counter::SessionStarted),
            avg_latency_ms: ms(totals.all.micros / totals.all.calls.max(1)),
            start_time: totals.since.to_string(),
            uptime: Time::now().since(self.started).as_millis() as u64,
            sessions: SessionMetrics {
                active_count: *active,
                total_created: count(Counter::SessionCreated),
                total_resumed: count(Counter::SessionResumed),
                total_expired: count(Counter::SessionExpired),
            },
            auth: AuthMetrics {
                success_count: count(Counter::AuthSuccess),
                failure_count: count(Counter::AuthFailure),
                rate_limited_count: count(Counter::AuthRateLimited),
            },
            tools: totals
                .tools
                .iter()
                .map(|(name, tally)| (name.clone(), of_tool(tally)))
                .collect(),
        }
    }

    /// In the text format, version 0.0.4.
    pub fn prometheus(&self, tenant: TenantId) -> String {
        let all = self.metrics(tenant);
        let Metrics { sessions, auth, .. } = &all;
        let family = |name: &str, kind: &str, help: &str, samples: &str| {
            format!("# HELP evokore_{name} {help}.\n# TYPE evokore_{name} {kind}\n{samples}")
        };
        let plain: [(&str, &str, &dyn std::fmt::Display); 15] = [
            ("telemetry_enabled", "Always 1", &1),
            ("telemetry_schema_version", "The version of these metrics", &VERSION),
            ("tool_calls_total", "Tool calls", &all.tool_call_count),
            ("tool_errors_total", "Calls that failed or were refused", &all.tool_error_count),
            ("tool_latency_average_milliseconds", "The mean time of a call", &all.avg_latency_ms),
            ("sessions_started_total", "Sessions started", &all.session_count),
            ("sessions_active", "Sessions now open", &sessions.active_count),
            ("sessions_created_total", "Sessions created", &sessions.total_created),
            ("sessions_resumed_total", "Sessions resumed", &sessions.total_resumed),
            ("sessions_expired_total", "Sessions expired", &sessions.total_expired),
            ("auth_success_total", "Tokens accepted", &auth.success_count),
            ("auth_failure_total", "Tokens refused", &auth.failure_count),
            ("auth_rate_limited_total", "Sign-ins held back", &auth.rate_limited_count),
            ("process_start_time_seconds", "When the server started", &(self.started.0 / 1000)),
            ("uptime_milliseconds", "How long the server has run", &all.uptime),
        ];
        let plain = plain.map(|(name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            family(name, kind, help, &format!("evokore_{name} {value}\n"))
        });
        let (latency, failures) = ("tool_latency_milliseconds", "tool_failures_total");
        let (mut times, mut errors) = (String::new(), String::new());
        for (name, tool) in &all.tools {
            let name = name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let label = format!("tool=\"{name}\"");
            for (quantile, ms) in [(0.5, tool.p50_ms), (0.95, tool.p95_ms), (0.99, tool.p99_ms)] {
                times += &format!("evokore_{latency}{{{label},quantile=\"{quantile}\"}} {ms}\n");
            }
            times += &format!("evokore_{latency}_sum{{{label}}} {}\n", tool.total_ms);
            times += &format!("evokore_{latency}_count{{{label}}} {}\n", tool.calls);
            errors += &format!("evokore_{failures}{{{label}}} {}\n", tool.errors);
        }
        plain.concat()
            + &family(latency, "summary", "The time of a call, by tool", &times)
            + &family(failures, "counter", "Calls that failed or were refused, by tool", &errors)
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metrics {
    telemetry_version: u32,
    tool_call_count: u64,
    tool_error_count: u64,
    session_count: u64,
    avg_latency_ms: f64,
    /// When counting began, or was last reset.
    start_time: String,
    /// Of the server, in milliseconds.
    uptime: u64,
    sessions: SessionMetrics,
    auth: AuthMetrics,
    /// By name.
    tools: BTreeMap<String, ToolMetrics>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SessionMetrics {
    active_count: u64,
    total_created: u64,
    total_resumed: u64,
    total_expired: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AuthMetrics {
    success_count: u64,
    failure_count: u64,
    rate_limited_count: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ToolMetrics {
    calls: u64,
    errors: u64,
    total_ms: f64,
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
}

#[derive(Deserialize, JsonSchema)]
pub struct NoArgs {}

pub struct GetTelemetry;

impl Tool for GetTelemetry {
    const NAME: &str = "get_telemetry";
    const TITLE: &str = "Get Telemetry Metrics";
    const DESCRIPTION: &str =
        "Get counts of calls, errors, sessions and sign-ins, and each tool's latency percentiles.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = NoArgs;
    type Output = Metrics;

    async fn run(call: &Call, _: NoArgs) -> Result<Metrics, ToolError> {
        Ok(call.services.telemetry.metrics(call.caller.tenant))
    }
}

pub struct ResetTelemetry;

impl Tool for ResetTelemetry {
    const NAME: &str = "reset_telemetry";
    const TITLE: &str = "Reset Telemetry Metrics";
    const DESCRIPTION: &str = "Set telemetry's counts and latencies back to zero.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = NoArgs;
    type Output = Prose;

    async fn run(call: &Call, _: NoArgs) -> Result<Prose, ToolError> {
        let telemetry = &call.services.telemetry;
        telemetry.changing(call.caller.tenant).totals = zero();
        telemetry.save().await?;
        Ok(String::from("Telemetry metrics have been reset.").into())
    }
}
