//! How well searches rank, beside FTS5; and their time with the model and with many skills.

use std::time::Duration;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::corpus::{note, question};
use crate::harness::Sandbox;
use crate::harness::recall::{Set, model};
use crate::measure::{RESULTS, Row, median_ms, private_mb, time};
use crate::targets::{at_least, at_most};
use crate::{forensics, fts5, server_memory};

const NOTES: usize = 100_000;
const SKILLS: usize = 1000;

fn by_fts5(set: &Set) -> (f64, f64) {
    let database = Connection::open_in_memory().unwrap();
    database
        .execute_batch(
            "CREATE VIRTUAL TABLE texts USING fts5(text, part UNINDEXED, tokenize=porter)",
        )
        .unwrap();
    for (row, record) in (0_i64..).zip(&set.corpus) {
        let text = ["text", "server", "name", "description", "body"]
            .map(|field| record[field].as_str().unwrap_or_default())
            .join(" ");
        database
            .execute(
                "INSERT INTO texts (rowid, text, part) VALUES (?, ?, ?)",
                (row, text, record["group"].to_string()),
            )
            .unwrap();
    }
    let mut search = database
        .prepare("SELECT rowid FROM texts(?) WHERE part = ? ORDER BY rank LIMIT 10")
        .unwrap();
    set.score(|query: &Value| {
        let words = query["query"]
            .as_str()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty());
        let any = words.map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ");
        let rows = search
            .query_map((any, query["group"].to_string()), |row| row.get::<_, u32>(0))
            .unwrap();
        rows.map(|row| set.corpus[row.unwrap() as usize]["id"].clone()).collect()
    })
}

pub fn recall() {
    println!(
        "\n### Recall@5 and MRR@10\n\n| | FTS5 | evokore | with the model |\n|---|---|---|---|"
    );
    for (name, goals) in
        [("memory", [0.63, 0.67]), ("tools", [0.55, 0.62]), ("skills", [0.75, 0.78])]
    {
        let Some(set) = Set::open(name) else {
            return println!("Skipped: ../shared/eval is absent.");
        };
        let own = set.measure();
        for ((how, goal), (recall, _)) in ["no model", "the model"].into_iter().zip(goals).zip(&own)
        {
            at_least(&format!("Recall@5 of {name}, with {how}"), *recall, goal, "");
        }
        let scores = [by_fts5(&set)].into_iter().chain(own);
        println!(
            "| {name} | {} |",
            scores
                .map(|(recall, rank)| format!("{recall:.3}, {rank:.3}"))
                .collect::<Vec<_>>()
                .join(" | ")
        );
    }
}

pub fn with_model() {
    let Some(model) = model() else {
        return println!("Skipped: scripts/test has not pulled the model.");
    };
    let sandbox = Sandbox::with_git();
    sandbox.ok(&["model", "use", model.to_str().unwrap()]);
    let mut client = sandbox.client();
    let embedding = time(|| {
        (0..NOTES).step_by(1000).for_each(|at| {
            client.pipeline("memory_store", (at..at + 1000).map(|n| json!({"value": note(n)})))
        });
        while sandbox.status()["index"]["pending"] != 0 {
            std::thread::sleep(Duration::from_secs(1));
        }
    });
    let search = |client: &mut crate::harness::Client, n| {
        time(|| {
            assert!(!client.find(json!({"query": question(n, NOTES), "limit": RESULTS})).is_empty())
        })
    };
    let alone = median_ms(|n| search(&mut client, n));
    let after_write = median_ms(|n| {
        client.store(&note(NOTES + n));
        search(&mut client, 1000 + n)
    });
    let (theirs, memory) =
        (fts5::measure(NOTES), private_mb(sandbox.server_pid().unwrap()).unwrap_or_default());
    println!(
        "\n### {NOTES} notes, with the model\n\nEmbedded at {:.0} a second; the server then has {memory:.0} MB.\n",
        NOTES as f64 / embedding.as_secs_f64()
    );
    println!("| | evokore | FTS5 |\n|---|---|---|");
    for (label, ours, row) in [
        ("Search, top 10", alone, Row::Search),
        ("Search, just after a write", after_write, Row::SearchAfterWrite),
    ] {
        at_most(&format!("{label}, with the model"), ours / theirs[&row], 0.5, "× FTS5");
        println!(
            "| {label} | {ours:.1} ms | {:.1} ms ({:.2}×) |",
            theirs[&row],
            theirs[&row] / ours
        );
    }
}

pub fn write_skills(sandbox: &Sandbox, count: usize) {
    for n in 0..count {
        let body: Vec<_> = (0..30).map(|line| note(count + 30 * n + line)).collect();
        let page =
            format!("---\nname: skill-{n}\ndescription: {}\n---\n{}\n", note(n), body.join("\n"));
        sandbox.write(&format!("state/SKILLS/part-{}/skill-{n}/SKILL.md", n % 20), page);
    }
}

pub fn with_skills() {
    let sandbox = Sandbox::with_git();
    forensics::fill(&sandbox, 1_000_000);
    write_skills(&sandbox, SKILLS);
    let search = |client: &mut crate::harness::Client, n| {
        client.call("search_skills", json!({"query": question(n, SKILLS)}))
    };
    let cold = |then: &dyn Fn(&mut crate::harness::Client) -> Value| {
        median_ms(|_| {
            sandbox.run(&["stop"]);
            time(|| {
                let mut client = sandbox.client();
                (then(&mut client), client)
            })
        })
    };
    let (first, start) = (
        cold(&|client| search(client, 0)),
        cold(&|client| client.request("tools/list", json!({}))),
    );
    let mut client = sandbox.client();
    let (later, peer) = (
        median_ms(|n| time(|| search(&mut client, n))),
        server_memory::measure(SKILLS).get(&Row::Start).copied(),
    );
    peer.inspect(|peer| {
        at_most(
            "Launch with 1 million events and 1,000 skills",
            start / peer,
            0.1,
            "× server-memory",
        )
    });
    println!(
        "\n### {SKILLS} skills and 1 million events\n\n| | evokore | server-memory |\n|---|---|---|"
    );
    println!(
        "| Launch to tool list | {start:.1} ms | {} |",
        peer.map_or(String::new(), |peer| format!("{peer:.0} ms ({:.1}×)", peer / start))
    );
    println!(
        "| Launch to the first search's answer | {first:.1} ms | |\n| A later search | {later:.2} ms | |"
    );
}
