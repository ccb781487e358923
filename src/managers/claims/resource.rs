//! Resolving a resource, however it is spelt, to the patterns that it covers.
//!
//! A path has two footprints: relative to its worktree in its project, so that claims conflict
//! across worktrees and clones, and absolute, so that they conflict across nested projects.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::managers::git;
use crate::managers::tool::{Call, ToolError};
use crate::platform;
use crate::policy::paths;
use crate::policy::pattern::{self, Name, Pattern};
pub(super) use crate::store::Resource;
use crate::store::{Claim, Footprint, Scope, StoreError};

const MAX_RESOURCE_BYTES: usize = 4096;
/// For one call, after braces are expanded.
const MAX_PATHS: usize = 2000;
/// A glob is compared with many more claims than a path is, so it counts as this many paths.
const GLOB_WEIGHT: usize = 7;

/// Resolves `resource` or `resources`, dropping repeats.
pub async fn resolve_all(
    call: &Call,
    resource: Option<String>,
    resources: Vec<String>,
) -> Result<Vec<Resource>, ToolError> {
    let field = if resources.is_empty() { "resource" } else { "resources" };
    let resource = resource.filter(|text| !text.is_empty() || resources.is_empty());
    let (mut resolved, mut room) = (Vec::<Resource>::new(), MAX_PATHS);
    for text in resource.iter().chain(&resources) {
        let resource = resolve(call, field, text, &mut room).await?;
        if resolved.iter().all(|other| other.identity != resource.identity) {
            resolved.push(resource);
        }
    }
    if resolved.is_empty() {
        return Err(ToolError::argument(
            field,
            "or `resources` is needed: a path, directory or glob",
        ));
    }
    Ok(resolved)
}

async fn resolve(
    call: &Call,
    field: &str,
    text: &str,
    room: &mut usize,
) -> Result<Resource, ToolError> {
    let refuse = |problem: String| ToolError::argument(field, problem);
    if text.trim().is_empty() || text.contains('\0') {
        return Err(refuse("is empty or holds a NUL; give a path, directory or glob".into()));
    }
    if text.len() > MAX_RESOURCE_BYTES {
        return Err(refuse(format!(
            "is over {MAX_RESOURCE_BYTES} bytes; claim a directory or a glob"
        )));
    }
    let text = without_position(text.trim(), call);
    let opaque = opaque_name(text);
    let text = paths::without_file_scheme(text);
    let alternatives = match opaque {
        Some(_) => Vec::new(),
        None => pattern::expand_braces(&text)
            .map_err(|error| refuse(format!("is too wide: {error}")))?,
    };
    let weight = |text: &String| if text.contains(['*', '?', '[']) { GLOB_WEIGHT } else { 1 };
    *room = room.checked_sub(alternatives.iter().map(weight).sum::<usize>().max(1)).ok_or_else(|| {
        refuse(format!("names more than {MAX_PATHS} paths, or a seventh as many globs; claim a directory or a wider glob"))
    })?;
    if let Some(name) = opaque {
        let pattern = format!("name/{}", hex::encode(&name));
        let footprints = vec![footprint(call.place.scope.global(), pattern)];
        return Ok(Resource { shown: name.clone(), path: None, identity: name, footprints });
    }

    let walk = |text: &str| {
        // Whether another machine's path is a folder cannot be seen, so it is claimed as one.
        let text = match call.remote_site() {
            Some(site) => &format!(
                "{}{}",
                site.path(field, text, &call.place.dir)?.display(),
                if text.contains(['*', '?']) && !text.ends_with('/') { "" } else { "/" }
            ),
            None => text,
        };
        Target::walk(text, call).map_err(|problem| refuse(problem.into()))
    };
    let (mut footprints, mut identities) = (Vec::new(), Vec::new());
    for alternative in &alternatives {
        identities.push(walk(alternative)?.add_footprints(call, &mut footprints).await?);
    }
    identities.sort_unstable();
    identities.dedup();
    let path = walk(&text)?.path();
    let mut shown = paths::shown(&path, &call.place.root);
    shown.extend((text.ends_with('/') && !shown.ends_with('/')).then_some('/'));
    let path = Some(path.to_string_lossy().into_owned());
    Ok(Resource { shown, path, identity: identities.join("\0"), footprints })
}

/// Agents cite a file as `src/a.rs:10`, which means the file.
fn without_position<'a>(text: &'a str, call: &Call) -> &'a str {
    let is_number = |text: &str| {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b":-".contains(&byte))
    };
    let is_file = |path: &str| {
        call.remote_site().map_or_else(
            || paths::resolve(path, &call.place.dir, call.caller.user_home.as_deref()).is_file(),
            |_| path.contains(['.', '/']) && !path.contains(':'),
        )
    };
    let cited = text
        .split_once(':')
        .filter(|(path, position)| is_number(position) && is_file(path) && !is_file(text));
    cited.map_or(text, |(path, _)| path)
}

/// `scheme:name`, for any scheme but `file`, with the scheme in lower case.
fn opaque_name(text: &str) -> Option<String> {
    let (scheme, name) = text.split_once(':')?;
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    let scheme = scheme.to_ascii_lowercase();
    (is_scheme && scheme != "file").then(|| format!("{scheme}:{name}"))
}

/// A real path, and the names from the first wildcard on.
struct Target {
    real: PathBuf,
    /// The same path by way of the last link in it. A claim on the link's folder covers that.
    linked: Option<PathBuf>,
    wild: Vec<String>,
    is_folder: bool,
}

impl Target {
    fn walk(text: &str, call: &Call) -> Result<Self, &'static str> {
        let (start, rest) =
            paths::split_start(text, &call.place.dir, call.caller.user_home.as_deref());
        let (mut real, mut linked, mut wild) = (start.to_owned(), None::<PathBuf>, Vec::new());
        for source in rest.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let name = Name::parse(source);
            // A file that is really named `[id].tsx` is meant, not the glob.
            let exists = || !source.contains('*') && real.join(source).symlink_metadata().is_ok();
            let literal = if name.literal() != Some(source) && exists() {
                Some(source)
            } else {
                name.literal()
            };
            let escapes_a_letter = source
                .replace(r"\\", "")
                .split('\\')
                .skip(1)
                .any(|rest| rest.starts_with(char::is_alphanumeric));
            if escapes_a_letter && literal != Some(source) {
                return Err("has a `\\` before a letter; separate folders with `/`");
            }
            match literal.filter(|_| wild.is_empty()) {
                Some("..") => (_, linked) = (real.pop(), None),
                Some(literal) => {
                    let spelt = real.join(literal);
                    let is_link = paths::descend(&mut real, Path::new(literal));
                    linked =
                        if is_link { Some(spelt) } else { linked.map(|link| link.join(literal)) };
                }
                None if source != ".." => wild.push(source.to_owned()),
                None if wild.pop().is_some_and(|name| name == "**") => {
                    return Err("has `..` after `**`, which could lead anywhere; name the folder");
                }
                None => {}
            }
        }
        let is_folder = text.ends_with('/') || (wild.is_empty() && may_be_folder(&real));
        Ok(Self { real, linked, wild, is_folder })
    }

    fn path(&self) -> PathBuf {
        self.wild.iter().fold(self.real.clone(), |path, name| path.join(name))
    }

    fn pattern(&self, start: &Path) -> String {
        let start = pattern::escape(&start.to_string_lossy()).into_owned();
        let names = std::iter::once(start).chain(self.wild.iter().cloned());
        names.collect::<Vec<_>>().join("/") + if self.is_folder { "/" } else { "" }
    }

    /// Returns what identifies the target, whether or not it exists.
    async fn add_footprints(
        &self,
        call: &Call,
        footprints: &mut Vec<Footprint>,
    ) -> Result<String, StoreError> {
        for path in self.linked.iter().chain([&self.real]) {
            footprints
                .push(footprint(call.place.scope.global(), format!("file{}", self.pattern(path))));
        }
        let own = call
            .remote_site()
            .map(|_| &*call.place.root)
            .filter(|root| call.place.in_git && self.real.starts_with(root));
        let Some(root) =
            own.or_else(|| git::worktree_of(&self.real, call.caller.user_home.as_deref()))
        else {
            return Ok(fold(&self.path().to_string_lossy()));
        };
        let scope = match root == call.place.root && call.place.in_git {
            true => call.place.scope,
            false => call.services.projects.place(&call.caller, root, true).await?.scope,
        };
        footprints.push(footprint(scope, self.pattern(Path::new(&paths::shown(&self.real, root)))));
        Ok(format!("{}/{}", scope.project, fold(&paths::shown(&self.path(), root))))
    }
}

/// A name with no dot that does not exist yet may become a folder, so it is claimed as one.
fn may_be_folder(path: &Path) -> bool {
    let undotted = || path.file_name().is_none_or(|name| !name.to_string_lossy().contains('.'));
    path.metadata().map_or_else(|_| undotted(), |found| found.is_dir())
}

pub(super) fn fold(text: &str) -> String {
    if platform::FOLDS_CASE {
        text.nfc().flat_map(char::to_lowercase).collect()
    } else {
        text.into()
    }
}

fn footprint(scope: Scope, pattern: String) -> Footprint {
    let pattern = fold(&pattern);
    Footprint { scope, anchor: Pattern::parse(&pattern).anchor(), pattern }
}

fn meet(ours: &Footprint, theirs: &Footprint) -> bool {
    let related =
        ours.anchor.starts_with(&theirs.anchor) || theirs.anchor.starts_with(&ours.anchor);
    ours.scope == theirs.scope
        && related
        && Pattern::parse(&ours.pattern).overlaps(&Pattern::parse(&theirs.pattern))
}

impl Resource {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.footprints.iter().any(|ours| other.footprints.iter().any(|theirs| meet(ours, theirs)))
    }

    /// Whether they meet in the very same files, and not only in copies of them.
    pub fn shares_worktree(&self, claim: &Claim) -> bool {
        let mut absolute = self.footprints.iter().filter(|ours| ours.scope.is_global());
        absolute.any(|ours| claim.footprints.iter().any(|theirs| meet(ours, theirs)))
    }
}
