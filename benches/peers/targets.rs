//! The goals, each beside what this run has measured.

use parking_lot::Mutex;

/// Where a floor rules a goal out, this much of the floor is the goal.
pub const NEAR_FLOOR: f64 = 1.25;

static ROWS: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn note(work: &str, measured: f64, goal: String, unit: &str, is_met: bool) {
    let verdict = if is_met { "met" } else { "**not met**" };
    let digits = if measured < 100.0 { 2 + usize::from(measured < 1.0) } else { 0 };
    ROWS.lock().push(format!("| {work} | {measured:.digits$}{unit} | {goal} | {verdict} |"));
}

/// `unit` follows the number, as in `× cat`.
pub fn at_most(work: &str, measured: f64, goal: f64, unit: &str) {
    note(work, measured, format!("at most {goal}"), unit, measured <= goal);
}

pub fn at_least(work: &str, measured: f64, goal: f64, unit: &str) {
    note(work, measured, format!("at least {goal}"), unit, measured >= goal);
}

pub fn report() {
    println!(
        "\n### Goals\n\n| | measured | goal | |\n|---|---|---|---|\n{}",
        ROWS.lock().join("\n")
    );
}
