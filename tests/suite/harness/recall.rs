//! The three open sets, loaded and asked through the real tools.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Client, Sandbox, each, eventually, in_checkout, json_lines, native_count};
use crate::mock::{Mock, client_with, configure, tools};

const DEPTH: usize = 10;

pub struct Set {
    pub name: &'static str,
    pub corpus: Vec<Value>,
    pub queries: Vec<Value>,
}

/// Where `scripts/test` has pulled the model to.
pub fn model() -> Option<PathBuf> {
    Some(in_checkout("target/cache/evokore/all-MiniLM-L6-v2"))
        .filter(|folder| folder.join("tokenizer.json").exists())
}

impl Set {
    pub fn open(name: &'static str) -> Option<Self> {
        let read = |part| {
            std::fs::read_to_string(in_checkout(&format!("../shared/eval/{name}.{part}.jsonl")))
                .ok()
        };
        Some(Self {
            name,
            corpus: json_lines(&read("corpus")?),
            queries: json_lines(&read("queries")?),
        })
    }

    /// Recall@5 and MRR@10 of a search that gives ids, best first.
    pub fn score(&self, mut search: impl FnMut(&Value) -> Vec<Value>) -> (f64, f64) {
        let (mut recall, mut reciprocal) = (0.0, 0.0);
        for query in &self.queries {
            let (found, relevant) = (search(query), query["relevant"].as_array().unwrap());
            recall += found.iter().take(5).filter(|id| relevant.contains(id)).count() as f64
                / relevant.len() as f64;
            reciprocal += found
                .iter()
                .take(DEPTH)
                .position(|id| relevant.contains(id))
                .map_or(0.0, |at| 1.0 / (at + 1) as f64);
        }
        (recall / self.queries.len() as f64, reciprocal / self.queries.len() as f64)
    }

    /// With no model, and then with it if it is there.
    pub fn measure(&self) -> Vec<(f64, f64)> {
        let sandbox = Sandbox::new();
        let project = |item: &Value| item["group"].as_str().map(|group| sandbox.folder(group));
        let (tool, list, field, ids) = match self.name {
            "memory" => {
                ("memory_search", "entries", "id", self.store_notes(&mut sandbox.client(), project))
            }
            "tools" => ("discover_tools", "tools", "name", self.offer_tools(&sandbox)),
            _ => ("search_skills", "skills", "name", self.write_skills(&sandbox)),
        };
        let mut client = sandbox.client();
        let mut ask = |query: &Value| {
            let mut arguments = json!({"query": query["query"], "limit": DEPTH});
            project(query).into_iter().for_each(|folder| arguments["cwd"] = json!(folder));
            let found = each(client.call(tool, arguments)[list].as_array().unwrap(), field);
            found.iter().map(|name| ids.get(name).cloned().unwrap_or_default()).collect()
        };
        let mut scores = vec![self.score(&mut ask)];
        if let Some(model) = model() {
            sandbox.ok(&["model", "use", model.to_str().unwrap()]);
            ask(&self.queries[0]);
            sandbox.wait_for_index();
            scores.push(self.score(&mut ask));
        }
        scores
    }

    fn store_notes(
        &self,
        client: &mut Client,
        project: impl Fn(&Value) -> Option<PathBuf>,
    ) -> HashMap<String, Value> {
        let store = |record: &Value| {
            let stored = client.call(
                "memory_store",
                json!({"value": record["text"], "at": record["time"], "cwd": project(record)}),
            );
            (stored["entry"]["id"].as_str().unwrap().to_owned(), record["id"].clone())
        };
        self.corpus.iter().map(store).collect()
    }

    pub fn offer_tools(&self, sandbox: &Sandbox) -> HashMap<String, Value> {
        let servers = self.corpus.chunk_by(|a, b| a["server"] == b["server"]).enumerate();
        configure(
            sandbox,
            servers
                .map(|(at, tools)| {
                    (
                        tools[0]["server"].as_str().unwrap(),
                        Mock::new(sandbox, &at.to_string(), tools.iter().cloned()).entry(),
                    )
                })
                .collect(),
        );
        // Each mock lists a record whole, so a tool carries its id.
        let mut legacy = client_with(sandbox, &[("TOOL_DISCOVERY_MODE", "legacy")]);
        eventually("all are listed", || {
            tools(&mut legacy).len() == native_count() + self.corpus.len()
        });
        assert!(tools(&mut sandbox.client()).len() <= 40);
        tools(&mut legacy)
            .into_iter()
            .map(|tool| (tool["name"].as_str().unwrap().into(), tool["id"].clone()))
            .collect()
    }

    fn write_skills(&self, sandbox: &Sandbox) -> HashMap<String, Value> {
        for (at, skill) in self.corpus.iter().enumerate() {
            let page = format!(
                "---\nname: {}\ndescription: {}\n---\n{}",
                skill["name"],
                skill["description"],
                skill["body"].as_str().unwrap()
            );
            sandbox.write(&format!("state/SKILLS/all/{at}/SKILL.md"), page);
        }
        let id = |row: &Value| {
            Some(
                self.corpus[row["path"].as_str()?.rsplit('/').nth(1)?.parse::<usize>().ok()?]["id"]
                    .clone(),
            )
        };
        sandbox
            .json(&["skills", "list"])
            .iter()
            .filter_map(|row| Some((row["name"].as_str()?.into(), id(row)?)))
            .collect()
    }
}
