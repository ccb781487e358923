//! `evokore guard`, and the guard as a command or a hook sets it up.

use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use serde_json::json;

use super::answer;
use super::context::Context;
use super::input::stdin_text;
use super::output::warn;
use crate::config::Environment;
use crate::hooks::settings::CLIENTS;
use crate::managers::guarding::{Owner, Post};
use crate::policy::guard::{FILE_NAME, Finding, Guard, Level, Rules, Verdict};
use crate::policy::shell::{Access, Command};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A shell command, in quotes; - reads it from stdin. It is never run
    #[arg(trailing_var_arg = true, required_unless_present_any = ["rules", "check"])]
    command: Vec<String>,
    /// List the rules that are in force here
    #[arg(long, conflicts_with = "command")]
    rules: bool,
    /// Try the `stops` and `passes` examples of your own rules
    #[arg(long, conflicts_with_all = ["command", "rules"])]
    check: bool,
}

pub(super) fn post(
    context: &Context,
    env: &Environment,
    dir: &Path,
    project: Option<&Path>,
) -> Post {
    let moved = CLIENTS
        .iter()
        .filter(|client| client.is_moved(context.env()))
        .filter_map(|client| client.hooks_file(&context.scope(false)));
    let owner = Owner {
        home: &context.home,
        config: &context.config_path(),
        user_home: context.user_home.as_deref(),
        policy_files: moved
            .chain(
                env.contains_key("EVOKORE_PLUGINS_DIR")
                    .then(|| crate::config::plugins_folder(&context.config_path(), env)),
            )
            .collect(),
    };
    Post::new(owner, dir, project)
}

pub(super) fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let (dir, env) = (context.base_dir(), context.settings());
    let post = post(context, &env, &dir, None);
    let guard = post.guard(&dir, &env);
    for ignored in &post.rules.ignored {
        warn(&format!(
            "a repository's rules can only tighten, so {ignored} in its {FILE_NAME} is ignored"
        ));
    }
    if args.rules || args.check {
        if let Some(fault) = &post.rules.broken {
            bail!("{fault}");
        }
        return if args.rules { list(context, &post.rules) } else { check(context, &guard) };
    }
    let source = match args.command.as_slice() {
        [dash] if dash == "-" => stdin_text()?,
        [one] => one.clone(),
        words => shlex::try_join(words.iter().map(String::as_str))?,
    };
    let script = guard.analyse(&source);
    let Verdict { findings, targets } = guard.judge_script(&source, &script);
    let level = findings.first().map_or(Level::Allow, |finding| finding.verdict);
    let runs: Vec<_> = script
        .commands
        .iter()
        .filter(|command| !command.program.is_empty())
        .map(Command::text)
        .collect();
    let changes: Vec<_> = targets
        .iter()
        .filter(|target| target.access != Access::Read)
        .map(|target| target.path.to_string_lossy())
        .collect();
    context.output().only(
        &json!({"verdict": level, "findings": findings, "runs": runs, "changes": changes}),
        || {
            let details = runs
                .iter()
                .map(|run| format!("runs     {run}"))
                .chain(changes.iter().map(|path| format!("changes  {path}")));
            [level.to_string()].into_iter().chain(findings.iter().flat_map(describe)).chain(details)
        },
    )?;
    Ok(answer(level == Level::Allow))
}

fn describe(Finding { rule, verdict, reason, instead, subject }: &Finding) -> Vec<String> {
    let lines = [
        (format!("{verdict:<9}{rule}  "), subject),
        ("         ".into(), reason),
        ("         ".into(), instead),
    ];
    lines
        .iter()
        .enumerate()
        .filter(|(at, (_, text))| *at == 0 || !text.is_empty())
        .map(|(_, (start, text))| format!("{start}{text}"))
        .collect()
}

fn list(context: &Context, rules: &Rules) -> anyhow::Result<ExitCode> {
    let mut output = context.output();
    for rule in rules.rules.iter().chain(&rules.output_patterns) {
        let (id, verdict, reason) = (&*rule.id, rule.level(), &*rule.reason);
        let shown =
            json!({"id": id, "verdict": verdict, "reason": reason, "instead": &*rule.instead});
        output.item(&shown, || [format!("{id:<20} {verdict:<6} {reason}")])?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn check(context: &Context, guard: &Guard) -> anyhow::Result<ExitCode> {
    let (mut wrong, mut count) = (Vec::new(), 0);
    for (rules, is_output) in [(&guard.rules.rules, false), (&guard.rules.output_patterns, true)] {
        for (rule, (example, should_stop)) in rules.iter().flat_map(|rule| {
            let examples = rule
                .stops
                .iter()
                .map(|text| (text, true))
                .chain(rule.passes.iter().map(|text| (text, false)));
            examples.map(move |example| (rule, example))
        }) {
            let found = if is_output {
                guard.injections(example)
            } else {
                guard.judge_script(example, &guard.analyse(example)).findings
            };
            let holds = if should_stop {
                found.iter().any(|finding| finding.rule == *rule.id)
            } else {
                found.is_empty()
            };
            let fault =
                found.first().filter(|_| !should_stop).map_or("is not stopped".into(), |finding| {
                    format!("is stopped by {}", finding.rule)
                });
            wrong.extend((!holds).then(|| format!("{}: `{example}` {fault}", &*rule.id)));
            count += 1;
        }
    }
    let total = format!("{} of {count} examples hold.", count - wrong.len());
    context
        .output()
        .only(&json!({"examples": count, "wrong": wrong}), || wrong.iter().chain([&total]))?;
    Ok(answer(wrong.is_empty()))
}
