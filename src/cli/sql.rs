//! `evokore sql`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use rusqlite::types::Value as Cell;
use serde_json::Value;

use super::archive::Archive;
use super::context::Context;
use super::input::stdin_text;
use super::output::Output;
use crate::config::without_bom;
use crate::managers::history::HistoryArgs;
use crate::managers::history::sql::{Query, SCHEMA};
use crate::managers::when;
use crate::policy::redact::printable;

/// The first rows set the widths of a table's columns.
const MEASURED_ROWS: usize = 1000;
const MAX_WIDTH: usize = 60;

#[derive(clap::Args)]
pub(super) struct Args {
    /// One SQLite statement that reads; - takes it from stdin
    #[arg(required_unless_present = "schema", allow_hyphen_values = true)]
    query: Option<String>,
    /// Print the tables and views
    #[arg(long)]
    schema: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// Stop a query that takes longer, not counting the loading
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = when::parse_ms::<u32>)]
    timeout: u32,
    #[command(flatten, next_help_heading = "Load only these events")]
    filters: HistoryArgs,
}

fn text(cell: &Cell) -> String {
    match cell {
        Cell::Null => String::new(),
        Cell::Integer(number) => number.to_string(),
        Cell::Real(number) => number.to_string(),
        Cell::Text(text) => text.clone(),
        Cell::Blob(bytes) => hex::encode(bytes),
    }
}

/// A spreadsheet runs a cell that starts like a formula, so such a text gets a `'` first.
fn csv_field(cell: &Cell) -> String {
    let (plain, is_text) = (text(cell), matches!(cell, Cell::Text(_)));
    let lines = plain.split('\n').map(printable).collect::<Vec<_>>().join("\n");
    if is_text && plain.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{lines}")
    } else {
        lines
    }
}

fn print_table(
    output: &mut Output,
    rows: &mut Vec<Vec<String>>,
    widths: &mut Vec<usize>,
) -> io::Result<()> {
    if widths.is_empty() {
        let width = |at: usize| {
            rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0).min(MAX_WIDTH)
        };
        *widths = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    }
    let line = |row: Vec<String>| {
        row.iter()
            .zip(&*widths)
            .map(|(cell, width)| format!("{cell:<width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.drain(..).try_for_each(|row| output.item(&(), || [line(row)]))
}

pub(super) fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let given = match args.query.filter(|_| !args.schema) {
        None => {
            return Ok(context
                .output()
                .only(&serde_json::json!({"schema": SCHEMA}), || SCHEMA.lines())
                .map(|()| ExitCode::SUCCESS)?);
        }
        Some(dash) if dash == "-" => stdin_text()?,
        Some(query) => query,
    };
    let (mut query, mut archive) = (Query::plan(without_bom(&given))?, Archive::open(context)?);
    if let Some(archive) = &mut archive {
        let filter = archive.filter(&args.filters)?.with_bodies(query.needs_bodies());
        let after = archive.before_newest(&filter, args.filters.limit)?;
        let filter = if let Some(kinds) = query.kinds() { filter.of_kinds(&kinds) } else { filter };
        archive.scan(&filter, after, |events| Ok(query.load(&events)?))?;
    }
    let (patience, mut output) = (Duration::from_millis(args.timeout.into()), context.output());
    if args.csv {
        let mut csv = csv::Writer::from_writer(io::stdout());
        query.run(patience, |row| {
            anyhow::Ok(csv.write_record(row.iter().map(csv_field)).map_err(io::Error::from)?)
        })?;
        csv.into_inner()?.flush()?;
    } else if context.json {
        let mut names = None;
        query.run(patience, |row| {
            let Some(names) = &names else {
                let mut distinct = indexmap::IndexSet::new();
                for (number, name) in (1..).zip(row.iter().map(text)) {
                    distinct.insert(if distinct.contains(&name) {
                        format!("{name}:{number}")
                    } else {
                        name
                    });
                }
                names = Some(distinct);
                return anyhow::Ok(());
            };
            let values = row.iter().map(|cell| match cell {
                Cell::Null => Value::Null,
                Cell::Integer(number) => (*number).into(),
                Cell::Real(number) => (*number).into(),
                other => text(other).into(),
            });
            Ok(output
                .item(&names.iter().zip(values).collect::<indexmap::IndexMap<_, _>>(), || [""])?)
        })?;
    } else {
        let (mut rows, mut widths) = (Vec::new(), Vec::new());
        query.run(patience, |row| {
            rows.push(row.iter().map(|cell| printable(&text(cell)).into_owned()).collect());
            anyhow::Ok(
                (rows.len() == MEASURED_ROWS)
                    .then(|| print_table(&mut output, &mut rows, &mut widths))
                    .transpose()
                    .map(drop)?,
            )
        })?;
        print_table(&mut output, &mut rows, &mut widths)?;
    }
    output.flush()?;
    Ok(archive.map_or(ExitCode::SUCCESS, |archive| archive.finish(true)))
}
