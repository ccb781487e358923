//! `evokore statusline`. It starts no server.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::Value;

use super::context::Context;
use super::hook::read_input;
use super::link;
use crate::managers::projects::{Place, Site};
use crate::managers::sessions::{Standing, clip};
use crate::platform;
use crate::policy::paths;
use crate::server::greeting::{Greeting, Role};
use crate::server::operator::STANDING;
use crate::store::{Reader, SessionId};

const REMOTE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let input = if io::stdin().is_terminal() { None } else { read_input(&mut Vec::new()).ok() };
    let field = |name: &'static str| {
        (name, input.as_ref().and_then(|input| input.get(name)).unwrap_or(Value::Null))
    };
    let input: Value = ["session_id", "workspace", "cwd", "model", "context_window"]
        .into_iter()
        .map(field)
        .collect();
    let session = input["session_id"]
        .as_str()
        .map_or(context.bystander(Role::Command).session, |id| SessionId(id.into()));
    let named = |pointer| {
        input.pointer(pointer)?.as_str().map(|dir| paths::resolve(dir, &context.dir, None))
    };
    let dir = named("/workspace/current_dir").or(named("/cwd")).unwrap_or(context.base_dir());
    let site = Site::of(&dir, context.user_home.as_deref());
    let dir = named("/workspace/project_dir").filter(|_| site.repository.is_none()).unwrap_or(dir);

    let mut standing = match context.remote() {
        Some(_) => from_server(context, dir, session).unwrap_or_default(),
        None => from_store(context, site, dir, &session)?,
    };
    standing.halted |= context.home.halt().exists();
    let count = |number: usize, what: &str| (number > 0).then(|| format!("{what}: {number}"));
    let parts = [
        standing.halted.then(|| "HALTED".into()),
        input["model"]["display_name"].as_str().map(|model| clip(model, 20)),
        input["context_window"]["used_percentage"]
            .as_f64()
            .map(|used| format!("context {used:.0}%")),
        Some(standing.purpose.as_ref().map_or("evokore".into(), |purpose| clip(purpose, 60))),
        count(standing.open_tasks, "tasks"),
        count(standing.own_claims, "claims"),
        count(standing.other_claims, "others' claims"),
        count(standing.pending_approvals, "approvals waiting"),
    ];
    context
        .output()
        .only(&standing, || [parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")])?;
    Ok(ExitCode::SUCCESS)
}

fn from_store(
    context: &Context,
    site: Site,
    dir: PathBuf,
    session: &SessionId,
) -> anyhow::Result<Standing> {
    let reader = context.home.path().is_dir().then(|| context.reader(Reader::open)).transpose()?;
    let Some(mut reader) = reader.flatten() else { return Ok(Standing::default()) };
    reader.read(|view| {
        let place = Place {
            scope: context.project_at(view, &dir)?,
            dir: dir.clone(),
            root: site.root.clone(),
            in_git: site.repository.is_some(),
            is_personal: site.is_personal,
        };
        Ok(Standing::of(view, &place, session)?)
    })
}

fn from_server(context: &Context, dir: PathBuf, session: SessionId) -> Option<Standing> {
    let (home, greeting) =
        (context.home.clone(), Greeting { dir, ..context.bystander(Role::Command) });
    platform::within(REMOTE_PATIENCE, move || {
        link::connect(&home, &greeting, REMOTE_PATIENCE)
            .ok()??
            .client
            .call(STANDING, &[session])
            .ok()
    })?
}
