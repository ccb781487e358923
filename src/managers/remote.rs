//! Where a caller on another machine is. Its paths are put under a folder that does not exist here,
//! so that none of them can mean a file of the server's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git::normalise_remote;
use super::projects::{self, PERSONAL, Place};
use super::tool::ToolError;
use crate::policy::paths;
use crate::store::{Project, ProjectId, Scope, Store, StoreError, TenantId, Tx};

const REMOTE_FOLDER: &str = "/.remote";
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteSite {
    pub machine: String,
    /// Its worktree, as that machine spells it. `None` where the caller names only a project.
    pub root: Option<PathBuf>,
    /// A name or a remote.
    pub project: Option<String>,
}

pub fn is_remote(path: &Path) -> bool {
    path.starts_with(REMOTE_FOLDER)
}

/// A remote folder as `machine:/path`, and any other as it is.
pub fn shown(dir: &str) -> String {
    let remote = dir.strip_prefix(REMOTE_FOLDER).and_then(|rest| rest.strip_prefix("/@"));
    remote.map_or(dir.into(), |rest| rest.replacen('/', ":/", 1))
}

impl RemoteSite {
    /// A client that knows only the URL names its project in each call, as `cwd`.
    pub fn named_by(&self, cwd: &str) -> Result<Option<Self>, ToolError> {
        if self.root.is_some() || self.project.is_some() || ["", "."].contains(&cwd) {
            return Ok(None);
        } else if cwd.starts_with(['/', '~', '.']) || cwd.contains('\\') {
            return Err(ToolError::argument(
                "cwd",
                "must be the project's name or its git remote, since the server does not know your machine's folders",
            ));
        }
        Ok(Some(Self { project: Some(cwd.into()), ..self.clone() }))
    }

    /// A path of that machine's, as it is known here.
    pub fn qualify(&self, path: &Path) -> PathBuf {
        let machine: String = self
            .machine
            .chars()
            .take(64)
            .map(|c| if c.is_alphanumeric() { c } else { '-' })
            .collect();
        let plain = paths::normalised(&Path::new("/").join(path));
        Path::new(REMOTE_FOLDER)
            .join(format!("@{machine}"))
            .join(plain.strip_prefix("/").unwrap_or(&plain))
    }

    pub fn root(&self) -> PathBuf {
        self.qualify(self.root.as_deref().unwrap_or(
            &Path::new("/").join(self.project.as_deref().unwrap_or(PERSONAL).replace('/', "-")),
        ))
    }

    /// What a caller in `dir` means by `text`, as it is known here.
    pub fn path(&self, field: &str, text: &str, dir: &Path) -> Result<PathBuf, ToolError> {
        let text = paths::without_file_scheme(text);
        let path = if is_remote(Path::new(&*text)) {
            paths::normalised(Path::new(&*text))
        } else if text.starts_with('/') {
            self.qualify(Path::new(&*text))
        } else {
            paths::normalised(&dir.join(&*text))
        };
        let within = if self.root.is_some() { self.qualify(Path::new("/")) } else { self.root() };
        if text.starts_with('~') || !path.starts_with(within) {
            return Err(ToolError::argument(
                field,
                "must be relative to the project's root, since the server does not know your machine's folders",
            ));
        }
        Ok(path)
    }

    /// `dir` has been qualified.
    pub async fn place(
        &self,
        store: &Store,
        tenant: TenantId,
        dir: &Path,
        cwd: Option<&str>,
    ) -> Result<Place, ToolError> {
        let root = self.root();
        let dir = cwd
            .map(|cwd| self.path("cwd", cwd, dir))
            .transpose()?
            .unwrap_or_else(|| if dir.starts_with(&root) { dir.into() } else { root.clone() });
        let name = self.project.as_deref().map_or(PERSONAL, str::trim).to_owned();
        if !dir.starts_with(&root) {
            return Err(ToolError::argument(
                "cwd",
                "is outside the project that this connection was made for",
            ));
        } else if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(ToolError::argument(
                "Evokore-Project",
                format!("must be a name or a remote, of at most {MAX_NAME_BYTES} bytes"),
            ));
        }
        let remote = normalise_remote(&name).or_else(|| {
            name.contains('/')
                .then(|| name.trim_matches('/').trim_end_matches(".git").to_lowercase())
        });
        let is_personal = name == PERSONAL;
        let alias = remote.as_ref().map_or_else(
            || if is_personal { name.clone() } else { format!("name:{name}") },
            |remote| format!("remote:{remote}"),
        );
        let scope = match store.read(|view| view.alias(tenant, &alias))? {
            Some(known) => Scope { tenant, project: known.project },
            None => {
                store.write(move |tx| register(tx, tenant, &alias, &name, remote.clone())).await?
            }
        };
        Ok(Place { scope, dir, root, in_git: !is_personal, is_personal })
    }
}

/// A name leads to the one project that has it, and otherwise to a new one.
fn register(
    tx: &mut Tx,
    tenant: TenantId,
    alias: &str,
    name: &str,
    remote: Option<String>,
) -> Result<Scope, StoreError> {
    if let Some(known) = tx.alias(tenant, alias)? {
        return Ok(Scope { tenant, project: known.project });
    }
    let scope = match projects::named(tx, tenant, name)?[..] {
        [only] if remote.is_none() => only,
        _ => {
            let scope = Scope { tenant, project: ProjectId::generate() };
            let name = remote
                .as_deref()
                .and_then(|remote| remote.rsplit('/').next())
                .unwrap_or(name)
                .into();
            tx.put_project(scope, &Project { name, remote }).map(|()| scope)?
        }
    };
    tx.put_alias(alias, scope, Vec::new()).map(|()| scope)
}
