//! A workspace's plugins, each as the entry of a child that Node.js runs.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Environment, ServerEntry, check_keys, read_file};
use crate::platform;

/// Starts the name of a plugin's child.
pub const PLUGIN_PREFIX: &str = "plugin:";
const MANIFEST: &str = "plugin.json";
/// The version of EVOKORE whose plugin API this is.
const API_VERSION: [u64; 3] = [3, 1, 0];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    evokore_min_version: Option<String>,
    env: Map<String, Value>,
}

/// The files in a folder of plugins, each with what differs after a change to it.
#[derive(Clone, Debug, PartialEq)]
pub struct PluginFiles(Vec<(PathBuf, String)>);

pub fn plugins_folder(config: &Path, env: &Environment) -> PathBuf {
    config.with_file_name("").join(
        env.get("EVOKORE_PLUGINS_DIR")
            .filter(|folder| !folder.is_empty())
            .map_or("plugins", String::as_str),
    )
}

impl PluginFiles {
    pub fn find(folder: &Path) -> Self {
        let stamped = folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?.to_lowercase();
            let is_code = name.ends_with(".js") || name.ends_with(".cjs");
            let counts = name == MANIFEST || is_code && !name.starts_with('.');
            let file =
                counts.then(|| entry.path().metadata().ok())?.filter(|file| file.is_file())?;
            Some((entry.path(), platform::change_stamp(&file)))
        });
        let mut files: Vec<_> = stamped.collect();
        files.sort();
        Self(files)
    }

    /// An entry differs whenever its file or `reloads` does, so its child is started again.
    pub fn entries(
        &self,
        env: &Environment,
        reloads: u64,
    ) -> Vec<(String, Result<ServerEntry, String>)> {
        let (manifests, plugins): (Vec<_>, Vec<_>) = self.0.iter().partition(|(path, _)| {
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
        });
        let manifest =
            manifests.first().map_or(Ok(Manifest::default()), |(path, _)| read_manifest(path));
        let has_node = || {
            env.get("PATH")
                .is_some_and(|search| platform::find_programs(search, "node").next().is_some())
        };
        let entry = |path: &Path, stamp: &str| {
            let mut own = manifest.as_ref().map_err(String::clone)?.env.clone();
            has_node()
                .then_some(())
                .ok_or("plugins need Node.js, and `node` is not on the PATH")?;
            // In a variable, and in hex, so that no `${` of it is taken for a variable.
            own.insert(
                "EVOKORE_PLUGIN_HOST".into(),
                hex::encode(include_str!("../../data/plugin-host.cjs")).into(),
            );
            own.insert("EVOKORE_PLUGIN_STAMP".into(), format!("{stamp} {reloads}").into());
            let args = [
                "-e",
                "eval(Buffer.from(process.env.EVOKORE_PLUGIN_HOST, 'hex').toString())",
                "--",
                &path.to_string_lossy(),
            ];
            serde_json::from_value(json!({"command": "node", "args": args, "env": own}))
                .map_err(|error| error.to_string())
        };
        plugins
            .iter()
            .map(|(path, stamp)| {
                // `a.js` and `a.cjs` must not share a name.
                let is_js =
                    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("js"));
                let name = if is_js { path.file_stem() } else { path.file_name() };
                (
                    format!("{PLUGIN_PREFIX}{}", name.unwrap_or_default().display()),
                    entry(path, stamp),
                )
            })
            .collect()
    }
}

fn read_manifest(path: &Path) -> Result<Manifest, String> {
    let parsed = jsonc_parser::parse_to_serde_value::<Option<Value>>(
        &read_file(path)?.unwrap_or_default(),
        &Default::default(),
    );
    let manifest = parsed.map_err(|error| error.to_string()).and_then(|written| {
        let written = written.unwrap_or(json!({}));
        check_keys(&written, &["env", "evokore_min_version"])?;
        Manifest::deserialize(written).map_err(|error| error.to_string())
    });
    let manifest = manifest.map_err(|problem| format!("{}: {problem}", path.display()))?;
    let Some(wanted) = &manifest.evokore_min_version else { return Ok(manifest) };
    let numbers: Vec<u64> = wanted
        .split(|c: char| !c.is_ascii_digit())
        .filter_map(|number| number.parse().ok())
        .take(3)
        .collect();
    if numbers[..] > API_VERSION[..] {
        return Err(format!(
            "{} asks for EVOKORE {wanted}, and this is the plugin API of 3.1.0",
            path.display()
        ));
    }
    Ok(manifest)
}
