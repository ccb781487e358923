//! A config file and the files beside it, read again whenever one has changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::{self, ConfigFile, Environment};
use crate::platform;
use crate::policy::permissions::Permissions;

pub fn permissions_path(config: &Path) -> PathBuf {
    config.with_file_name("permissions.yml")
}

pub(super) struct Workspace {
    pub path: String,
    stamps: [Option<String>; 4],
    pub exists: bool,
    /// The last good version of the file, and of each entry.
    pub config: ConfigFile,
    pub config_error: Option<String>,
    pub dotenv: Environment,
    /// A broken file refuses all calls; no earlier version stands in for it.
    pub permissions: Result<Permissions, String>,
}

#[derive(Default)]
pub(super) struct Workspaces(Mutex<HashMap<PathBuf, Arc<Workspace>>>);

impl Workspaces {
    /// Looks at the files on every call, so that an edit binds the very next one.
    pub fn current(&self, config: &Path) -> Arc<Workspace> {
        let files = [config.to_owned(), permissions_path(config), config.with_file_name(".env")];
        // A policy under the other ending must not be passed over in silence.
        let misnamed = files[1].with_extension("yaml");
        let stamps = [&files[0], &files[1], &files[2], &misnamed].map(|file| {
            file.symlink_metadata()
                .map(|own| if own.is_symlink() { file.metadata().unwrap_or(own) } else { own })
                .ok()
                .as_ref()
                .map(platform::change_stamp)
        });
        let mut known = self.0.lock();
        let previous = known.get(config);
        if let Some(unchanged) = previous.filter(|previous| previous.stamps == stamps) {
            return Arc::clone(unchanged);
        }
        let workspace =
            Arc::new(Workspace::load(&files, stamps, previous.map(|previous| &**previous)));
        known.insert(config.to_owned(), Arc::clone(&workspace));
        workspace
    }
}

impl Workspace {
    fn load(
        [config, permissions, dotenv]: &[PathBuf; 3],
        stamps: [Option<String>; 4],
        previous: Option<&Self>,
    ) -> Self {
        let path = config.to_string_lossy().into_owned();
        let read = |file| config::read_file(file).map(Option::unwrap_or_default);
        let mut errors = Vec::new();
        let mut file =
            read(config).and_then(|text| ConfigFile::parse(&path, &text)).unwrap_or_else(|error| {
                errors.push(error);
                previous.map(|previous| previous.config.clone()).unwrap_or_default()
            });
        for (name, entry) in &mut file.servers {
            let last_good =
                previous.and_then(|previous| previous.config.servers.get(name)?.clone().ok());
            if let Some(last_good) = last_good.filter(|_| entry.is_err()) {
                errors.extend(std::mem::replace(entry, Ok(last_good)).err());
            }
        }
        let parsed = |text: String| {
            Permissions::parse(&text).map_err(|error| format!("{}: {error}", permissions.display()))
        };
        // `.env` can set the role, so failing to read it is failing to read the policy.
        let dotenv = read(dotenv).map(|text| config::parse_dotenv(&text));
        Self {
            exists: stamps[0].is_some(),
            permissions: match stamps[3] {
                Some(_) => Err(format!(
                    "permissions.yaml beside {path} is not read; name it permissions.yml"
                )),
                None => dotenv.clone().and_then(|_| read(permissions)).and_then(parsed),
            },
            dotenv: dotenv.unwrap_or_default(),
            config_error: (!errors.is_empty()).then(|| errors.join("; ")),
            config: file,
            path,
            stamps,
        }
    }
}
