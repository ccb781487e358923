//! The full type check, by the user's own `tsc`.

use std::io;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::{Code, Fault};
use crate::config::{Environment, base_environment};
use crate::platform::Group;

const PATIENCE: Duration = Duration::from_secs(20);
const FLAGS: &str = "--noEmit --strict --useUnknownInCatchVariables false --pretty false --noResolve --skipLibCheck --target es2023 --lib es2023,webworker";

static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^script\.ts\((\d+),(\d+)\): error (.*(?:\n .*)*)").expect("it is valid")
});

pub async fn check(code: &str, declarations: &str, client: &Environment) -> Result<(), Fault> {
    let unavailable = |cause: String| {
        Fault::new(
            Code::RunnerUnavailable,
            format!("EVOKORE_SCRIPT_TYPECHECK is on, but `tsc` {cause}"),
        )
    };
    let ran = tokio::time::timeout(PATIENCE, run(code, declarations, client)).await;
    let output = ran
        .map_err(|_| unavailable(format!("took over {PATIENCE:?}")))?
        .map_err(|error| unavailable(format!("cannot be run from the PATH: {error}")))?;
    let said = String::from_utf8_lossy(&output.stdout);
    Fault::all(ERROR.captures_iter(&said).map(|found| {
        let number = |at: usize| found[at].parse::<usize>().unwrap_or_default();
        // The script starts on the file's second line.
        Fault::at(
            Code::TypeError,
            &found[3],
            code,
            (number(1).saturating_sub(2), number(2).saturating_sub(1)),
        )
    }))?;
    let complaint = said
        .lines()
        .next()
        .map_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned(), str::to_owned);
    output.status.success().then_some(()).ok_or_else(|| unavailable(format!("failed: {complaint}")))
}

async fn run(
    code: &str,
    declarations: &str,
    client: &Environment,
) -> io::Result<std::process::Output> {
    let (folder, group) = (tempfile::tempdir()?, Group::start()?);
    std::fs::write(folder.path().join("tools.d.ts"), declarations)?;
    std::fs::write(folder.path().join("script.ts"), format!("(async () => {{\n{code}\n}});\n"))?;
    let mut command = std::process::Command::new("tsc");
    command
        .args(FLAGS.split(' '))
        .args(["tools.d.ts", "script.ts"])
        .current_dir(folder.path())
        .env_clear()
        .envs(base_environment(client))
        .stdin(Stdio::null());
    group.admit(&mut command);
    let output = tokio::process::Command::from(command).output().await;
    group.end().await;
    output
}
