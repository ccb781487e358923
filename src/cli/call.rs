//! `evokore call`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use rmcp::model::ErrorCode;
use serde::Serialize;
use serde_json::Value;

use super::context::Context;
use super::input::stdin_text;
use super::{Misuse, answer};
use crate::rpc::{self, CallError, Raw};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A native tool, or a child's as SERVER_TOOL
    tool: String,
    /// Its arguments as a JSON object; - reads them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
}

#[derive(Serialize)]
struct Params {
    name: String,
    arguments: Raw,
}

pub(super) fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let text = if args.arguments == "-" { stdin_text()? } else { args.arguments };
    let arguments: Raw = serde_json::from_str(&text)
        .map_err(|error| Misuse(format!("the arguments are not JSON: {error}")))?;
    let params = Params { name: args.tool, arguments: rpc::on_one_line(&arguments) };
    let raw: Raw =
        context.link()?.client.call("tools/call", &params).map_err(|error| match error {
            CallError::Refused(error) if error.code == ErrorCode::INVALID_PARAMS => {
                Misuse(error.message.into()).into()
            }
            error => anyhow::Error::from(error),
        })?;

    let result: Value = serde_json::from_str(raw.get()).unwrap_or_default();
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts =
        blocks.map(|block| block["text"].as_str().map_or_else(|| block.to_string(), str::to_owned));
    let text = texts.collect::<Vec<_>>().join("\n");
    if context.json || io::stdout().is_terminal() {
        context.output().only(&raw, || text.lines())?;
    } else {
        // A file's content, say, goes into a pipe unchanged.
        writeln!(io::stdout(), "{}", text.strip_suffix('\n').unwrap_or(&text))?;
    }
    let failed = result["isError"] == true;
    let is_misuse = failed && result["structuredContent"].get("field").is_some();
    Ok(if is_misuse { ExitCode::from(2) } else { answer(!failed) })
}
