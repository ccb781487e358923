//! `workspace_list` and `workspace_switch`: Toolkien's names for a caller's tenants.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rank;
use crate::managers::tool::{Asks, Call, Effect, Prepared, Tool, ToolError};
use crate::policy::guard::{Finding, Level};
use crate::rpc;
use crate::store::{Grant, StoreError, TenantId, View};

#[derive(Serialize, JsonSchema)]
pub struct Workspace {
    name: String,
    /// The same as `name`.
    slug: String,
    /// `personal` for the home's own, else `company`.
    kind: &'static str,
    role: Option<String>,
    active: bool,
    #[serde(skip)]
    id: TenantId,
}

fn grant_of(call: &Call, view: &View) -> Result<Option<Grant>, StoreError> {
    call.caller.principal.as_ref().map_or(Ok(None), |principal| view.grant(&principal.id))
}

fn workspaces(call: &Call) -> Result<Vec<Workspace>, StoreError> {
    let (grant, tenants) = call
        .services
        .store
        .read(|view| Ok::<_, StoreError>((grant_of(call, view)?, view.tenants()?)))?;
    let listed = tenants.into_iter().filter_map(|tenant| {
        let active = tenant.id == call.caller.tenant;
        let member = grant.as_ref().and_then(|grant| {
            Some((grant, tenant.members.into_iter().find(|(name, _)| *name == grant.member)?.1))
        });
        // A switch gives no more than the token has had.
        let role = member.map(|(grant, role)| {
            if Rank::of(&role) > Rank::of(&grant.role) { grant.role.clone() } else { role }
        });
        let (role, kind) = (
            if active { call.toolbox.settings().role } else { Some(role?) },
            if tenant.id == TenantId::LOCAL { "personal" } else { "company" },
        );
        Some(Workspace {
            slug: tenant.name.clone(),
            name: tenant.name,
            kind,
            role,
            active,
            id: tenant.id,
        })
    });
    Ok(listed.collect())
}

#[derive(Deserialize, JsonSchema)]
pub struct ListArgs {}

#[derive(Serialize, JsonSchema)]
pub struct Workspaces {
    workspaces: Vec<Workspace>,
}

pub struct WorkspaceList;

impl Tool for WorkspaceList {
    const NAME: &str = "workspace_list";
    const TITLE: &str = "List Workspaces";
    const DESCRIPTION: &str = "See the tenants that you belong to, and which one you are in.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = ListArgs;
    type Output = Workspaces;

    async fn run(call: &Call, _: ListArgs) -> Result<Workspaces, ToolError> {
        Ok(Workspaces { workspaces: workspaces(call)? })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SwitchArgs {
    /// Its name
    workspace: String,
}

fn target(call: &Call, args: &SwitchArgs) -> Result<Workspace, ToolError> {
    let found = workspaces(call)?
        .into_iter()
        .find(|workspace| workspace.name.eq_ignore_ascii_case(args.workspace.trim()));
    match found {
        Some(Workspace { active: true, .. }) => {
            Err(ToolError::argument("workspace", "is the one that you are in"))
        }
        found => found.ok_or_else(|| {
            ToolError::argument("workspace", "is none of yours; workspace_list has them")
        }),
    }
}

pub struct WorkspaceSwitch;

impl Tool for WorkspaceSwitch {
    const NAME: &str = "workspace_switch";
    const TITLE: &str = "Switch Workspace";
    const DESCRIPTION: &str =
        "Move this connection's token to another tenant of yours. A person must approve.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;
    const ASKS: Asks = Asks::Always;

    type Args = SwitchArgs;
    type Output = Workspace;

    async fn prepare(call: &Call, args: SwitchArgs) -> Result<Option<Prepared>, ToolError> {
        let (subject, reason) =
            (target(call, &args)?.name, "A switch always needs a person.".into());
        let finding = Finding {
            rule: "workspace-switch".into(),
            verdict: Level::Ask,
            reason,
            instead: String::new(),
            subject,
        };
        Ok(Some(Prepared { arguments: rpc::raw(&args), finding: Some(finding) }))
    }

    async fn run(call: &Call, args: SwitchArgs) -> Result<Workspace, ToolError> {
        let (workspace, store) = (target(call, &args)?, &call.services.store);
        let id = store.read(|view| grant_of(call, view))?.ok_or(ToolError::Internal)?.id;
        let (tenant, role, by) = (
            workspace.id,
            workspace.role.clone().unwrap_or_default(),
            call.caller.actor(&call.place),
        );
        let moved = store.write(move |tx| {
            let grant = Grant {
                tenant,
                role: role.clone(),
                ..tx.grant(&id)?
                    .ok_or_else(|| ToolError::refusal("Your token has been revoked."))?
            };
            tx.put_grant(&grant)?;
            Ok::<_, ToolError>(super::log(tx, "switch", &grant, &by)?)
        });
        moved.await?;
        call.services.access_changed.send_replace(());
        Ok(Workspace { active: true, ..workspace })
    }
}
