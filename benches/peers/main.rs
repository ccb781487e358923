//! Times evokore beside its peers and its floors, in one run.
//!
//! `cargo bench` runs it at 1,000 and 100,000 entries; `cargo bench -- 5000` at other sizes,
//! and `cargo bench -- gateway`, `hook`, `fleet`, `scripts`, `load`, `forensics`, `model`, `recall` or `skills` only that part.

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

use self::measure::Figures;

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
    let parts: [(_, fn()); 9] = [
        ("load", load::report),
        ("scripts", scripts::report),
        ("fleet", fleet::report),
        ("forensics", forensics::report),
        ("gateway", gateway::report),
        ("hook", hook::report),
        ("model", search::with_model),
        ("recall", search::recall),
        ("skills", search::with_skills),
    ];
    let is_chosen = parts.iter().any(|(name, _)| has(name));
    parts.iter().filter(|(name, _)| !is_chosen || has(name)).for_each(|(_, report)| report());
    if is_chosen {
        return;
    }
    let sizes: Vec<usize> = args.iter().filter_map(|arg| arg.parse().ok()).collect();
    for size in if sizes.is_empty() { vec![1000, 100_000] } else { sizes } {
        let ours = ours::measure(size);
        let peers = [
            ("FTS5", fts5::measure(size)),
            ("server-memory", server_memory::measure(size)),
            ("floor", floor::measure(size)),
        ];
        report(size, &ours, &peers);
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
