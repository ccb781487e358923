//! A home after some years of heavy use.

use std::time::Duration;

use serde_json::{Value, json};

use super::ADMIN;
use crate::corpus::{note, path};
use crate::gateway::TOKEN;
use crate::harness::{Client, Sandbox, Served};
use crate::mock::{Mock, client_with, configure};
use crate::{forensics, search};

const TOOLS_OF_A_CHILD: usize = 200;

pub struct Home {
    /// Ids that the asks need, each with what stands for it there.
    pub blanks: Vec<(&'static str, String)>,
    /// It holds the claims.
    _holder: Client,
    pub served: Served,
    pub sandbox: Sandbox,
}

impl Home {
    /// A year has 1 million events, 100,000 notes, 10,000 claims, 1,000 skills and 1,000 tools.
    pub fn after(years: f64) -> Self {
        let (sandbox, count) = (Sandbox::with_git(), |yearly: f64| (yearly * years) as usize);
        forensics::fill(&sandbox, count(1e6));
        search::write_skills(&sandbox, count(1e3));
        sandbox.write(
            "state/SKILLS/own/SKILL.md",
            "---\nname: own\ndescription: Says hello.\n---\n```sh\necho hello\n```\n",
        );
        sandbox.write("project/lib.rs", "fn first() {}\n");
        sandbox.write("project/one.ts", "return await evokore.memorySearch({query: 'port'})");
        sandbox.write(
            "notes.jsonl",
            (0..count(1e4))
                .map(|n| format!("{}\n", json!({"value": note(usize::MAX - n)})))
                .collect::<String>(),
        );
        let tool = |n| json!({"name": format!("tool{n}"), "description": note(n), "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}, "annotations": {"readOnlyHint": true}});
        let tools: Vec<_> = (0..count(1e3).max(1)).map(tool).collect();
        let children = (0..).zip(tools.chunks(TOOLS_OF_A_CHILD)).map(|(at, tools)| {
            (format!("child{at}"), Mock::new(&sandbox, &at.to_string(), tools.to_vec()).entry())
        });
        configure(&sandbox, children.collect());

        let served = sandbox.serve(&[("AUTH_TOKEN", TOKEN), ADMIN[0]]);
        let mut holder = client_with(&sandbox, &ADMIN);
        let mut load = |tool, count: usize, arguments: &dyn Fn(usize) -> Value| {
            (0..count)
                .step_by(1000)
                .for_each(|at| holder.pipeline(tool, (at..count.min(at + 1000)).map(arguments)));
        };
        sandbox.ok(&["call", "discover_tools", r#"{"query": "tool"}"#]);
        load("memory_store", count(1e5), &|n| json!({"value": note(n)}));
        load("claim_acquire", count(1e4), &|n| json!({"resource": path(n), "ttlMs": 86_400_000}));
        let mut id = |tool, arguments, field: &str| {
            holder.call(tool, arguments)[field].as_str().unwrap().to_owned()
        };
        let blanks = vec![
            ("{job}", id("fleet_spawn", json!({"command": "true"}), "agentId")),
            (
                "{run}",
                id(
                    "orchestration_start",
                    json!({"name": "run", "agents": [{"command": "true"}]}),
                    "runId",
                ),
            ),
            (
                "{worker}",
                id("worker_dispatch", json!({"worker_type": "repo_analysis"}), "workerId"),
            ),
            ("{script}", id("execute", json!({"code": "return 1"}), "executionId")),
            ("{session}", if years > 0.0 { forensics::session(0) } else { "timed".into() }),
        ];
        let home = Self { blanks, _holder: holder, served, sandbox };
        home.settle();
        home
    }

    pub fn settle(&self) {
        while self.sandbox.status()["index"]["pending"] != 0 {
            std::thread::sleep(Duration::from_millis(200));
        }
        std::thread::sleep(Duration::from_secs(3));
    }
}
