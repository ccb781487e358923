//! The rest of what children offer: resources, prompts, completions and tasks.
//!
//! Resources keep their URIs, so that links in results work. Prompts are named as tools are.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use serde_json::json;

use super::forward::{self, Record};
use super::gate::Gate;
use super::pipeline::{Context, Failure};
use super::session::Session;
use super::setup::Setup;
use super::{overview, skills};
use crate::policy::permissions::{Level, Subject};
use crate::proxy::{self, Era, Slot};
use crate::rpc::{self, Object, Raw};

/// A kind of list, and how its items are told apart and reached.
pub(super) struct List {
    pub method: &'static str,
    capability: &'static str,
    field: &'static str,
    key: &'static str,
    /// The request whose permission decides whether a child's items are listed.
    used_by: &'static str,
}

pub(super) const RESOURCES: List = List {
    method: "resources/list",
    capability: "resources",
    field: "resources",
    key: "uri",
    used_by: "resources/read",
};
pub(super) const TEMPLATES: List = List {
    method: "resources/templates/list",
    field: "resourceTemplates",
    key: "uriTemplate",
    ..RESOURCES
};
pub(super) const PROMPTS: List = List {
    method: "prompts/list",
    capability: "prompts",
    field: "prompts",
    key: "name",
    used_by: "prompts/get",
};
pub(super) const TASKS: List = List {
    method: "tasks/list",
    capability: "tasks",
    field: "tasks",
    key: "taskId",
    used_by: "tasks/get",
};

/// Which server each listed thing came from.
#[derive(Default)]
pub(super) struct Routes(Mutex<HashMap<&'static str, HashMap<String, Route>>>);

#[derive(Clone)]
struct Route {
    server: String,
    /// What the server itself calls it.
    own_key: String,
}

impl Routes {
    fn get(&self, list: &List, key: &str) -> Option<Route> {
        self.0.lock().get(list.method)?.get(key).cloned()
    }

    pub fn note_task(&self, created: &Raw, slot: &Slot) {
        if let Some(id) = Object::of(Object::of(Some(created)).raw("task")).get::<String>("taskId")
        {
            self.0
                .lock()
                .entry(TASKS.method)
                .or_default()
                .insert(id.clone(), Route { server: slot.name().into(), own_key: id });
        }
    }

    /// The servers that list `uri`, or else those with a template for it.
    fn owners(&self, uri: &str) -> Vec<String> {
        if let Some(listed) = self.get(&RESOURCES, uri).or_else(|| self.get(&TEMPLATES, uri)) {
            return vec![listed.server];
        }
        let routes = self.0.lock();
        let templates = routes.get(TEMPLATES.method).into_iter().flatten();
        templates
            .filter(|(template, _)| fits(template, uri))
            .map(|(_, route)| route.server.clone())
            .collect()
    }
}

/// Whether `uri` has the template's fixed parts, in order.
fn fits(template: &str, uri: &str) -> bool {
    let mut fixed = template.split('{').map(|part| part.rsplit('}').next().unwrap_or(part));
    let rest = fixed.next().and_then(|start| uri.strip_prefix(start));
    rest.and_then(|rest| fixed.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// To policy, such a request is a read-only tool of its server, named `<server>_<method>`.
fn subject(name: &str) -> Subject<'_> {
    Subject {
        name,
        alias: None,
        plain_name: name,
        native: false,
        read_only: true,
        destructive: false,
        asks: false,
        uses_host: false,
        signature: "",
        indirect: false,
    }
}

/// The children that offer this, and that the caller may use it of.
async fn offering(session: &Session, setup: &Setup, list: &List) -> Vec<Arc<Slot>> {
    setup.await_catalogues(session).await;
    let is_permitted = |slot: &Slot| {
        let name = format!("{}_{}", slot.name(), list.used_by);
        setup.permissions().is_ok_and(|permissions| {
            permissions.decide(subject(&name), &setup.settings).level != Level::Deny
        })
    };
    let offers = |slot: &&Arc<Slot>| {
        slot.catalogue().is_some_and(|catalogue| catalogue.offers(list.capability))
            && is_permitted(slot)
    };
    setup.children.0.iter().filter(offers).cloned().collect()
}

/// All children's items on one page, after our own. A child that fails is left out.
pub(super) async fn list(session: &Session, list: &List, skills: Vec<Raw>) -> Raw {
    let setup = session.setup();
    let slots = offering(session, &setup, list).await;
    let pages = join_all(slots.iter().map(|slot| slot.list(list.method, list.field))).await;
    let (mut items, mut routes) =
        ([overview::listed(list.method), skills].concat(), HashMap::new());
    for (slot, page) in slots.iter().zip(pages) {
        for mut item in page.into_iter().flatten().map(|item| Object::of(Some(&item))) {
            let Some(own_key) = item.get::<String>(list.key) else { continue };
            let key = if list.method == PROMPTS.method {
                slot.listed_name(&own_key)
            } else {
                own_key.clone()
            };
            // A shared child has other clients' tasks too.
            let is_ours = list.method != TASKS.method || session.routes.get(list, &key).is_some();
            if is_ours && !routes.contains_key(&key) {
                item.set(list.key, &key);
                if list.method != TASKS.method {
                    proxy::make_item_valid(&mut item, &key);
                }
                items.push(rpc::raw(&item));
                routes.insert(key, Route { server: slot.name().into(), own_key });
            }
        }
    }
    if list.method != TASKS.method {
        session.routes.0.lock().insert(list.method, routes);
    }
    rpc::raw(&Object::default().with(list.field, &items))
}

/// Passes the gate, and returns what the request's event is made from.
async fn admit(
    session: &Session,
    setup: &Setup,
    slot: &Slot,
    method: &str,
    params: &Object,
    context: &Context,
) -> Result<Record, rpc::Error> {
    let caller = session.caller();
    let place = session
        .place(&caller, None, false)
        .await
        .map_err(|error| rpc::Error::internal_error(error.to_string(), None))?;
    session.note_call(&place);
    let (name, mut shown) = (format!("{}_{method}", slot.name()), params.clone());
    shown.take("_meta");
    let mut shown = Some(rpc::raw(&shown));
    let gate = Gate {
        session,
        caller: &caller,
        setup,
        place: &place,
        tool: subject(&name),
        origin: None,
        finding: None,
        delegates: false,
        redactor: Some(&slot.redactor),
    };
    // The others bring no content of their own, and come too often to be approved one by one.
    let admitted = match method {
        "resources/read" | "prompts/get" => gate.admit(&mut shown, None, context).await,
        _ => gate
            .permit()
            .map(|decision| decision.rule)
            .inspect_err(|refusal| gate.log(refusal, shown.as_deref())),
    };
    let rule = admitted.map_err(|refusal| rpc::Error::invalid_request(refusal.message, None))?;
    Ok(Record::new(caller, place, slot, name, shown, rule))
}

/// Passes the gate, forwards the request, and records it.
async fn pass(
    session: &Session,
    setup: &Setup,
    slot: &Arc<Slot>,
    method: &str,
    params: &Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let record = admit(session, setup, slot, method, params, context).await?;
    let (reply, outcome) = forward::request(setup, slot, method, params, None, context).await;
    session.server.services.store.observe(move || record.event(outcome));
    reply.map_err(|error| forward::failure(slot, error))
}

/// The children that may have this resource: its owner if that can be told, and otherwise all.
async fn owners(session: &Session, setup: &Setup, uri: &str) -> Vec<Arc<Slot>> {
    let mut slots = offering(session, setup, &RESOURCES).await;
    if slots.len() > 1 && session.routes.owners(uri).is_empty() {
        tokio::join!(list(session, &RESOURCES, Vec::new()), list(session, &TEMPLATES, Vec::new()));
    }
    let owners = session.routes.owners(uri);
    let is_owner = |slot: &Arc<Slot>| owners.iter().any(|owner| owner == slot.name());
    if slots.iter().any(is_owner) {
        slots.retain(is_owner);
    }
    slots
}

fn no_resource(session: &Session, uri: &str) -> Failure {
    let is_inline = session.client.state.lock().era == Some(Era::Inline);
    let code = if is_inline { ErrorCode::INVALID_PARAMS } else { ErrorCode::RESOURCE_NOT_FOUND };
    rpc::Error::new(code, "no server has that resource", Some(json!({"uri": uri}))).into()
}

pub(super) async fn read_resource(
    session: &Arc<Session>,
    params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let (setup, uri) = (session.setup(), params.text("uri")?);
    if let Some(own) = overview::read(session, &uri).await.or(skills::read(session, &uri).await?) {
        return Ok(own);
    }
    let mut failure = None;
    for slot in owners(session, &setup, &uri).await {
        match pass(session, &setup, &slot, "resources/read", &params, context).await {
            Ok(contents) => return Ok(contents),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| no_resource(session, &uri)))
}

pub(super) async fn subscribe(
    session: &Session,
    uri: &str,
    wanted: bool,
    context: &Context,
) -> Result<Raw, Failure> {
    let setup = session.setup();
    let slots = owners(session, &setup, uri).await;
    for slot in slots.iter().filter(|_| wanted) {
        let record = admit(
            session,
            &setup,
            slot,
            "resources/subscribe",
            &Object::default().with("uri", uri),
            context,
        )
        .await?;
        session.server.services.store.observe(move || record.event(Default::default()));
    }
    let replies = join_all(slots.iter().map(|slot| async {
        slot.subscribe(&session.client, uri, wanted)
            .await
            .map_err(|error| forward::failure(slot, error))
    }))
    .await;
    let own = || {
        overview::has(uri)
            .then(|| rpc::raw(&Object::default()))
            .ok_or_else(|| no_resource(session, uri))
    };
    replies.into_iter().reduce(Result::or).filter(|_| !overview::has(uri)).unwrap_or_else(own)
}

/// The child that a listed thing came from, and its own name for it.
async fn route(
    session: &Session,
    setup: &Setup,
    from: &List,
    key: &str,
) -> Result<(Arc<Slot>, String), rpc::Error> {
    if session.routes.get(from, key).is_none() && from.method != TASKS.method {
        list(session, from, Vec::new()).await;
    }
    let found = session.routes.get(from, key).and_then(|route| {
        Some((
            setup.children.0.iter().find(|slot| slot.name() == route.server)?.clone(),
            route.own_key,
        ))
    });
    found.ok_or_else(|| {
        rpc::Error::invalid_params(
            format!("`{}` is not in {}", super::arguments::quoted(key), from.method),
            None,
        )
    })
}

pub(super) async fn get_prompt(
    session: &Arc<Session>,
    params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let (setup, name) = (session.setup(), params.text("name")?);
    if name == overview::PROMPT {
        return Ok(overview::prompt(session).await);
    } else if skills::has_prompt(&name) {
        return Ok(skills::prompt(session, &name, &params).await?);
    }
    let (slot, own_name) = route(session, &setup, &PROMPTS, &name).await?;
    pass(session, &setup, &slot, "prompts/get", &params.with("name", &own_name), context).await
}

pub(super) async fn complete(
    session: &Session,
    mut params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let (setup, mut reference) = (session.setup(), Object::of(params.raw("ref")));
    let slot = match reference.get::<String>("name") {
        Some(name) if name == overview::PROMPT || skills::has_prompt(&name) => None,
        Some(name) => {
            let (slot, own_name) = route(session, &setup, &PROMPTS, &name).await?;
            reference.set("name", &own_name);
            params.set("ref", &reference);
            Some(slot)
        }
        None => owners(session, &setup, &reference.text("uri")?).await.into_iter().next(),
    };
    match slot
        .filter(|slot| slot.catalogue().is_some_and(|catalogue| catalogue.offers("completions")))
    {
        Some(slot) => pass(session, &setup, &slot, "completion/complete", &params, context).await,
        None => Ok(rpc::raw(&json!({"completion": {"values": []}}))),
    }
}

pub(super) async fn of_task(
    session: &Session,
    method: &str,
    params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let setup = session.setup();
    let (slot, _) = route(session, &setup, &TASKS, &params.text("taskId")?).await?;
    pass(session, &setup, &slot, method, &params, context).await
}
