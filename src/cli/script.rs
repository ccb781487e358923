//! `evokore run` and `evokore types`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use serde_json::{Value, json};

use super::context::Context;
use super::input::stdin_text;
use super::link::{self, Link};
use super::output::warn;
use super::{Misuse, answer};
use crate::config;
use crate::managers::discovery::DescribeTool;
use crate::managers::scripts::{Execute, ExecutionState};
use crate::managers::tool::Tool;
use crate::rpc::CallError;
use crate::server::greeting::Role;

const APPROVAL_POLL: Duration = Duration::from_millis(300);

fn call(link: &mut Link, tool: &str, arguments: Value) -> Result<Value, CallError> {
    link.client.call("tools/call", &json!({"name": tool, "arguments": arguments}))
}

fn text_of(reply: &Value) -> String {
    reply["content"][0]["text"].as_str().unwrap_or_default().into()
}

pub(super) fn run(context: &Context, file: &Path, detach: bool) -> anyhow::Result<ExitCode> {
    let code = match file == "-" {
        true => stdin_text()?,
        false => config::read_file(file)
            .map_err(|error| anyhow!(error))?
            .ok_or_else(|| Misuse(format!("{} does not exist", file.display())))?,
    };
    let greeting = context.greeting(Role::Run)?;
    let mut link = link::connect_or_start(&context.home, &greeting)?;
    let (mut reply, mut shown) =
        (call(&mut link, Execute::NAME, json!({"code": code}))?, Vec::new());
    let state = loop {
        let state = reply["structuredContent"].take();
        let status = state["status"].as_str().with_context(|| text_of(&reply))?;
        if detach || ["completed", "failed", "cancelled"].contains(&status) {
            break state;
        }
        for request in state["approvals"].as_array().into_iter().flatten() {
            if !shown.contains(&request["id"]) {
                let [id, tool, arguments] = ["id", "tool", "arguments"]
                    .map(|field| request[field].as_str().unwrap_or_default());
                warn(&format!("{tool} {arguments} waits for `evokore approve {id}`"));
                shown.push(request["id"].clone());
            }
        }
        std::thread::sleep(if status == "running" { Duration::ZERO } else { APPROVAL_POLL });
        reply = loop {
            match call(
                &mut link,
                ExecutionState::NAME,
                json!({"executionId": state["executionId"]}),
            ) {
                Err(CallError::NoReply | CallError::Io(_)) => {
                    link = link::connect_or_start(&context.home, &greeting)?
                }
                reply => break reply?,
            }
        };
    };
    if !context.json {
        let said =
            ["logs", "warnings"].iter().filter_map(|field| state[field].as_array()).flatten();
        said.filter_map(Value::as_str).for_each(warn);
        if let Some(message) = state["error"]["message"].as_str() {
            match message.strip_prefix("script.ts:").filter(|_| file != "-") {
                Some(rest) => warn(&format!("{}:{rest}", file.display())),
                None => warn(message),
            }
        }
    }
    let text = match state.get("result") {
        Some(Value::String(text)) => text.clone(),
        Some(result) => format!("{result:#}"),
        None => ["executionId", "status"]
            .iter()
            .map(|field| &state[field])
            .chain([&state["error"]["code"]])
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join("  "),
    };
    context.output().only(&state, || text.lines())?;
    Ok(answer(state.get("error").is_none()))
}

pub(super) fn types(context: &Context, mut names: Vec<String>) -> anyhow::Result<ExitCode> {
    names.extend(names.is_empty().then(|| "*".into()));
    let reply = call(
        &mut context.link()?,
        DescribeTool::NAME,
        json!({"tools": names, "format": "typescript"}),
    )?;
    anyhow::ensure!(reply["isError"] != true, text_of(&reply));
    if context.json {
        context.output().only(&json!({"declarations": text_of(&reply)}), || [""])?;
    } else {
        io::stdout().write_all(text_of(&reply).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
