//! A client's `EVOKORE_*` variables on listing, policy and time limits.

use std::time::Duration;

use super::Environment;

#[derive(Clone, Debug)]
pub struct Settings {
    pub role: Option<String>,
    pub default_deny: bool,
    pub steering_mode: Option<String>,
    pub discovery_mode: Option<String>,
    pub discovery_profile: Option<String>,
    /// `None` puts all tools on one page.
    pub page_size: Option<usize>,
    /// If schemas are deferred: how long until they are listed after all, unless one is asked for.
    pub deferred_schemas: Option<Duration>,
    pub boot_timeout: Duration,
    pub request_timeout: Option<Duration>,
    pub approval_life: Duration,
}

impl Settings {
    pub fn from_environment(env: &Environment) -> Self {
        let text = |name: &str| {
            env.get(&format!("EVOKORE_{name}"))
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
        };
        let word = |name| text(name).map(|value| value.to_lowercase());
        // Whatever does not say "off" is on, so that a policy switch fails closed.
        let is_on = |name| {
            word(name).is_some_and(|value| !["false", "0", "off", "no"].contains(&value.as_str()))
        };
        let number = |name| text(name).and_then(|value| value.parse::<u64>().ok());
        let ms = |name| number(name).filter(|&ms| ms > 0).map(Duration::from_millis);
        let page_size = number("TOOL_LIST_PAGE_SIZE").unwrap_or(35).clamp(1, 1000) as usize;
        let fallback = ms("TOOL_SCHEMA_FALLBACK_MS").unwrap_or(Duration::from_secs(60));
        Self {
            role: text("ROLE"),
            default_deny: is_on("SECURITY_DEFAULT_DENY"),
            steering_mode: word("STEERING_MODE"),
            discovery_mode: word("TOOL_DISCOVERY_MODE"),
            discovery_profile: text("DISCOVERY_PROFILE"),
            page_size: is_on("TOOL_LIST_PAGINATION").then_some(page_size),
            deferred_schemas: word("TOOL_SCHEMA_MODE")
                .filter(|mode| mode == "deferred")
                .map(|_| fallback),
            boot_timeout: ms("CHILD_SERVER_BOOT_TIMEOUT_MS").unwrap_or(Duration::from_secs(15)),
            request_timeout: ms("PROXY_REQUEST_TIMEOUT_MS"),
            approval_life: ms("APPROVAL_TTL_MS").unwrap_or(Duration::from_secs(3600)),
        }
    }
}
