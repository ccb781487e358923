//! The `tasks` tool: what is left to do in a project, and in which order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tool::{Call, Effect, Tool, ToolError};
use crate::policy::redact::Redactor;
use crate::store::{EventKind, NewEvent, Scope, StoreError, Task, TaskStatus, Tx, View};

const MAX_TEXT_BYTES: usize = 2000;
const MAX_OPEN: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    List,
    Add,
    Done,
    Reopen,
    Drop,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskArgs {
    pub action: Option<Action>,
    /// To add
    pub text: Option<String>,
    pub id: Option<u64>,
    /// Ids of tasks that come first
    #[serde(default)]
    pub depends_on: Vec<u64>,
    /// List closed tasks too
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskView {
    pub id: u64,
    pub text: String,
    pub status: TaskStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<u64>,
    /// Those of `dependsOn` that are still open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<u64>,
    /// Who added it.
    pub agent: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskList {
    /// The one that was added or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskView>,
    /// The open tasks, oldest first.
    pub tasks: Vec<TaskView>,
}

impl TaskView {
    /// `open` is in the order of its ids.
    pub fn new(task: &Task, open: &[Task]) -> Self {
        let is_open = |id: &u64| open.binary_search_by_key(id, |task| task.id).is_ok();
        Self {
            id: task.id,
            text: task.text.clone(),
            status: task.status,
            depends_on: task.depends_on.clone(),
            blocked_by: task.depends_on.iter().copied().filter(is_open).collect(),
            agent: task.agent.clone(),
        }
    }
}

fn numbers(ids: &[u64]) -> String {
    ids.iter().map(|id| format!("#{id}")).collect::<Vec<_>>().join(", ")
}

impl std::fmt::Display for TaskView {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let state = match self.status {
            TaskStatus::Open if self.blocked_by.is_empty() => String::new(),
            TaskStatus::Open => format!(" (after {})", numbers(&self.blocked_by)),
            TaskStatus::Done => " (done)".into(),
            TaskStatus::Dropped => " (dropped)".into(),
        };
        write!(f, "#{}{state} {}", self.id, self.text)
    }
}

pub struct Tasks;

impl Tool for Tasks {
    const NAME: &str = "tasks";
    const TITLE: &str = "Project Tasks";
    const DESCRIPTION: &str = "Keep what is left to do. Open tasks outlast the session.";
    const EFFECT: Effect = Effect::Changes;
    const IDEMPOTENT: bool = false;

    type Args = TaskArgs;
    type Output = TaskList;

    async fn run(call: &Call, mut args: TaskArgs) -> Result<TaskList, ToolError> {
        args.text = args.text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let action =
            args.action.unwrap_or(if args.text.is_some() { Action::Add } else { Action::List });
        let (scope, all, store) = (call.place.scope, args.all, &call.services.store);
        let mut changed = None;
        if action != Action::List {
            let event = call.event(EventKind::TaskChange, &json!({}));
            changed = Some(store.write(move |tx| change(tx, action, &args, event.clone())).await?);
            call.mark_recorded();
        }
        Ok(store.read(|view| list(view, scope, all, changed.clone()))?)
    }
}

fn list(
    view: &View,
    scope: Scope,
    all: bool,
    changed: Option<Task>,
) -> Result<TaskList, StoreError> {
    let open = view.tasks(scope, true)?;
    let closed = if all { view.tasks(scope, false)? } else { Vec::new() };
    let mut tasks: Vec<_> =
        open.iter().chain(&closed).map(|task| TaskView::new(task, &open)).collect();
    tasks.sort_by_key(|task| task.id);
    Ok(TaskList { task: changed.map(|task| TaskView::new(&task, &open)), tasks })
}

fn change(
    tx: &mut Tx,
    action: Action,
    args: &TaskArgs,
    mut event: NewEvent,
) -> Result<Task, ToolError> {
    let (scope, refuse) =
        (event.actor.scope, |message| ToolError::Refused { message, details: json!({}) });
    let open = tx.tasks(scope, true)?;
    let find = |field, id: Option<u64>| {
        let id = id.ok_or_else(|| ToolError::argument(field, "is needed: the number of a task"))?;
        tx.task(scope, id)?.ok_or_else(|| {
            ToolError::argument(field, format!("names no task: this project has no #{id}"))
        })
    };
    let mut task = match (action, &args.text) {
        (Action::Add, None) => {
            return Err(ToolError::argument("text", "is needed: what is to be done"));
        }
        (Action::Add, Some(text)) if text.len() > MAX_TEXT_BYTES => {
            return Err(ToolError::argument(
                "text",
                format!("is over {MAX_TEXT_BYTES} bytes; shorten it"),
            ));
        }
        (Action::Add, _) if args.depends_on.len() >= MAX_OPEN => {
            return Err(ToolError::argument(
                "dependsOn",
                format!("must have fewer than {MAX_OPEN} tasks"),
            ));
        }
        (Action::Add, _) if open.len() >= MAX_OPEN => {
            return Err(refuse(format!(
                "A project may have {MAX_OPEN} open tasks. Finish or drop some."
            )));
        }
        // Only earlier tasks can be named, so there are no cycles.
        (Action::Add, Some(text)) => Task {
            id: tx.next_task_id(scope)?,
            text: Redactor::default().text_within(text, MAX_TEXT_BYTES),
            status: TaskStatus::Open,
            depends_on: args
                .depends_on
                .iter()
                .map(|&id| Ok(find("dependsOn", Some(id))?.id))
                .collect::<Result<_, ToolError>>()?,
            session: event.actor.session.clone(),
            agent: event.actor.agent.clone(),
            changed_at: tx.now(),
        },
        _ => find("id", args.id)?,
    };
    let blocked_by = TaskView::new(&task, &open).blocked_by;
    task.status = match action {
        Action::Done if !blocked_by.is_empty() => {
            return Err(refuse(format!(
                "#{} waits for {}. Finish or drop that first.",
                task.id,
                numbers(&blocked_by)
            )));
        }
        Action::Done => TaskStatus::Done,
        Action::Drop => TaskStatus::Dropped,
        _ => TaskStatus::Open,
    };
    task.changed_at = tx.now();
    tx.put_task(scope, &task)?;
    event.body = json!({"action": action, "id": task.id, "text": task.text}).to_string();
    tx.append(event)?;
    Ok(task)
}
