//! Times evokore beside its peers and its floors, in one run.
//!
//! `scripts/bench` installs the peers and runs it; `docs/benchmarks.md` names the parts.

mod corpus;
mod fleet;
mod floor;
mod forensics;
mod fts5;
mod gateway;
#[allow(dead_code, unused_imports, reason = "the tests use the rest of it")]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
mod hook;
mod load;
mod measure;
#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../../tests/suite/mock.rs"]
mod mock;
mod ours;
mod scripts;
mod search;
mod server_memory;
mod targets;
mod verdicts;
mod year;

use self::measure::{Figures, Row};
use self::targets::{at_least, at_most};

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, rest @ ..] = args.as_slice()
        && flag == fts5::WRITER_FLAG
    {
        return fts5::writer_process(rest);
    }
    let has = |word| args.iter().any(|arg| arg == word);
    if has(gateway::CHILD_FLAG) {
        return gateway::echo_child();
    }
    let numbers: Vec<f64> = args.iter().filter_map(|arg| arg.parse().ok()).collect();
    let sizes = |usual: &[f64]| if numbers.is_empty() { usual.to_vec() } else { numbers.clone() };
    if has("years") {
        return year::report(&sizes(&[0.0, 0.1, 1.0]));
    }
    let parts: [(_, &dyn Fn()); 11] = [
        ("gateway", &gateway::report),
        ("notes", &|| sizes(&[1e3, 1e5]).into_iter().for_each(|size| notes(size as usize))),
        ("model", &search::with_model),
        ("skills", &search::with_skills),
        ("hook", &hook::report),
        ("forensics", &forensics::report),
        ("scripts", &scripts::report),
        ("fleet", &fleet::report),
        ("load", &load::report),
        ("recall", &search::recall),
        ("verdicts", &verdicts::report),
    ];
    let is_chosen = parts.iter().any(|(name, _)| has(name));
    parts.iter().filter(|(name, _)| !is_chosen || has(name)).for_each(|(_, report)| report());
    targets::report();
}

fn notes(size: usize) {
    let ours = ours::measure(size);
    let peers = [
        ("FTS5", fts5::measure(size)),
        ("server-memory", server_memory::measure(size)),
        ("floor", floor::measure(size)),
    ];
    report(size, &ours, &peers);
    let [(_, fts5), (_, node), (_, floor)] = &peers;
    for (&row, &own) in ours.iter().filter(|_| size == 100_000) {
        let work = row.label();
        match row {
            Row::Search | Row::SearchAfterWrite => at_most(work, own / fts5[&row], 0.1, "× FTS5"),
            Row::Store | Row::Claim => at_most(work, own - floor[&row], 0.2, " ms over a commit"),
            Row::EightWriters => at_least(work, own / fts5[&row], 2.0, "× FTS5"),
            Row::Pipelined => at_least(work, own, 20_000.0, " a second"),
            Row::Start => node
                .get(&row)
                .into_iter()
                .for_each(|peer| at_most(work, own / peer, 0.1, "× server-memory")),
            Row::FreshMemory => at_most(work, own, 20.0, " MB"),
            Row::IdleMemory => at_most(work, own, 70.0, " MB"),
            Row::ClientMemory => at_most(work, own, 3.0, " MB"),
        }
    }
}

fn report(size: usize, ours: &Figures, peers: &[(&str, Figures)]) {
    let names: Vec<_> = peers.iter().map(|(name, _)| *name).collect();
    println!(
        "\n### {size} entries\n\n| | evokore | {} |\n|---|---|{}",
        names.join(" | "),
        "---|".repeat(names.len())
    );
    for (&row, &our_figure) in ours {
        let cell = |(_, figures): &(_, Figures)| match figures.get(&row) {
            Some(&figure) => {
                format!("{} ({:.2}×)", row.show(figure), row.advantage(our_figure, figure))
            }
            None => String::new(),
        };
        let cells: Vec<_> = peers.iter().map(cell).collect();
        println!("| {} | {} | {} |", row.label(), row.show(our_figure), cells.join(" | "));
    }
}
