//! Running `git` and `gh`: with a small environment, no prompt, and a deadline.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::config::{Environment, is_base_variable};

#[derive(Debug, thiserror::Error)]
pub enum RepositoryError {
    #[error("`{command}` cannot be run: {cause}")]
    Unavailable { command: String, cause: io::Error },
    #[error("`{0}` did not answer in time")]
    TimedOut(String),
    #[error("`{command}` failed: {said}")]
    Failed { command: String, code: Option<i32>, said: String },
    #[error("{} is not in a git repository", .0.display())]
    NotARepository(PathBuf),
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
}

pub(super) type Result<T, E = RepositoryError> = std::result::Result<T, E>;

/// A program that sees only `PATH` and the base variables, so no `GIT_DIR` can redirect it.
pub(super) fn command(program: &str, dir: &Path, env: &Environment) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(env.iter().filter(|(name, _)| *name == "PATH" || is_base_variable(name)));
    command.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0");
    // A partial clone would otherwise fetch what it lacks.
    command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
    command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a [`command`] prints, if it succeeds. `name` stands for it in errors.
pub(super) fn output(command: &mut Command, name: String, deadline: Instant) -> Result<String> {
    let unavailable = |cause| RepositoryError::Unavailable { command: name.clone(), cause };
    let mut child = command.spawn().map_err(unavailable)?;
    let read = [drain(child.stdout.take()), drain(child.stderr.take())];
    let [Ok(stdout), Ok(stderr)] = read.map(|pipe| pipe.recv_deadline(deadline)) else {
        let _ = child.kill();
        // One that waits for a dead disk may not end even now.
        std::thread::spawn(move || child.wait());
        return Err(RepositoryError::TimedOut(name));
    };
    let status = child.wait().map_err(unavailable)?;
    if !status.success() {
        let said = stderr.unwrap_or_default().trim().into();
        return Err(RepositoryError::Failed { command: name, code: status.code(), said });
    }
    stdout.map_err(unavailable)
}

fn drain(
    pipe: Option<impl Read + Send + 'static>,
) -> crossbeam_channel::Receiver<io::Result<String>> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let read = pipe.map(|mut pipe| pipe.read_to_end(&mut bytes)).transpose();
        sender.send(read.map(|_| String::from_utf8_lossy(&bytes).into_owned()))
    });
    receiver
}

/// `git` in one worktree. All its commands share one deadline.
#[derive(Clone)]
pub(super) struct Git<'a> {
    /// The top of the worktree, or a bare repository.
    pub root: PathBuf,
    pub git_dir: PathBuf,
    pub is_bare: bool,
    pub env: &'a Environment,
    pub deadline: Instant,
    /// Settings that override the repository's.
    overrides: Vec<(String, &'static str)>,
}

impl<'a> Git<'a> {
    pub fn open(dir: &Path, env: &'a Environment, patience: Duration) -> Result<Self> {
        let overrides = [("core.fsmonitor", "false"), ("log.showSignature", "false")];
        let mut git = Self {
            root: dir.to_owned(),
            git_dir: PathBuf::new(),
            is_bare: false,
            env,
            deadline: Instant::now() + patience,
            overrides: overrides.map(|(key, value)| (key.into(), value)).into(),
        };
        let found = match git.line(&["rev-parse", "--is-inside-work-tree", "--absolute-git-dir"]) {
            Err(RepositoryError::Failed { said, .. }) if said.contains("not a git repository") => {
                return Err(RepositoryError::NotARepository(dir.to_owned()));
            }
            found => found?,
        };
        let (is_inside, git_dir) = found.split_once('\n').unwrap_or_default();
        (git.is_bare, git.git_dir) = (is_inside != "true", git_dir.into());
        git.root = match git.is_bare {
            true => git.git_dir.clone(),
            false => git.line(&["rev-parse", "--show-toplevel"])?.into(),
        };
        git.disable_own_filters()?;
        Ok(git)
    }

    /// `git status` runs filters, and an agent may have written the repository's settings.
    fn disable_own_filters(&mut self) -> Result<()> {
        let pattern = r"^filter\..*\.(clean|process|required)$";
        let listed =
            self.ask(&["config", "-z", "--show-scope", "--name-only", "--get-regexp", pattern])?;
        let fields: Vec<_> = listed.as_deref().unwrap_or_default().split_terminator('\0').collect();
        for [scope, key] in fields.as_chunks().0 {
            if ["local", "worktree"].contains(scope) {
                self.overrides.push(((*key).into(), ""));
            }
        }
        Ok(())
    }

    /// The same in the records of another worktree, whose folder need not exist.
    pub fn in_records(&self, git_dir: &Path) -> Self {
        Self { root: git_dir.into(), git_dir: git_dir.into(), is_bare: true, ..self.clone() }
    }

    pub fn run(&self, args: &[&str]) -> Result<String> {
        let mut git = command("git", &self.root, self.env);
        if self.is_bare && self.root == self.git_dir {
            git.arg("--git-dir=.");
        }
        git.env("GIT_CONFIG_COUNT", self.overrides.len().to_string());
        for (index, (key, value)) in self.overrides.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key);
            git.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        output(git.args(args), format!("git {}", args.first().unwrap_or(&"")), self.deadline)
    }

    pub fn line(&self, args: &[&str]) -> Result<String> {
        self.run(args).map(without_line_end)
    }

    /// For a command that answers "no" by exiting with 1.
    pub fn ask(&self, args: &[&str]) -> Result<Option<String>> {
        match self.line(args) {
            Err(RepositoryError::Failed { code: Some(1), .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub fn count_commits(&self, range: &[&str]) -> Result<usize> {
        let said = self.line(&[&["rev-list", "--count"], range, &["--"]].concat())?;
        let command = "git rev-list".into();
        said.parse().map_err(|_| RepositoryError::Failed { command, code: None, said })
    }
}

fn without_line_end(mut text: String) -> String {
    text.truncate(text.strip_suffix('\n').unwrap_or(&text).len());
    text
}
