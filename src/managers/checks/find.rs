//! Working out from a project's files which commands run its tests or benchmarks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;
use serde_json::Value;

use super::{Kind, Options, Runner, Suite};
use crate::config::Environment;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Others' code and build output, also where no `.gitignore` says so.
const FOREIGN: &[&str] = &["node_modules", "target", "vendor", "venv", "site-packages"];
const LOCKFILES: &[(&str, &str)] = &[
    ("pnpm-lock.yaml", "pnpm"),
    ("yarn.lock", "yarn"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("package-lock.json", "npm"),
];
const PYTHON_FILES: &[&str] = &[
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "pytest.ini",
    "conftest.py",
    "requirements.txt",
];

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("{} cannot be read: {cause}", dir.display())]
    Unreadable { dir: PathBuf, cause: io::Error },
    #[error("{} is not valid JSON: {cause}", file.display())]
    Manifest { file: PathBuf, cause: serde_json::Error },
    #[error(
        "no {kind} were found in {} or one level below. Looked for {}. Name the command to run others",
        dir.display(),
        looked_for(*kind)
    )]
    NoSuite { kind: Kind, dir: PathBuf },
}

fn looked_for(kind: Kind) -> &'static str {
    match kind {
        Kind::Tests => {
            "Cargo.toml, a `test` script in package.json, test_*.py or *_test.py, and go.mod"
        }
        Kind::Benchmarks => {
            "Cargo.toml with benches, a `bench` or `benchmark` script in package.json, Python tests \
             that use pytest-benchmark, and go.mod with Benchmark functions"
        }
    }
}

/// The suites at `dir`, or else those one level down. It only reads files.
pub fn find(
    kind: Kind,
    dir: &Path,
    env: &Environment,
    options: &Options,
) -> Result<Vec<Suite>, FindError> {
    fs::read_dir(dir).map_err(|cause| FindError::Unreadable { dir: dir.into(), cause })?;
    let mut suites = match options.command.as_slice() {
        [] => suites_at(kind, dir, env)?,
        command => vec![suite(Runner::Custom, dir, command)],
    };
    if suites.is_empty() {
        for below in walk(dir, Some(1)).filter(|path| path != dir && path.is_dir()) {
            suites.extend(suites_at(kind, &below, env)?);
        }
    }
    if suites.is_empty() {
        return Err(FindError::NoSuite { kind, dir: dir.into() });
    }
    for Suite { runner, command, .. } in &mut suites {
        // npm alone would take flags for its own.
        if *runner == Runner::Node && command[0] == "npm" && !options.args.is_empty() {
            command.push("--".into());
        }
        command.extend_from_slice(&options.args);
    }
    Ok(suites)
}

fn suites_at(kind: Kind, dir: &Path, env: &Environment) -> Result<Vec<Suite>, FindError> {
    let found = [rust(kind, dir), node(kind, dir)?, python(kind, dir, env), go(kind, dir)];
    Ok(found.into_iter().flatten().collect())
}

fn suite(runner: Runner, dir: &Path, command: &[impl AsRef<str>]) -> Suite {
    let command = command.iter().map(|word| word.as_ref().to_owned()).collect();
    Suite { runner, dir: dir.into(), command }
}

fn walk(dir: &Path, depth: Option<usize>) -> impl Iterator<Item = PathBuf> + use<> {
    WalkBuilder::new(dir)
        .max_depth(depth)
        .git_global(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| !FOREIGN.iter().any(|name| entry.file_name() == *name))
        .build()
        .flatten()
        .map(ignore::DirEntry::into_path)
}

/// Only a regular file is opened, since a pipe would block.
fn read(file: &Path) -> Option<String> {
    fs::metadata(file).ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?;
    fs::read_to_string(file).ok()
}

fn mentions(file: &Path, text: &str) -> bool {
    read(file).is_some_and(|content| content.contains(text))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn rust(kind: Kind, dir: &Path) -> Option<Suite> {
    let is_bench = |file: PathBuf| match name(&file) {
        "Cargo.toml" => mentions(&file, "[[bench]]"),
        source if source.ends_with(".rs") => {
            file.ancestors().take(3).any(|folder| name(folder) == "benches")
                || mentions(&file, "#[bench]")
        }
        _ => false,
    };
    dir.join("Cargo.toml").is_file().then_some(())?;
    let verb = match kind {
        Kind::Tests => "test",
        Kind::Benchmarks => walk(dir, None).any(is_bench).then_some("bench")?,
    };
    Some(suite(Runner::Cargo, dir, &["cargo", verb, "--workspace", "--no-fail-fast"]))
}

fn node(kind: Kind, dir: &Path) -> Result<Option<Suite>, FindError> {
    let file = dir.join("package.json");
    let Some(text) = read(&file) else { return Ok(None) };
    let package: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| FindError::Manifest { file, cause })?;
    let names: &[&str] = match kind {
        Kind::Tests => &["test"],
        Kind::Benchmarks => &["bench", "benchmark"],
    };
    // `npm init` writes a test script that only fails.
    let script = names.iter().find(|name| {
        package["scripts"][name].as_str().is_some_and(|text| !text.contains("no test specified"))
    });
    // A workspace keeps its lockfile at the top.
    let locked = dir
        .ancestors()
        .find_map(|folder| LOCKFILES.iter().find(|(lockfile, _)| folder.join(lockfile).is_file()));
    let manager = locked.map_or("npm", |(_, manager)| manager);
    Ok(script.map(|script| suite(Runner::Node, dir, &[manager, "run", script])))
}

fn python(kind: Kind, dir: &Path, env: &Environment) -> Option<Suite> {
    let is_test = |file: &PathBuf| {
        let stem = name(file).strip_suffix(".py").unwrap_or_default();
        stem.starts_with("test_") || stem.ends_with("_test") || stem == "tests"
    };
    let folder = ["tests", "test"].into_iter().find(|folder| dir.join(folder).is_dir());
    // Without a sign of a project here, deeper tests belong to one further down.
    let is_project = PYTHON_FILES.iter().any(|file| dir.join(file).is_file());
    let tests: Vec<_> = walk(dir, (!is_project).then_some(1))
        .chain(folder.into_iter().flat_map(|folder| walk(&dir.join(folder), None)))
        .filter(is_test)
        .collect();
    tests.first()?;

    let venv = [dir.join(".venv"), dir.join("venv")]
        .into_iter()
        .chain(env.get("VIRTUAL_ENV").map(PathBuf::from))
        .map(|venv| venv.join("bin"))
        .find(|bin| bin.join("python").is_file());
    let python = venv.as_ref().map_or("python3".into(), |bin| bin.join("python"));
    let python = python.to_string_lossy();
    let on_path = venv.is_none()
        && env.get("PATH").is_some_and(|search| {
            crate::platform::find_programs(search, "pytest").next().is_some()
        });
    // Where pytest is wanted but absent, its error says more than unittest finding nothing.
    let uses_pytest = on_path
        || venv.as_ref().is_some_and(|bin| bin.join("pytest").is_file())
        || ["pytest.ini", "conftest.py"].iter().any(|file| dir.join(file).is_file())
        || PYTHON_FILES.iter().any(|file| mentions(&dir.join(file), "pytest"));

    let mut pytest = if on_path { vec!["pytest"] } else { vec![&python, "-m", "pytest"] };
    // A project's `-q` would hide how many tests there are.
    pytest.extend(["--verbosity=0", "-rfE", "--continue-on-collection-errors"]);
    match kind {
        Kind::Tests if uses_pytest => Some(suite(Runner::Pytest, dir, &pytest)),
        Kind::Tests => {
            let mut command = vec![&python, "-m", "unittest", "discover"];
            // Discovery enters only packages.
            let plain = folder.filter(|folder| {
                let folder = dir.join(folder);
                !folder.join("__init__.py").is_file()
                    && tests.iter().any(|test| test.starts_with(&folder))
            });
            command.extend(plain.into_iter().flat_map(|folder| ["-s", folder]));
            Some(suite(Runner::Unittest, dir, &command))
        }
        Kind::Benchmarks => {
            let calls = ["benchmark(", "benchmark.pedantic(", "@benchmark"];
            let mut sources = tests.iter().filter_map(|test| read(test));
            sources.find(|source| calls.iter().any(|call| source.contains(call)))?;
            pytest.push("--benchmark-only");
            Some(suite(Runner::Pytest, dir, &pytest))
        }
    }
}

fn go(kind: Kind, dir: &Path) -> Option<Suite> {
    let is_bench =
        |file: PathBuf| name(&file).ends_with("_test.go") && mentions(&file, "func Benchmark");
    dir.join("go.mod").is_file().then_some(())?;
    let command: &[&str] = match kind {
        // Only `-v` names the tests that pass.
        Kind::Tests => &["go", "test", "-v", "./..."],
        Kind::Benchmarks if walk(dir, None).any(is_bench) => {
            &["go", "test", "-run=^$", "-bench=.", "./..."]
        }
        Kind::Benchmarks => return None,
    };
    Some(suite(Runner::Go, dir, command))
}
