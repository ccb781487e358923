//! The settings in EVOKORE's own folder. What the user has here already is never replaced.

use std::path::Path;

use super::Import;
use crate::config::{self, SettingsFile};
use crate::policy::guard::FILE_NAME;

const CONFIG: &str = "mcp.config.json";
const BESIDE: [&str; 4] = ["permissions.yml", FILE_NAME, ".env", "voices.json"];
const FOLDERS: [&str; 2] = ["SKILLS", "plugins"];
const SECTIONS: [&str; 3] = ["discovery", "webhooks", "skillRegistries"];

pub(super) fn is_one(folder: &Path) -> bool {
    [CONFIG, BESIDE[0], BESIDE[1]].iter().any(|name| folder.join(name).is_file())
}

impl Import<'_> {
    pub(super) fn installation(&mut self, folder: &Path) -> anyhow::Result<()> {
        let ours = self.context.config_path();
        for name in BESIDE {
            let to = ours.with_file_name(name);
            match (config::read_file(&folder.join(name)), config::read_file(&to)) {
                (Err(error), _) | (_, Err(error)) => self.fail(&folder.join(name), error),
                (Ok(None), _) => {}
                (Ok(Some(text)), Ok(None)) => {
                    config::write_file(&to, &text)?;
                    self.counts.settings += 1;
                }
                (theirs, ours) if theirs == ours => self.counts.already_there += 1,
                _ => self.skip(&format!("{name}, since you have another"), 1),
            }
        }
        for from in FOLDERS.map(|name| folder.join(name)).iter().filter(|from| from.is_dir()) {
            if let Err(error) = self.copy_new(folder, from, &ours.with_file_name("")) {
                self.fail(from, error.to_string());
            }
        }
        if let Err(error) = self.config(folder, &ours) {
            self.fail(&folder.join(CONFIG), error);
        }
        Ok(())
    }

    /// Copies the files under `from` that `ours` lacks, to where they stand within `theirs`.
    fn copy_new(&mut self, theirs: &Path, from: &Path, ours: &Path) -> anyhow::Result<()> {
        for entry in ignore::WalkBuilder::new(from).standard_filters(false).build() {
            let file = entry?.into_path();
            let to = ours.join(file.strip_prefix(theirs)?);
            if !file.is_file() {
                std::fs::create_dir_all(&to)?;
            } else if to.exists() {
                self.counts.already_there += 1;
            } else {
                std::fs::copy(&file, &to)?;
                self.counts.settings += 1;
            }
        }
        Ok(())
    }

    fn config(&mut self, folder: &Path, path: &Path) -> Result<(), String> {
        let (theirs, mut ours, before) = (
            SettingsFile::open(&folder.join(CONFIG))?,
            SettingsFile::open(path)?,
            self.counts.settings,
        );
        for (name, mut entry) in theirs.servers() {
            // EVOKORE ran in its own folder, so that is where relative paths start.
            let words = entry["args"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&entry["command"]])
                .filter_map(|word| word.as_str());
            let is_relative = words.into_iter().any(|word| {
                word.contains(['/', '.']) && !word.starts_with('/') && folder.join(word).exists()
            });
            if entry["cwd"]
                .as_str()
                .map_or(is_relative, |cwd| !cwd.starts_with("${") && !cwd.starts_with('~'))
            {
                entry["cwd"] = folder
                    .join(entry["cwd"].as_str().unwrap_or_default())
                    .to_string_lossy()
                    .trim_end_matches('/')
                    .into();
            }
            match ours.servers().get(&name) {
                None => ours.add_server(&name, &entry).map(|()| self.counts.settings += 1)?,
                Some(same) if *same == entry => self.counts.already_there += 1,
                Some(_) => self.skip("servers whose names you use for others", 1),
            }
        }
        for name in SECTIONS {
            if let Some(section) = theirs.value().get(name).filter(|_| ours.value()[name].is_null())
            {
                ours.set(&[name], section).map(|()| self.counts.settings += 1)?;
            }
        }
        if self.counts.settings > before { ours.save() } else { Ok(()) }
    }
}
