//! Which tools a session has, and which of them its list shows.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::registry::{self, CALL_TOOL};
use super::session::Session;
use super::setup::Setup;
use crate::config::{Group, Settings, Visible};
use crate::managers::approvals::TOKEN_ARGUMENT;
use crate::managers::discovery::{
    DescribeTool, DiscoverTools, Inventory, Offered, Surroundings, Toolbox,
};
use crate::managers::operations::{Prescribe, Report};
use crate::managers::skills;
use crate::managers::tool::{Call, Tool};
use crate::policy::permissions::{Level, Subject};
use crate::proxy::{Catalogue, ChildStatus, Era, NATIVE_NAMESPACE, TOOLS_CHANGED};
use crate::rpc::{self, Object, Raw};
use crate::store::ExecutionId;

/// The most that every client takes.
const MAX_LISTED: usize = 40;
/// With these, every other tool can be found and called.
const WAYS_IN: [&str; 3] = [DiscoverTools::NAME, DescribeTool::NAME, CALL_TOOL];

/// An inventory, after what it was made from.
type Cached = (Arc<Setup>, Vec<Arc<Catalogue>>, Arc<Inventory>);

#[derive(Default)]
pub(super) struct ListState {
    pub cached: Option<Cached>,
    activated: HashSet<String>,
    first_listed: Option<Instant>,
    described: bool,
    refreshed: Option<Arc<skills::Library>>,
    pub follows_skills: bool,
}

#[derive(Serialize, Deserialize)]
struct Cursor {
    offset: usize,
    /// Differs whenever the list does.
    epoch: u32,
}

/// A denied tool is not offered. One that needs approval says so in its schema.
fn offer(
    setup: &Setup,
    tool: Subject,
    server: Option<&str>,
    path: Option<String>,
    mut listing: Object,
) -> Option<Offered> {
    let level = |tool| {
        setup
            .permissions()
            .map_or(Level::Allow, |permissions| permissions.decide(tool, &setup.settings).level)
    };
    let (level, asks) = (level(tool), level(Subject { indirect: true, ..tool }) == Level::Ask);
    if level == Level::Ask && path.is_some() {
        let mut schema: Value = listing.get("inputSchema")?;
        schema["properties"][TOKEN_ARGUMENT] = json!({"type": "string", "description": "The token from a refusal, once a person has approved it"});
        listing.set("inputSchema", &schema);
    }
    let (name, alias) = (tool.name.into(), tool.alias.map(str::to_owned));
    (level != Level::Deny).then(|| Offered {
        name,
        alias,
        server: server.map(str::to_owned),
        listing,
        path,
        asks,
        child: None,
        result_schema: None,
    })
}

pub(super) fn inventory(session: &Session, setup: &Arc<Setup>) -> Arc<Inventory> {
    let known: Vec<_> = setup
        .children
        .0
        .iter()
        .zip(&setup.namespaces)
        .filter_map(|child| Some((child, child.0.catalogue()?)))
        .collect();
    let mut state = session.list_state.lock();
    if let Some((of_setup, of_catalogues, inventory)) = &state.cached
        && Arc::ptr_eq(of_setup, setup)
        && of_catalogues
            .iter()
            .map(Arc::as_ptr)
            .eq(known.iter().map(|(_, catalogue)| Arc::as_ptr(catalogue)))
    {
        return Arc::clone(inventory);
    }
    let native = registry::TOOLS.iter().filter_map(|tool| {
        let path = tool.method.as_ref().map(|method| format!("{NATIVE_NAMESPACE}.{method}"));
        Some(Offered {
            result_schema: Some(tool.result_schema),
            ..offer(setup, tool.subject(), None, path, tool.listing())?
        })
    });
    let proxied = known.iter().flat_map(|((slot, namespace), catalogue)| {
        catalogue.tools.iter().filter_map(move |tool| {
            let offered = offer(
                setup,
                tool.subject(false),
                Some(slot.name()),
                Some(format!("{namespace}.{}", tool.method)),
                tool.listing.clone(),
            )?;
            Some(Offered { child: Some(Arc::clone(tool)), ..offered })
        })
    });
    let mut names = HashSet::new();
    let inventory = Arc::new(Inventory::new(
        native.chain(proxied).filter(|tool| names.insert(tool.name.clone())).collect(),
    ));
    state.cached = Some((
        Arc::clone(setup),
        known.into_iter().map(|(_, catalogue)| catalogue).collect(),
        Arc::clone(&inventory),
    ));
    inventory
}

/// What EVOKORE's mode or profile shows, if one is configured.
fn profile(setup: &Setup) -> Option<Visible> {
    let (settings, discovery) = (&setup.settings, &setup.workspace.config.discovery);
    let name = settings.discovery_profile.as_ref().or(discovery.active_profile.as_ref());
    match (settings.discovery_mode.as_deref(), name.map(|name| discovery.profiles.get(name))) {
        (Some("legacy"), _) => Some(Visible::Group(Group::All)),
        (_, Some(Some(profile))) => Some(profile.always_visible.clone()),
        (Some("dynamic"), _) | (_, Some(None)) => Some(Visible::Group(Group::AllNative)),
        _ => None,
    }
}

fn listed<'a>(
    tools: &'a [Offered],
    profile: Option<Visible>,
    activated: &HashSet<String>,
    enforces: bool,
) -> Vec<&'a Offered> {
    let is_required =
        |tool: &Offered| enforces && [Prescribe::NAME, Report::NAME].contains(&tool.name.as_str());
    let Some(visible) = profile else {
        let mut listed: Vec<_> = tools
            .iter()
            .filter(|tool| {
                tool.server.is_none() && registry::find(&tool.name).is_some_and(|tool| tool.listed)
                    || is_required(tool)
            })
            .collect();
        for child in
            tools.chunk_by(|a, b| a.server == b.server).filter(|tools| tools[0].server.is_some())
        {
            if listed.len() + child.len() > MAX_LISTED {
                break;
            }
            listed.extend(child);
        }
        return listed;
    };
    let shows = |tool: &Offered| match &visible {
        Visible::Group(group) => *group == Group::All || tool.server.is_none(),
        Visible::Tools(names) => {
            WAYS_IN.contains(&tool.name.as_str()) || names.iter().any(|name| tool.is_named(name))
        }
    };
    tools
        .iter()
        .filter(|tool| shows(tool) || is_required(tool) || activated.contains(&tool.name))
        .collect()
}

/// The result of `tools/list`.
pub(super) async fn list(
    session: &Arc<Session>,
    cursor: Option<String>,
) -> Result<Raw, rpc::Error> {
    let setup = session.setup();
    setup.await_catalogues(session).await;
    session.client.state.lock().has_listed_tools = true;
    let inventory = inventory(session, &setup);
    let is_deferred = defers_schemas(session, &setup);
    let tools = listed(
        &inventory.tools,
        profile(&setup),
        &session.list_state.lock().activated,
        setup.settings.enforces,
    );

    let epoch =
        crc32fast::hash(tools.iter().map(|tool| tool.name.as_str()).collect::<String>().as_bytes());
    let offset = cursor.filter(|cursor| !cursor.is_empty()).map_or(Some(0), |cursor| {
        let cursor: Cursor = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
        (cursor.epoch == epoch && cursor.offset <= tools.len()).then_some(cursor.offset)
    });
    let offset = offset.ok_or_else(|| {
        rpc::Error::invalid_params(
            "the cursor is unknown or the list has changed; list again from the start",
            None,
        )
    })?;
    let end = setup.settings.page_size.map_or(tools.len(), |size| tools.len().min(offset + size));
    let shown = |tool: &&Offered| {
        if is_deferred && !WAYS_IN.contains(&tool.name.as_str()) {
            without_schema(&tool.listing)
        } else {
            rpc::raw(&tool.listing)
        }
    };
    let mut result =
        Object::default().with("tools", &tools[offset..end].iter().map(shown).collect::<Vec<_>>());
    if end < tools.len() {
        result.set(
            "nextCursor",
            &URL_SAFE_NO_PAD.encode(rpc::raw(&Cursor { offset: end, epoch }).get()),
        );
    }
    Ok(rpc::raw(&result))
}

/// A client that never calls `describe_tool` gets the schemas after all.
fn defers_schemas(session: &Arc<Session>, setup: &Setup) -> bool {
    let (Some(patience), mut state) = (setup.settings.deferred_schemas, session.list_state.lock())
    else {
        return false;
    };
    let first_listed = *state.first_listed.get_or_insert_with(|| {
        let waiting = Arc::clone(session);
        tokio::spawn(session.ended.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(patience).await;
            if !waiting.list_state.lock().described {
                waiting.client.notify_changed(TOOLS_CHANGED);
            }
        }));
        Instant::now()
    });
    state.described || first_listed.elapsed() < patience
}

fn without_schema(listing: &Object) -> Raw {
    let schema = json!({"type": "object", "properties": {}, "x-evokore-schema-deferred": true});
    let meta = Object::of(listing.raw("_meta")).with("schema_deferred", &true);
    rpc::raw(&listing.clone().with("inputSchema", &schema).with("_meta", &meta))
}

impl Toolbox for Session {
    fn inventory(&self) -> BoxFuture<'_, Arc<Inventory>> {
        Box::pin(async {
            let setup = self.setup();
            setup.await_catalogues(self).await;
            inventory(self, &setup)
        })
    }

    fn servers(&self) -> BoxFuture<'_, (Vec<ChildStatus>, Option<String>)> {
        Box::pin(async {
            let setup = self.setup();
            if !self.is_relay() {
                setup.await_catalogues(self).await;
            }
            (
                setup.children.0.iter().map(|slot| slot.status()).collect(),
                setup.config_error.clone(),
            )
        })
    }

    /// From 2026-07-28, a list may not depend on earlier calls.
    fn activate(&self, names: Vec<String>) {
        let activates = profile(&self.setup())
            .is_some_and(|visible| !matches!(visible, Visible::Group(Group::All)));
        if activates && self.client.state.lock().era == Some(Era::Handshake) {
            let activated = &mut self.list_state.lock().activated;
            let before = activated.len();
            activated.extend(names);
            if activated.len() > before {
                self.client.notify_changed(TOOLS_CHANGED);
            }
        }
    }

    fn surroundings(&self) -> Surroundings {
        let mut env = if self.greeting.site.is_some() {
            crate::config::base_environment(&self.server.options.env)
        } else {
            Default::default()
        };
        env.extend(self.greeting.env.clone());
        Surroundings { config: self.config_path.clone(), env }
    }

    fn settings(&self) -> Settings {
        self.setup().settings.clone()
    }

    fn start_script(&self, call: &Call, code: String) -> ExecutionId {
        super::scripts::start(self, call, code)
    }

    fn start_plugins(&self) -> BoxFuture<'_, Vec<(ChildStatus, usize)>> {
        Box::pin(async { self.setup().start_plugins().await })
    }

    fn skill_setting(&self) -> skills::Setting {
        let setup = self.setup();
        skills::Setting {
            config: self.config_path.clone(),
            registries: setup.workspace.config.skill_registries.clone(),
            allows_private: setup.settings.allows_private,
            sandbox: setup.settings.sandbox.clone(),
            role: setup.settings.role.clone(),
        }
    }

    fn swap_skills(&self, now: Arc<skills::Library>) -> Option<Arc<skills::Library>> {
        self.client.notify_changed(crate::proxy::RESOURCES_CHANGED);
        self.list_state.lock().refreshed.replace(now)
    }

    fn note_described(&self) {
        let (setup, mut state) = (self.setup(), self.list_state.lock());
        let waited = state.first_listed.zip(setup.settings.deferred_schemas);
        state.described |=
            waited.is_none_or(|(first_listed, patience)| first_listed.elapsed() < patience);
    }
}
