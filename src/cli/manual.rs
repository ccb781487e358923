//! Completions, man pages and the command reference, all from the commands' own definitions.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::{Arg, ArgAction, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;

use super::Cli;
use super::context::Context;

const INTRODUCTION: &str = "\
# Commands

<!-- Generated from the commands' definitions. To update it: UPDATE_DOCS=1 cargo test reference -->

Exit 0 is success, 1 a negative answer or a failure, and 2 misuse. A command also takes the flags of
those above it, except for `--http`.
";

/// With the deferred flags built, and without the hidden commands, which completions would offer.
fn definition() -> Command {
    let whole = Cli::command();
    let about = whole.get_about().cloned().unwrap_or_default();
    let mut shown = Command::new("evokore")
        .version(crate::VERSION)
        .long_about(whole.get_long_about().unwrap_or(&about).clone())
        .about(about)
        .disable_help_subcommand(true)
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()));
    shown.build();
    shown
}

/// A command and all below it, in the order of the help.
fn family(command: &Command) -> Vec<&Command> {
    std::iter::once(command).chain(command.get_subcommands().flat_map(family)).collect()
}

pub(super) fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // Buffered, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "evokore", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn man(context: &Context, dir: &Path) -> anyhow::Result<ExitCode> {
    let write = |command: &Command| {
        Man::new(command.clone()).source(format!("evokore {}", crate::VERSION)).generate_to(dir)
    };
    let pages: Vec<_> = fs::create_dir_all(dir)
        .and_then(|()| family(&definition()).into_iter().map(write).collect())
        .with_context(|| format!("cannot write man pages into {}", dir.display()))?;
    let (pages, dir) = (pages.len(), dir.display().to_string());
    context
        .output()
        .only(&json!({"pages": pages, "dir": dir}), || [format!("Wrote {pages} pages in {dir}")])?;
    Ok(ExitCode::SUCCESS)
}

pub fn markdown() -> String {
    INTRODUCTION.to_owned() + &section(&definition(), None)
}

fn section(command: &Command, parent: Option<&Command>) -> String {
    let is_inherited = |arg: &Arg| {
        let mut above = parent.into_iter().flat_map(Command::get_arguments);
        arg.is_global_set() && above.any(|other| other.get_id() == arg.get_id())
    };
    let own = || {
        command.get_arguments().filter(|arg| {
            !arg.is_hide_set() && !is_inherited(arg) && !matches!(arg.get_action(), ArgAction::Help)
        })
    };
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let level = if name.split(' ').count() > 2 { "###" } else { "##" };
    let operands: String = own()
        .filter(|arg| arg.is_positional())
        .map(|arg| format!("{} {arg}", if arg.is_last_set() { " --" } else { "" }))
        .collect();
    let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
    let items: String = own().filter_map(item).collect();
    let gap = if items.is_empty() { "" } else { "\n" };
    let below: String =
        command.get_subcommands().map(|child| section(child, Some(command))).collect();
    format!("\n{level} `{name}{operands}`\n\n{about}\n{gap}{items}{below}")
}

/// An operand of which there is nothing to say is only in the heading.
fn item(arg: &Arg) -> Option<String> {
    let short = arg.get_short().map(|letter| format!("`-{letter}`"));
    let aliases = arg.get_visible_aliases().into_iter().flatten().map(|name| format!("`--{name}`"));
    let names: Vec<_> = [format!("`{arg}`")].into_iter().chain(short).chain(aliases).collect();
    let listed = |label: &str, values: Vec<String>| {
        (arg.get_action().takes_values() && !values.is_empty())
            .then(|| format!("[{label}: {}]", values.join(", ")))
    };
    let choices = arg.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
    let defaults = arg.get_default_values().iter().map(|value| value.display().to_string());
    let facts = [
        arg.get_long_help().or(arg.get_help()).map(|help| help.to_string().replace("\n\n", " ")),
        listed("one of", choices.map(|value| value.get_name().to_owned()).collect()),
        listed("default", defaults.collect()),
        (arg.is_required_set() && !arg.is_positional()).then(|| "[required]".to_owned()),
    ];
    let facts: String = facts.into_iter().flatten().map(|fact| format!(" {fact}")).collect();
    (!arg.is_positional() || !facts.is_empty()).then(|| format!("- {}{facts}\n", names.join(", ")))
}
