//! Keeping a child's catalogue current, in the store and for its clients.

use std::collections::HashSet;
use std::time::Duration;

use super::Slot;
use crate::platform;
use crate::proxy::catalogue;
use crate::proxy::child::Child;
use crate::proxy::client::TOOLS_CHANGED;
use crate::proxy::peer::ChildError;
use crate::store::{StoredCatalogue, Time};

/// A child that is never called is started to list its tools again after this long.
const CATALOGUE_LIFE: Duration = Duration::from_secs(24 * 3600);

impl Slot {
    /// A hash of what its tools can depend on: what it is told of its client, and the files that
    /// it is started from, which an upgrade changes.
    fn circumstances(&self) -> String {
        let files = self.spec.launch.iter().flat_map(|launch| {
            let dir = self.dir.join(launch.cwd.clone().unwrap_or_default());
            let on_path = launch
                .env
                .get("PATH")
                .into_iter()
                .flat_map(std::env::split_paths)
                .map(|folder| folder.join(&launch.target));
            on_path.chain(
                [&launch.target].into_iter().chain(&launch.args).map(move |word| dir.join(word)),
            )
        });
        let stamps = files
            .filter_map(|file| file.metadata().ok().filter(|file| file.is_file()))
            .map(|file| platform::change_stamp(&file));
        blake3::hash(stamps.chain([self.audience.to_string()]).collect::<String>().as_bytes())
            .to_hex()[..16]
            .into()
    }

    /// Whether its tools cannot be listed well without starting it.
    pub(in crate::proxy) fn needs_listing(&self) -> bool {
        let is_current = |stored: &StoredCatalogue| {
            stored.circumstances == self.circumstances()
                && Time::now().since(stored.listed_at) < CATALOGUE_LIFE
        };
        !self.state.lock().stored.as_ref().is_some_and(is_current)
    }

    pub(super) fn tools_are_stale(&self) -> bool {
        let state = self.state.lock();
        state.heeded < state.announced
    }

    pub(super) async fn list_tools(&self, child: &Child) -> Result<(), ChildError> {
        let announced = self.state.lock().announced;
        let (tools, warning) = match child.list("tools/list", "tools").await {
            Err(ChildError::Answered(_)) if child.capabilities.get("tools").is_none() => {
                Default::default()
            }
            listed => listed?,
        };
        let mut names = HashSet::new();
        let tools = tools.into_iter().map(|tool| tool.get().to_owned());
        let mut fresh = StoredCatalogue {
            config: self.spec.config.clone(),
            server: self.name().into(),
            entry: self.spec.entry.clone(),
            circumstances: self.circumstances(),
            listed_at: Time::now(),
            capabilities: child.capabilities.to_string(),
            tools: tools
                .filter(|tool| {
                    catalogue::name_of(tool).is_some_and(|name| {
                        self.spec.launch.iter().all(|launch| launch.tools.admits(&name))
                            && names.insert(name)
                    })
                })
                .collect(),
            confirmed: Default::default(),
            changed: Default::default(),
        };
        let (actor, unsaved) = (self.actor.clone(), fresh.clone());
        match self.store.write(move |tx| catalogue::remember(tx, unsaved.clone(), &actor)).await {
            Ok(stored) => fresh = stored,
            // On a full disk the child can still be read from.
            Err(_) => catalogue::compare(&mut fresh, self.state.lock().stored.as_ref()),
        }
        let shadowing: Vec<_> = names
            .iter()
            .filter(|name| self.spec.naming.is_bare && self.spec.naming.is_taken(name))
            .map(String::as_str)
            .collect();
        let warning = warning.or_else(|| {
            (!shadowing.is_empty()).then(|| {
                format!(
                    "left out, since a tool with no prefix cannot shadow another or use a server's prefix: {}",
                    shadowing.join(", ")
                )
            })
        });
        warning.as_ref().inspect(|warning| self.report(&format!("is at fault: {warning}")));
        self.adopt(fresh);
        let mut state = self.state.lock();
        (state.warning, state.heeded) = (warning, announced);
        Ok(())
    }

    /// Takes up what is stored, after a person has confirmed changes.
    pub(in crate::proxy) fn reload_confirmed(&self) {
        let known = self
            .store
            .read(|view| view.catalogue(self.actor.scope.tenant, &self.spec.config, self.name()));
        let own = self.state.lock().stored.clone();
        if let Some((mut own, known)) = own.zip(known.ok().flatten()) {
            catalogue::compare(&mut own, Some(&known));
            self.adopt(own);
        }
    }

    fn adopt(&self, stored: StoredCatalogue) {
        let mut state = self.state.lock();
        let is_same = state.stored.as_ref().is_some_and(|old| old.tools == stored.tools);
        (state.catalogue, state.stored) = (None, Some(stored));
        drop(state);
        if !is_same {
            self.clients().iter().for_each(|client| client.notify_changed(TOOLS_CHANGED));
        }
    }
}
