//! `evokore statusline`. It reads the store directly, and starts nothing.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::Value;

use super::context::Context;
use super::hook::read_input;
use crate::managers::projects::{Place, Site};
use crate::managers::sessions::{clip, purpose};
use crate::managers::{approvals, claims};
use crate::policy::paths;
use crate::server::greeting::Role;
use crate::store::{Reader, SessionId, Verdict};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Standing {
    purpose: Option<String>,
    open_tasks: usize,
    own_claims: usize,
    other_claims: usize,
    pending_approvals: usize,
    halted: bool,
}

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let input = if io::stdin().is_terminal() { None } else { read_input(&mut Vec::new()).ok() };
    let input: Value = serde_json::to_value(input).unwrap_or_default();
    let session = input["session_id"]
        .as_str()
        .map_or(context.bystander(Role::Command).session, |id| SessionId(id.into()));
    let named = |pointer| {
        input.pointer(pointer)?.as_str().map(|dir| paths::resolve(dir, &context.dir, None))
    };
    let dir = named("/workspace/current_dir").or(named("/cwd")).unwrap_or(context.base_dir());
    let site = Site::of(&dir, context.user_home.as_deref());
    let dir = named("/workspace/project_dir").filter(|_| site.repository.is_none()).unwrap_or(dir);

    let reader =
        context.home.path().is_dir().then(|| context.reader(Reader::open)).transpose()?.flatten();
    let read = reader.map(|mut reader| {
        reader.read(|view| {
            let scope = context.project_at(view, &dir)?;
            let place = Place {
                scope,
                dir: dir.clone(),
                root: site.root.clone(),
                in_git: site.repository.is_some(),
                is_personal: site.is_personal,
            };
            let (own, others): (Vec<_>, Vec<_>) = claims::standing_in(view, &place)?
                .into_iter()
                .partition(|claim| claim.is_of(&session));
            anyhow::Ok(Standing {
                purpose: purpose(view, scope, &session)?,
                open_tasks: view.tasks(scope, true)?.len(),
                own_claims: own.len(),
                other_claims: others.len(),
                pending_approvals: approvals::live(view, scope.tenant)?
                    .iter()
                    .filter(|approval| approval.verdict == Verdict::Pending)
                    .count(),
                halted: context.home.halt().exists(),
            })
        })
    });
    let standing = read.transpose()?.unwrap_or_default();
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
