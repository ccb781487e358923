//! Open pull requests, from `gh` where it is installed and signed in.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::program;
use crate::config::Environment;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    pub number: u64,
    pub head_ref_name: String,
    pub base_ref_name: String,
    pub title: String,
    pub url: String,
}

#[derive(Debug, Default, Serialize)]
pub struct PullRequests {
    pub available: bool,
    pub items: Vec<PullRequest>,
}

pub(super) fn open(dir: &Path, env: &Environment) -> PullRequests {
    // The session bus leads to the keyring that holds its token.
    let is_its_own = |name: &str| {
        ["GH_", "GITHUB_", "DBUS_SESSION_"].iter().any(|start| name.starts_with(start))
    };
    let mut gh = program::command("gh", dir, env);
    gh.envs(env.iter().filter(|(name, _)| is_its_own(name))).env_remove("GH_FORCE_TTY");
    gh.env("GH_PROMPT_DISABLED", "1").env("GH_NO_UPDATE_NOTIFIER", "1");
    gh.args(["pr", "list", "--state", "open", "--limit", "200"]);
    gh.args(["--json", "number,headRefName,baseRefName,title,url"]);
    let listed = program::output(&mut gh, "gh pr list".into(), Instant::now() + PATIENCE).ok();
    let items = listed.and_then(|listed| serde_json::from_str(&listed).ok());
    PullRequests { available: items.is_some(), items: items.unwrap_or_default() }
}
