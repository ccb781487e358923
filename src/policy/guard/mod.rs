//! The guard: a verdict on what an agent is about to do, with neither the server nor the store.

mod argv;
mod expression;
pub mod matcher;
mod own;
mod places;
mod rules;
mod searches;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::matcher::fits;
pub use self::own::Own;
pub use self::rules::{FILE_NAME, Rule, Rules};
use super::shell::{self, Access, Command, Hazard, Machine, Scene, Script, Touch};
use crate::config::Environment;

const MAX_SUBJECT_BYTES: usize = 200;
/// For looking at the disk. A host lets a command run if its hook takes too long.
const DISK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    #[serde(alias = "off")]
    Allow,
    #[serde(alias = "warn")]
    Ask,
    #[serde(alias = "block")]
    Deny,
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub verdict: Level,
    pub reason: String,
    pub instead: String,
    /// The command or path that it is about.
    pub subject: String,
}

impl Finding {
    pub fn message(&self) -> String {
        let Self { rule, reason, instead, subject, .. } = self;
        let subject = if subject.is_empty() { String::new() } else { format!(" on `{subject}`") };
        format!("evokore guard, rule {rule}{subject}: {reason} {instead}").trim_end().into()
    }
}

/// A file or folder that would be touched.
#[derive(Clone, Debug)]
pub struct Target {
    pub access: Access,
    pub is_tree: bool,
    pub is_glob: bool,
    pub is_local: bool,
    /// With links followed.
    pub path: PathBuf,
    spelt: PathBuf,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The strictest first.
    pub findings: Vec<Finding>,
    pub targets: Vec<Target>,
}

pub struct Guard<'a> {
    pub rules: &'a Rules<'a>,
    /// Where the action starts. Like the others, it is a real path.
    pub dir: &'a Path,
    /// The project, if there is one.
    pub root: Option<&'a Path>,
    pub user_home: Option<&'a Path>,
    pub env: &'a Environment,
    pub own: &'a Own,
    /// With a halt in force: what is said of it.
    pub halt: Option<&'a str>,
}

impl Access {
    /// Whether a rule against `self` also forbids `done`.
    fn covers(self, done: Self) -> bool {
        match self {
            Self::Write => matches!(done, Self::Write | Self::Replace),
            Self::Delete => matches!(done, Self::Delete | Self::Move),
            _ => self == done,
        }
    }
}

impl Hazard {
    pub fn rule(self) -> &'static str {
        match self {
            Self::RunsDownload => "download-run",
            Self::RunsHiddenCode => "hidden-code",
            Self::ReverseShell => "reverse-shell",
            Self::ForkBomb => "fork-bomb",
            Self::ShowsSecret => "secret-show",
            Self::SendsSecret => "secret-send",
            Self::ChangesOwnPolicy => "own-commands",
            Self::Unclear | Self::TooComplex => "unclear",
        }
    }
}

/// The findings so far, each rule once.
struct Findings<'a> {
    rules: &'a Rules<'a>,
    found: Vec<Finding>,
}

impl Findings<'_> {
    fn add(&mut self, rule: &Rule, verdict: Level, subject: impl FnOnce() -> String) {
        if verdict > Level::Allow
            && !self.found.iter().any(|found| found.rule == *rule.id && found.verdict >= verdict)
        {
            let mut subject = subject().replace(shell::UNKNOWN, "$");
            if subject.len() > MAX_SUBJECT_BYTES {
                subject.replace_range(subject.floor_char_boundary(MAX_SUBJECT_BYTES).., "…");
            }
            let [rule, reason, instead] =
                [&rule.id, &rule.reason, &rule.instead].map(|text| text.trim().to_owned());
            self.found.push(Finding { rule, verdict, reason, instead, subject });
        }
    }

    fn add_named(&mut self, id: &str, subject: impl FnOnce() -> String) {
        if let Some(rule) = self.rules.rules.iter().find(|rule| *rule.id == *id) {
            self.add(rule, rule.level(), subject);
        }
    }

    fn add_fixed(&mut self, rule: &str, verdict: Level, reason: String) {
        self.found.push(Finding {
            rule: rule.into(),
            verdict,
            reason,
            instead: String::new(),
            subject: String::new(),
        });
    }
}

impl Guard<'_> {
    pub fn analyse(&self, command: &str) -> Script {
        shell::analyse(
            command,
            Scene { dir: self.dir, root: self.root, user_home: self.user_home, env: self.env },
        )
    }

    /// `script` is the analysis of `source`.
    pub fn judge_script(&self, source: &str, script: &Script) -> Verdict {
        let (mut findings, mut targets) =
            (Findings { rules: self.rules, found: Vec::new() }, Vec::new());
        let is_allowed = |command: &Command| {
            self.rules.allow.iter().any(|pattern| matcher::matches(pattern, command))
        };
        let mut patience = DISK_PATIENCE;
        for command in
            script.commands.iter().filter(|command| command.machine != Machine::Throwaway)
        {
            let is_exempt = is_allowed(command);
            self.match_command(command, is_exempt, &mut findings);
            let started = Instant::now();
            let in_time = || started.elapsed() < patience;
            let touches = command.touches.iter().take_while(|_| in_time());
            for target in
                touches.flat_map(|touch| self.targets(command, touch)).take_while(|_| in_time())
            {
                self.match_target(&target, command, script, is_exempt, &mut findings);
                targets.push(target);
            }
            if let Some(file) =
                (in_time() && !is_exempt).then(|| searches::exposed(command)).flatten()
            {
                findings.add_named("secret-search", || {
                    super::paths::shown(
                        &super::paths::normalised(&file),
                        self.root.unwrap_or(Path::new("")),
                    )
                });
            }
            patience = patience.saturating_sub(started.elapsed());
        }
        if patience.is_zero() {
            findings.add_named(Hazard::TooComplex.rule(), String::new);
        }
        for (hazard, text) in &script.hazards {
            if *hazard != Hazard::Unclear || self.might_destroy(text) {
                findings.add_named(hazard.rule(), || text.clone());
            }
        }
        self.match_patterns(source, script, script.commands.iter().any(is_allowed), &mut findings);
        let only_reads = |command: &Command| {
            command.is_wrapper
                || self.rules.reads.iter().any(|read| matcher::matches(read, command))
        };
        let changes = script.hazards.iter().any(|(hazard, _)| *hazard == Hazard::Unclear)
            || self.halt.is_some() && !script.commands.iter().all(only_reads);
        self.conclude(findings, targets, changes)
    }

    /// For a tool that names its files. `may_change` is for one that could also do anything else.
    pub fn judge_touches(&self, touches: &[Touch], may_change: bool) -> Verdict {
        let (mut findings, script) =
            (Findings { rules: self.rules, found: Vec::new() }, Script::default());
        let command = Command { dir: Some(self.dir.to_owned()), ..Command::default() };
        let targets: Vec<_> =
            touches.iter().flat_map(|touch| self.targets(&command, touch)).collect();
        targets
            .iter()
            .for_each(|target| self.match_target(target, &command, &script, false, &mut findings));
        self.conclude(findings, targets, may_change)
    }

    /// The output patterns that a tool's result matches.
    pub fn injections(&self, output: &str) -> Vec<Finding> {
        let (mut findings, lower) =
            (Findings { rules: self.rules, found: Vec::new() }, output.to_ascii_lowercase());
        for rule in &self.rules.output_patterns {
            if rule
                .pattern
                .as_ref()
                .is_some_and(|pattern| pattern.is_found(output, lower.as_bytes(), |_| true))
            {
                findings.add(rule, rule.level(), String::new);
            }
        }
        findings.found
    }

    fn conclude(&self, mut findings: Findings, targets: Vec<Target>, changes: bool) -> Verdict {
        let writes =
            |target: &Target| target.access != Access::Read && !target.spelt.starts_with("/dev");
        if let Some(halt) = self.halt.filter(|_| changes || targets.iter().any(writes)) {
            findings.found.clear();
            findings.add_fixed("halt", Level::Deny, halt.into());
        }
        if let Some(fault) = &self.rules.broken {
            findings.add_fixed(
                "broken-rules",
                Level::Ask,
                format!("Everything asks until a person mends the rules: {fault}"),
            );
        }
        findings.found.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
        Verdict { findings: findings.found, targets }
    }

    fn is_in_force(&self, rule: &Rule, is_exempt: bool) -> bool {
        let is_lifted = rule
            .env_override
            .as_ref()
            .and_then(|name| self.env.get(name))
            .is_some_and(|value| value == "true");
        !is_lifted && (!is_exempt || rule.is_local || rule.id.starts_with("own-"))
    }

    fn match_command(&self, command: &Command, is_exempt: bool, findings: &mut Findings) {
        if command.program.is_empty() || matcher::is_rehearsal(command) {
            return;
        }
        for rule in self.rules.rules.iter().filter(|rule| self.is_in_force(rule, is_exempt)) {
            let plain = rule
                .commands
                .iter()
                .any(|pattern| matcher::matches(pattern, command))
                .then(|| rule.level());
            let lease_level = rule.warn_severity.unwrap_or(Level::Ask);
            if let Some(level) = plain
                .or_else(|| rule.argv_match.as_ref()?.judge(command, rule.level(), lease_level))
            {
                findings.add(rule, level, || command.text());
            }
        }
    }

    fn match_target(
        &self,
        target: &Target,
        command: &Command,
        script: &Script,
        is_exempt: bool,
        findings: &mut Findings,
    ) {
        let subject = || super::paths::shown(&target.path, self.root.unwrap_or(Path::new("")));
        if target.is_local && self.own.is_touched(&target.path, target.access, target.is_tree) {
            findings.add_named("own-files", subject);
        }
        let spellings = [target.path.clone(), super::paths::normalised(&target.spelt)];
        let spellings = &spellings[..if spellings[0] == spellings[1] { 1 } else { 2 }];
        for rule in self
            .rules
            .rules
            .iter()
            .filter(|rule| !rule.paths.is_empty() && self.is_in_force(rule, is_exempt))
        {
            let forbids = rule.access.is_empty()
                || rule.access.iter().any(|access| access.covers(target.access));
            let names = |path: &PathBuf| {
                self.may_be_listed(&rule.paths, path) && !self.is_listed(&rule.except, path)
            };
            if forbids
                && (spellings.iter().any(names) || self.holds_listed(rule, target))
                && !self.is_excused(rule, target, command)
            {
                findings.add(rule, rule.level(), subject);
            }
        }
        if let Some(id) = self.loss(target, script).filter(|_| !is_exempt) {
            findings.add_named(id, subject);
        }
    }

    /// Whether a folder that goes as a whole has something in it that the rule names.
    fn holds_listed(&self, rule: &Rule, target: &Target) -> bool {
        let is_taken = matches!(target.access, Access::Delete | Access::Move)
            || Some(&*target.path) == self.user_home;
        let holds = |entry: &rules::Text| {
            let entry = entry.trim_start_matches("~/");
            let tails = std::iter::once(entry).chain(
                entry
                    .split_once('/')
                    .filter(|(folder, _)| target.path.ends_with(folder))
                    .map(|(_, rest)| rest),
            );
            tails
                .filter(|tail| !tail.is_empty() && !tail.starts_with('/'))
                .any(|tail| target.path.join(tail).exists())
        };
        target.is_tree
            && target.is_local
            && is_taken
            && !self.is_disposable(&target.path)
            && rule.paths.iter().any(holds)
    }

    /// The cases in which the built-in rules on paths have nothing to protect.
    fn is_excused(&self, rule: &Rule, target: &Target, command: &Command) -> bool {
        match &*rule.id {
            "secret-read" => {
                command.sets_variables && target.path.to_string_lossy().contains(".env")
                    || target.is_local && target.path.is_dir() && !target.is_tree
            }
            "database-file" if target.access == Access::Move => true,
            "secret-loss" | "database-file" => {
                target.is_local
                    && (self.is_disposable(&target.path)
                        || self.is_scratch(target)
                        || self.root.is_some_and(|root| target.path.starts_with(root))
                            && !target.path.exists())
            }
            "system-files" => {
                target.is_local && self.root.is_some_and(|root| target.path.starts_with(root))
                    || self.is_scratch(target)
            }
            _ => false,
        }
    }

    /// A regular expression is tried on the source outside its prose, and on each command that would run.
    fn match_patterns(
        &self,
        source: &str,
        script: &Script,
        is_exempt: bool,
        findings: &mut Findings,
    ) {
        let mut rules = self
            .rules
            .rules
            .iter()
            .filter(|rule| rule.pattern.is_some() && self.is_in_force(rule, is_exempt))
            .peekable();
        let commands = script
            .commands
            .iter()
            .filter(|command| !command.only_mentions() && !command.is_wrapper);
        let texts: Vec<_> =
            commands.take_while(|_| rules.peek().is_some()).map(Command::text).collect();
        let texts: Vec<_> = [source]
            .into_iter()
            .chain(texts.iter().map(String::as_str))
            .map(|text| (text, text.to_ascii_lowercase()))
            .collect();
        for rule in rules {
            let found = texts.iter().enumerate().find(|(number, (text, lower))| {
                let counts =
                    |at| *number > 0 || !script.prose.iter().any(|prose| prose.contains(&at));
                rule.pattern
                    .as_ref()
                    .is_some_and(|pattern| pattern.is_found(text, lower.as_bytes(), counts))
            });
            found
                .into_iter()
                .for_each(|(_, (text, _))| findings.add(rule, rule.level(), || (*text).into()));
        }
    }

    fn might_destroy(&self, text: &str) -> bool {
        let mut words = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
        words
            .any(|word| self.rules.destructive_words.iter().any(|known| matcher::fits(known, word)))
    }
}
