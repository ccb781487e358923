//! Branches: which is the default one, and which are merged into it.

use std::collections::HashSet;

use serde::Serialize;

use super::program::{Git, Result};
use super::worktrees::Worktree;

const LOCAL: &str = "refs/heads/";
const REMOTE: &str = "refs/remotes/";

#[derive(Clone, Debug, Serialize)]
pub struct Track {
    pub raw: String,
    pub gone: bool,
    pub ahead: usize,
    pub behind: usize,
}

impl Track {
    /// From git's `[ahead 1, behind 2]` or `[gone]`.
    fn parse(raw: &str) -> Self {
        let count = |word| {
            let mut parts = raw.trim_matches(['[', ']']).split(", ");
            parts.find_map(|part| part.strip_prefix(word)?.parse().ok()).unwrap_or(0)
        };
        Self {
            raw: raw.into(),
            gone: raw == "[gone]",
            ahead: count("ahead "),
            behind: count("behind "),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    pub name: String,
    pub upstream: String,
    pub track: Track,
    pub sha: String,
    pub current: bool,
    pub subject: String,
    pub merged_into_main: bool,
}

/// One line of `git for-each-ref`.
struct Ref<'a> {
    name: &'a str,
    id: &'a str,
    /// What a symbolic one points to.
    target: &'a str,
    branch: Option<Branch>,
}

impl<'a> Ref<'a> {
    const FORMAT: &'static str = "--format=%(refname)%00%(objectname)%00%(symref)%00%(upstream:short)\
        %00%(upstream:track)%00%(objectname:short)%00%(HEAD)%00%(contents:subject)";

    fn parse(line: &'a str) -> Option<Self> {
        let fields: Vec<_> = line.splitn(8, '\0').collect();
        let [name, id, target, upstream, track, sha, head, subject] = fields[..] else {
            return None;
        };
        let branch = name.strip_prefix(LOCAL).map(|name| Branch {
            name: name.into(),
            upstream: upstream.into(),
            track: Track::parse(track),
            sha: sha.into(),
            current: head == "*",
            subject: subject.into(),
            merged_into_main: false,
        });
        Some(Self { name, id, target, branch })
    }
}

/// The default branch. It has a commit here, on the remote, or both.
pub(super) struct Main {
    pub name: String,
    /// The local branch if there is one, else the remote's.
    pub ref_name: String,
    pub head: String,
    pub remote_head: Option<String>,
}

impl Main {
    fn find(git: &Git, refs: &[Ref], worktrees: &[Worktree]) -> Result<Option<Self>> {
        let remotes =
            || refs.iter().filter_map(|at| at.name.strip_prefix(REMOTE)?.split('/').next());
        let remote =
            remotes().find(|name| *name == "origin").or(remotes().next()).unwrap_or("origin");
        let prefix = format!("{REMOTE}{remote}/");
        let find = |prefix: &str, name: &str| {
            refs.iter().find(|at| at.name.strip_prefix(prefix) == Some(name))
        };
        let named = |name: &str| {
            let (local, on_remote) = (find(LOCAL, name), find(&prefix, name));
            Some(Self {
                name: name.into(),
                ref_name: if local.is_some() { name.into() } else { format!("{remote}/{name}") },
                head: local.or(on_remote)?.id.into(),
                remote_head: on_remote.map(|at| at.id.into()),
            })
        };
        let declared = find(&prefix, "HEAD").and_then(|head| head.target.strip_prefix(&prefix));
        if let Some(main) = declared.into_iter().chain(["main", "master"]).find_map(named) {
            return Ok(Some(main));
        }
        let configured = git.ask(&["config", "--get", "init.defaultBranch"])?;
        let checked_out = worktrees.first().map(|main| main.branch.as_str());
        let mut guesses =
            configured.as_deref().into_iter().chain(["trunk", "develop"]).chain(checked_out);
        let locals: Vec<_> = refs.iter().filter_map(|at| at.name.strip_prefix(LOCAL)).collect();
        Ok(guesses.find_map(named).or_else(|| named(locals.first().filter(|_| locals.len() == 1)?)))
    }

    /// Work is merged once either of these has it.
    pub fn heads(&self) -> impl Iterator<Item = &str> {
        [self.head.as_str()].into_iter().chain(self.remote_head.as_deref())
    }
}

pub(super) struct Branches {
    pub main: Option<Main>,
    pub local: Vec<Branch>,
    /// As `origin/name`, without the default branch.
    pub merged_remote: Vec<String>,
}

impl Branches {
    pub fn read(git: &Git, worktrees: &[Worktree]) -> Result<Self> {
        let listed = git.run(&["for-each-ref", Ref::FORMAT, LOCAL, REMOTE])?;
        let refs: Vec<_> = listed.lines().filter_map(Ref::parse).collect();
        let main = Main::find(git, &refs, worktrees)?;
        let mut merged = String::new();
        if let Some(main) = &main {
            let mut args = vec!["for-each-ref", "--format=%(refname)"];
            args.extend(main.heads().flat_map(|head| ["--merged", head]).chain([LOCAL, REMOTE]));
            merged = git.run(&args)?;
        }
        let merged: HashSet<_> = merged.lines().collect();
        let (mut local, mut merged_remote) = (Vec::new(), Vec::new());
        for Ref { name, target, branch, .. } in refs {
            let merged_into_main = merged.contains(name);
            local.extend(branch.map(|branch| Branch { merged_into_main, ..branch }));
            let is_topic = |name: &&str| {
                name.split_once('/')
                    .zip(main.as_ref())
                    .is_some_and(|((_, own), main)| own != main.name)
            };
            let topic = name.strip_prefix(REMOTE).filter(is_topic);
            merged_remote
                .extend(topic.filter(|_| merged_into_main && target.is_empty()).map(Into::into));
        }
        Ok(Self { main, local, merged_remote })
    }

    pub fn is_main(&self, name: &str) -> bool {
        self.main.as_ref().is_some_and(|main| main.name == name)
    }
}
