//! One child's entry in `mcp.config.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Environment, REDACTED, base_environment};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object with a `command` or a `url`")]
pub struct ServerEntry {
    /// The program of a stdio server.
    pub command: Option<String>,
    args: Vec<Text>,
    /// Its directory; by default the client's.
    cwd: Option<String>,
    /// Its own variables.
    env: BTreeMap<String, Text>,
    /// The address of an HTTP server.
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub url: Option<String>,
    /// Sent with every HTTP request.
    headers: BTreeMap<String, Text>,
    /// stdio, http or sse. By default a `url` is tried as http, then as sse.
    transport: Option<String>,
    /// Another name for `transport`.
    r#type: Option<String>,
    pub disabled: bool,
    /// `false` is the same as `disabled`.
    enabled: Option<bool>,
    /// Offer only these of its tools, by their own names.
    include_tools: Option<Vec<String>>,
    /// Leave these out.
    exclude_tools: Vec<String>,
    /// Another name for `excludeTools`.
    disabled_tools: Vec<String>,
    /// One process serves all clients.
    pub shared: bool,
    /// `false` lists its tools and prompts under their own names.
    pub prefix: Option<bool>,
    pub rate_limit: RateLimit,
}

/// People write `"PORT": 8080`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a string")]
enum Text {
    String(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl Text {
    fn get(&self) -> String {
        match self {
            Self::String(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RateLimit {
    /// Calls a minute, all of which may come at once. 0 is unlimited.
    requests_per_minute: f64,
    /// The same for single tools, by their own names.
    tool_limits: BTreeMap<String, f64>,
    /// Or: how many calls may come at once,
    max_tokens: f64,
    /// how many more are allowed in each interval (by default, as many),
    refill_rate: f64,
    /// and that interval (by default, a minute).
    refill_interval_ms: f64,
}

/// A token bucket's size, and the calls that it regains each second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub burst: f64,
    pub per_second: f64,
}

impl RateLimit {
    /// The limits on a call of `tool`, each with the name of its setting.
    pub fn for_tool(&self, tool: &str) -> Vec<(String, Rate)> {
        let per_minute = |calls: f64| Rate { burst: calls, per_second: calls / 60.0 };
        let or = |given: f64, default| if given > 0.0 { given } else { default };
        let refill =
            or(self.refill_rate, self.max_tokens) * 1000.0 / or(self.refill_interval_ms, 60_000.0);
        let own = self
            .tool_limits
            .get(tool)
            .map(|&calls| (format!("toolLimits.{tool}"), per_minute(calls)));
        let limits = own.into_iter().chain([
            ("requestsPerMinute".into(), per_minute(self.requests_per_minute)),
            (
                "maxTokens".into(),
                Rate { burst: or(self.max_tokens, self.refill_rate), per_second: refill },
            ),
        ]);
        limits.filter(|(_, rate)| rate.burst > 0.0).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Http,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
    HttpOrSse,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolFilter {
    only: Option<Vec<String>>,
    without: Vec<String>,
}

impl ToolFilter {
    pub fn admits(&self, tool: &String) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(tool)) && !self.without.contains(tool)
    }
}

/// An entry with its variables filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub transport: Transport,
    /// The program, or the URL.
    pub target: String,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: Environment,
    pub headers: Environment,
    /// The variables and headers that the entry itself sets or names.
    pub own_values: Environment,
    /// Those that it takes from the environment, where people keep what must not be in a file.
    pub filled_in: Environment,
    pub tools: ToolFilter,
}

impl ServerEntry {
    pub fn is_enabled(&self) -> bool {
        !self.disabled && self.enabled != Some(false)
    }

    pub fn transport(&self) -> Result<Transport, String> {
        let named = self.transport.as_ref().or(self.r#type.as_ref());
        let transport =
            match named.map(|name| name.to_lowercase().replace(['-', '_'], "")).as_deref() {
                None if self.command.is_none() && self.url.is_some() => Transport::HttpOrSse,
                None | Some("stdio" | "local") => Transport::Stdio,
                Some("http" | "streamablehttp") => Transport::Http,
                Some("sse") => Transport::Sse,
                Some(other) => {
                    return Err(format!("the transport must be stdio, http or sse, not `{other}`"));
                }
            };
        match transport {
            Transport::Stdio if self.command.is_none() => {
                Err("it needs a `command` or a `url`".into())
            }
            Transport::Http | Transport::Sse if self.url.is_none() => {
                Err("it needs a `url`".into())
            }
            Transport::Stdio => Ok(transport),
            _ if self.url.as_ref().is_some_and(|url| {
                url.contains("${") || url.to_lowercase().starts_with("http")
            }) =>
            {
                Ok(transport)
            }
            _ => Err("its `url` must start with http:// or https://".into()),
        }
    }

    /// `client` is the environment of the client that the child will serve.
    pub fn launch(&self, client: &Environment) -> Result<Launch, String> {
        let (transport, mut own_values) = (self.transport()?, Environment::new());
        let mut fill = |text: &str| expand(text, client, &mut own_values);
        let target = if transport == Transport::Stdio { &self.command } else { &self.url };
        let target = fill(target.as_deref().unwrap_or_default())?;
        let args = self.args.iter().map(|arg| fill(&arg.get())).collect::<Result<_, _>>()?;
        let cwd = self.cwd.as_deref().map(&mut fill).transpose()?.map(PathBuf::from);
        let [own, headers] = [&self.env, &self.headers].map(|values| {
            let filled = values.iter().map(|(name, value)| Ok((name.clone(), fill(&value.get())?)));
            filled.collect::<Result<Environment, String>>()
        });
        let (own, headers) = (own?, headers?);
        let filled_in = own_values.clone();
        own_values.extend(own.clone().into_iter().chain(headers.clone()));
        let tools = ToolFilter {
            only: self.include_tools.clone(),
            without: [&self.exclude_tools[..], &self.disabled_tools].concat(),
        };
        let mut env = base_environment(client);
        env.extend(own);
        Ok(Launch { transport, target, args, cwd, env, headers, own_values, filled_in, tools })
    }

    /// The entry without anything that could be a secret: values, arguments, and all of a URL
    /// but its origin.
    pub fn without_secrets(&self) -> serde_json::Value {
        let hidden = |values: &BTreeMap<String, Text>| {
            values.keys().map(|name| (name.clone(), REDACTED)).collect::<BTreeMap<_, _>>()
        };
        let origin = |url: &String| {
            reqwest::Url::parse(url)
                .map_or(REDACTED.into(), |url| url.origin().ascii_serialization())
        };
        let mut shown = serde_json::json!({
            "command": self.command, "args": vec![REDACTED; self.args.len()], "cwd": self.cwd, "env": hidden(&self.env),
            "url": self.url.as_ref().map(origin), "headers": hidden(&self.headers),
            "transport": self.transport.as_ref().or(self.r#type.as_ref()), "disabled": !self.is_enabled(),
        });
        shown
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        shown
    }
}

/// Fills in `${VAR}`, `${env:VAR}` and `${VAR:-default}`, noting each variable in `used`.
pub fn expand(text: &str, values: &Environment, used: &mut Environment) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((variable, after)) = after.split_once('}')
    {
        let (name, default) = variable.split_once(":-").unzip();
        let name = name.unwrap_or(variable).trim_start_matches("env:");
        let set = values.get(name).filter(|value| !value.is_empty() || default.is_none());
        let value = set.map(String::as_str).or(default);
        let value = value.ok_or_else(|| format!("it names ${{{name}}}, which is not set"))?;
        used.insert(name.into(), value.into());
        expanded.extend([before, value]);
        rest = after;
    }
    Ok(expanded + rest)
}
