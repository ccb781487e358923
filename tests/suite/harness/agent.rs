//! Plays an agent host's hooks, in Claude Code's dialect unless it is told another.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Client, Sandbox, succeeded};

#[derive(Clone)]
pub struct Agent<'a> {
    pub sandbox: &'a Sandbox,
    pub host: &'static str,
    pub session: &'static str,
    pub dir: PathBuf,
    pub subagent: Option<&'static str>,
    pub env: Vec<(&'static str, &'static str)>,
}

impl Sandbox {
    pub fn agent(&self, session: &'static str) -> Agent<'_> {
        Agent {
            sandbox: self,
            host: "claude-code",
            session,
            dir: self.project.clone(),
            subagent: None,
            env: Vec::new(),
        }
    }
}

impl Agent<'_> {
    /// What the hook prints for this very payload; null if nothing.
    pub fn send(&self, payload: &Value) -> Value {
        let mut hook = self.sandbox.command(&["hook", "--client", self.host]);
        let output = self.sandbox.feed(hook.envs(self.env.clone()), payload.to_string());
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let said = succeeded(output);
        if said.is_empty() { Value::Null } else { serde_json::from_str(&said).unwrap() }
    }

    pub fn event(&self, name: &str, mut fields: Value) -> Value {
        (fields["hook_event_name"], fields["session_id"], fields["cwd"]) =
            (json!(name), json!(self.session), json!(self.dir));
        if let Some(id) = self.subagent {
            (fields["agent_id"], fields["agent_type"]) = (json!(id), json!("worker"));
        }
        self.send(&fields)
    }

    /// The text that the model gets.
    pub fn told(&self, name: &str, fields: Value) -> String {
        self.event(name, fields)["hookSpecificOutput"]["additionalContext"]
            .as_str()
            .unwrap_or_default()
            .into()
    }

    pub fn start(&self, source: &str) -> String {
        self.told("SessionStart", json!({"source": source}))
    }

    pub fn prompt(&self, text: &str) -> String {
        self.told("UserPromptSubmit", json!({"prompt": text}))
    }

    /// The decision and its reason, as `deny: why`; empty with no objection.
    pub fn tries(&self, tool: &str, input: Value) -> String {
        let output = &self.event("PreToolUse", json!({"tool_name": tool, "tool_input": input}))["hookSpecificOutput"];
        let decision = output["permissionDecision"].as_str();
        decision.map_or(String::new(), |decision| {
            format!("{decision}: {}", output["permissionDecisionReason"].as_str().unwrap())
        })
    }

    pub fn tries_shell(&self, command: &str) -> String {
        self.tries("Bash", json!({"command": command}))
    }

    pub fn tries_edit(&self, file: &str) -> String {
        self.tries(
            "Edit",
            json!({"file_path": self.dir.join(file), "old_string": "a", "new_string": "b"}),
        )
    }

    /// Reports a call that is allowed and succeeds. Nothing is run.
    pub fn reports(&self, tool: &str, input: Value, response: Value) -> String {
        assert_eq!(self.tries(tool, input.clone()), "");
        self.told(
            "PostToolUse",
            json!({"tool_name": tool, "tool_input": input, "tool_response": response}),
        )
    }

    pub fn reports_shell(&self, command: &str, stdout: &str) -> String {
        self.reports(
            "Bash",
            json!({"command": command}),
            json!({"stdout": stdout, "stderr": "", "interrupted": false}),
        )
    }

    pub fn reports_edit(&self, file: &str) {
        self.reports(
            "Write",
            json!({"file_path": self.dir.join(file), "content": "text"}),
            json!({}),
        );
    }

    pub fn stop(&self, message: &str) -> Value {
        let name = if self.subagent.is_some() { "SubagentStop" } else { "Stop" };
        self.event(name, json!({"stop_hook_active": false, "last_assistant_message": message}))
    }

    /// The MCP connection of this session.
    pub fn relay(&self) -> Client {
        let mut relay = self.sandbox.program(&self.sandbox.binary);
        Client::start(
            relay
                .env("CLAUDE_CODE_SESSION_ID", self.session)
                .current_dir(&self.dir)
                .stderr(Stdio::null()),
        )
    }

    /// An MCP call that the hook announces first.
    pub fn calls(&self, relay: &mut Client, tool: &str, arguments: Value) -> Value {
        assert_eq!(self.tries(&format!("mcp__evokore__{tool}"), arguments.clone()), "");
        relay.try_call(tool, arguments)["result"].take()
    }
}
