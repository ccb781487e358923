//! Working out what a host's tool call touches and is evidence of.

use std::path::PathBuf;

use crate::hooks::Action;
use crate::managers::sessions::{Evidence, FileUse, ToolUse};
use crate::policy::guard::{Finding, Guard, Target};
use crate::policy::shell::{Access, Command, Script, Touch, UNKNOWN};
use crate::rpc::{self, Object};

const MAX_FILES: usize = 1000;

/// Notes it in `tool`, and returns what the guard has against the call.
pub(super) fn examine(guard: &Guard, action: Action, tool: &mut ToolUse) -> Vec<Finding> {
    let verdict = match action {
        Action::Files { touches, may_change } => guard.judge_touches(&touches, may_change),
        Action::Shell { command, .. } => {
            guard.judge_script(&command, &read_script(guard, &command, tool))
        }
    };
    note_files(guard, verdict.targets, tool);
    verdict.findings
}

/// The same for a call that has been made, and needs no verdict.
pub(super) fn describe(guard: &Guard, action: Action, tool: &mut ToolUse) {
    let commands = match action {
        Action::Files { touches, .. } => {
            vec![Command { dir: Some(guard.dir.into()), touches, ..Command::default() }]
        }
        Action::Shell { command, .. } => read_script(guard, &command, tool).commands,
    };
    let targets = commands
        .iter()
        .flat_map(|command| command.touches.iter().flat_map(|touch| guard.targets(command, touch)));
    note_files(guard, targets.collect(), tool);
}

fn read_script(guard: &Guard, command: &str, tool: &mut ToolUse) -> Script {
    let script = guard.analyse(command);
    tool.evidence = Evidence::of(&script);
    if tool.evidence.is_private || fills_secret_file(guard, &script) {
        tool.arguments = rpc::raw(&Object::default().with("command", &without_notes(&script)));
    }
    script
}

/// Whether it writes to a file that agents may not read, so that its text may be what the file holds.
fn fills_secret_file(guard: &Guard, script: &Script) -> bool {
    let touches = script.commands.iter().flat_map(|command| &command.touches);
    let written: Vec<_> = touches
        .filter(|touch| matches!(touch.access, Access::Write | Access::Replace))
        .map(|touch| Touch { access: Access::Read, ..touch.clone() })
        .collect();
    guard
        .judge_touches(&written, false)
        .findings
        .iter()
        .any(|finding| finding.rule == "secret-read")
}

fn note_files(guard: &Guard, mut targets: Vec<Target>, tool: &mut ToolUse) {
    let is_file = |path: &PathBuf| {
        !path.starts_with("/dev") && path.to_str().is_some_and(|path| !path.contains(UNKNOWN))
    };
    targets.retain(|target| target.is_local && is_file(&target.path));
    targets.sort_by_key(|target| target.access == Access::Read);
    let files = targets.into_iter().take(MAX_FILES).map(|target| FileUse {
        is_disposable: target.access != Access::Read
            && guard.is_disposable(&target.path)
            && tool.is_shell,
        path: target.path,
        access: target.access,
        is_glob: target.is_glob,
    });
    tool.files = files.collect();
}

/// The commands of a script that handles notes or secrets, without the words that could hold their text.
fn without_notes(script: &Script) -> String {
    let shown = |command: &Command| match command.program.as_str() {
        "evokore" | "echo" | "printf" => format!(
            "{} […]",
            command
                .text()
                .split(' ')
                .take(if command.program == "evokore" { 3 } else { 1 })
                .collect::<Vec<_>>()
                .join(" ")
        ),
        _ => command.text(),
    };
    script
        .commands
        .iter()
        .filter(|command| !command.is_wrapper)
        .map(shown)
        .collect::<Vec<_>>()
        .join("; ")
}
