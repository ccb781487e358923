//! `session_context_health`: tokens and cost, from a Claude Code transcript.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::percent;
use crate::config;
use crate::managers::history::{Filter, HistoryArgs, Viewpoint};
use crate::managers::projects::Place;
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::managers::{Caller, Services};
use crate::policy::paths;
use crate::rpc::LineReader;

const COMPACT_ABOVE_TOKENS: u64 = 40_000;

#[derive(Deserialize, JsonSchema)]
pub struct HealthArgs {
    /// A Claude Code transcript. Default: this session's, else the project's newest
    session_path: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Tokens {
    cache_read: u64,
    cache_creation: u64,
    input: u64,
    output: u64,
    total_estimated: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    session_id: String,
    session_file: String,
    model: Option<String>,
    /// Responses of the model; one may span several lines of the transcript.
    turn_count: usize,
    /// Of the last response.
    context_tokens: Tokens,
    /// Of all responses together.
    session_tokens: Tokens,
    /// Of the last response. Costs are null for a model that has no price.
    cost_per_turn_usd: Option<f64>,
    projected_cost_next_100_turns_usd: Option<f64>,
    session_cost_usd: Option<f64>,
    compact_suggested: bool,
    compact_reason: Option<String>,
    /// The share of the last prompt that was read from the cache.
    cache_hit_rate_pct: f64,
    last_turn_timestamp: Option<String>,
    /// Lines that could not be read.
    skipped_lines: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line {
    session_id: Option<String>,
    request_id: Option<String>,
    timestamp: Option<String>,
    is_sidechain: bool,
    message: Option<Message>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    id: Option<String>,
    model: Option<String>,
    usage: Option<serde_json::Value>,
}

/// In US dollars for a million tokens.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Price {
    input: f64,
    cache_write: f64,
    cache_write_1h: f64,
    cache_read: f64,
    output: f64,
}

struct Response {
    model: Option<String>,
    time: Option<String>,
    tokens: Tokens,
    /// The part of `cache_creation` that is kept for an hour.
    for_an_hour: u64,
}

/// Each key names models, separated by spaces. The user's come first.
fn prices(own: &Path) -> Result<Vec<(String, Price)>, ToolError> {
    let parse = |text: &str| {
        jsonc_parser::parse_to_serde_value::<BTreeMap<String, Price>>(text, &Default::default())
            .map_err(|error| format!("{}: {error}", own.display()))
    };
    let tables = config::read_file(own).and_then(|text| {
        Ok([
            parse(text.as_deref().unwrap_or("{}"))?,
            parse(include_str!("../../../data/prices.json"))?,
        ])
    });
    Ok(tables
        .map_err(|message| ToolError::Refused { message, details: json!({}) })?
        .into_iter()
        .flatten()
        .collect())
}

impl Response {
    fn cost(&self, prices: &[(String, Price)]) -> Option<f64> {
        let model = self.model.as_deref()?.trim_end_matches("[1m]");
        let undated = model
            .rsplit_once('-')
            .filter(|(_, date)| date.len() == 8 && date.starts_with("20"))
            .map_or(model, |(name, _)| name);
        let (_, price) = prices
            .iter()
            .find(|(names, _)| names.split(' ').any(|name| name == model || name == undated))?;
        let Tokens { cache_read, cache_creation, input, output, .. } = self.tokens;
        let parts = [
            (input, price.input),
            (cache_creation.saturating_sub(self.for_an_hour), price.cache_write),
            (self.for_an_hour, price.cache_write_1h),
            (cache_read, price.cache_read),
            (output, price.output),
        ];
        Some(parts.iter().map(|&(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6)
    }
}

fn tokens(counts: [u64; 4]) -> Tokens {
    let [cache_read, cache_creation, input, output] = counts;
    Tokens {
        cache_read,
        cache_creation,
        input,
        output,
        total_estimated: counts.into_iter().fold(0, u64::saturating_add),
    }
}

fn read(path: &Path, prices: &[(String, Price)]) -> std::io::Result<Health> {
    let (mut lines, mut responses) =
        (LineReader::new(BufReader::new(File::open(path)?)), IndexMap::new());
    let (mut session, mut skipped_lines) = (None, 0);
    // A subagent's own file has nothing but side chains.
    let is_subagents = path.parent().is_some_and(|folder| folder.ends_with("subagents"));
    while let Some(line) = lines.blocking_next()? {
        let Ok(line) = serde_json::from_slice::<Line>(line.bytes().unwrap_or_default()) else {
            skipped_lines += 1;
            continue;
        };
        session = line.session_id.or(session);
        let is_real = |message: &Message| {
            message.model.as_deref() != Some("<synthetic>") && (is_subagents || !line.is_sidechain)
        };
        let Some(Message { id, model, usage: Some(usage) }) = line.message.filter(is_real) else {
            continue;
        };
        let counts = [
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "input_tokens",
            "output_tokens",
        ]
        .map(|field| usage[field].as_u64().unwrap_or(0));
        let response = Response {
            model,
            time: line.timestamp,
            tokens: tokens(counts),
            for_an_hour: usage["cache_creation"]["ephemeral_1h_input_tokens"].as_u64().unwrap_or(0),
        };
        // Each line of a response repeats its usage, with the output so far.
        let id = id.or(line.request_id).unwrap_or_else(|| lines.line_number().to_string());
        if responses
            .get(&id)
            .is_none_or(|earlier: &Response| earlier.tokens.output <= response.tokens.output)
        {
            responses.insert(id, response);
        }
    }
    let last = responses.values().last();
    let sum = |part: fn(&Tokens) -> u64| {
        responses.values().map(|response| part(&response.tokens)).fold(0, u64::saturating_add)
    };
    let (context, cost) =
        (last.map(|last| last.tokens).unwrap_or_default(), last.and_then(|last| last.cost(prices)));
    let (rounded, is_large) = (
        |dollars: f64| (dollars * 1e6).round() / 1e6,
        context.total_estimated > COMPACT_ABOVE_TOKENS,
    );
    Ok(Health {
        session_id: session
            .unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned()),
        session_file: path.to_string_lossy().into_owned(),
        model: last.and_then(|last| last.model.clone()),
        turn_count: responses.len(),
        context_tokens: context,
        session_tokens: tokens([
            sum(|each| each.cache_read),
            sum(|each| each.cache_creation),
            sum(|each| each.input),
            sum(|each| each.output),
        ]),
        cost_per_turn_usd: cost.map(rounded),
        projected_cost_next_100_turns_usd: cost.map(|cost| rounded(100.0 * cost)),
        session_cost_usd: responses
            .values()
            .map(|response| response.cost(prices))
            .sum::<Option<f64>>()
            .map(|cost| rounded(cost + 0.0)),
        compact_suggested: is_large,
        compact_reason: is_large.then(|| {
            format!(
                "Each turn carries {} tokens, over {COMPACT_ABOVE_TOKENS}.",
                context.total_estimated
            )
        }),
        cache_hit_rate_pct: percent(
            context.cache_read,
            context.total_estimated.saturating_sub(context.output),
        ),
        last_turn_timestamp: last.and_then(|last| last.time.clone()),
        skipped_lines,
    })
}

/// The transcripts that hooks have named in this project, and those in its folders; the best first.
fn transcripts(
    services: &Services,
    caller: &Caller,
    place: &Place,
) -> Result<Vec<PathBuf>, ToolError> {
    let starts = services.store.read(|view| {
        let args = HistoryArgs { kind: Some("session.start".into()), ..HistoryArgs::default() };
        let filter =
            Filter::new(view, args, Viewpoint::anywhere(caller.tenant, Some(vec![place.scope])))?;
        Ok::<_, ToolError>(filter.newest_first(view)?.take(1000).collect::<Result<Vec<_>, _>>()?)
    })?;
    let named = starts
        .iter()
        .filter(|start| start.text("client").as_deref() == Some("claude-code"))
        .filter_map(|start| start.text("transcript"))
        .map(PathBuf::from);
    let folders = [&place.root, &place.dir]
        .map(|dir| dir.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let listed = folders
        .iter()
        .filter_map(|folder| {
            fs::read_dir(caller.user_home.as_ref()?.join(".claude/projects").join(folder)).ok()
        })
        .flatten()
        .flatten();
    let mut all: Vec<_> = named
        .chain(listed.map(|entry| entry.path()))
        .filter(|path| path.is_file() && path.extension().is_some_and(|ending| ending == "jsonl"))
        .collect();
    all.sort_by_cached_key(|path| {
        std::cmp::Reverse((
            path.file_stem().is_some_and(|name| *name == *caller.session.0),
            path.metadata().and_then(|file| file.modified()).ok(),
        ))
    });
    Ok(all)
}

pub struct ContextHealth;

impl Tool for ContextHealth {
    const NAME: &str = "session_context_health";
    const USES_HOST: bool = true;
    const TITLE: &str = "Session Context Health";
    const DESCRIPTION: &str = "See how many tokens a Claude Code session carries, what a turn costs, and whether to compact.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;

    type Args = HealthArgs;
    type Output = Health;

    async fn run(call: &Call, args: HealthArgs) -> Result<Health, ToolError> {
        let (caller, place) = (call.caller.clone(), call.place.clone());
        let _ = call.services.store.flush().await;
        let health = call.in_background(move |services| {
            let (own, problem) = (transcripts(services, &caller, &place)?, |problem: String| {
                ToolError::argument("session_path", problem)
            });
            let named = args
                .session_path
                .filter(|path| !path.is_empty())
                .map(|path| paths::resolve(&path, &place.dir, caller.user_home.as_deref()));
            let path = named.or(own.first().cloned()).ok_or_else(|| {
                problem("is needed, since this project has no Claude Code transcript".into())
            })?;
            let is_claudes = caller
                .user_home
                .as_ref()
                .is_some_and(|home| path.starts_with(home.join(".claude/projects")));
            if is_claudes
                && !own.iter().filter_map(|own| own.parent()).any(|folder| path.starts_with(folder))
            {
                return Err(problem("is a transcript of another project".into()));
            }
            let prices = prices(&services.home.path().join("prices.json"))?;
            let file = Some(&path)
                .filter(|path| path.is_file())
                .ok_or(std::io::ErrorKind::NotFound.into());
            file.and_then(|path| read(path, &prices))
                .map_err(|error| problem(format!("cannot be read: {}: {error}", path.display())))
        });
        health.await
    }
}
