//! Search by meaning, where a model is installed: embedding in the background, and queries.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::json::text_of;
use super::model::{Lane, Model, ModelError, ModelFiles};
use super::vectors::{Closeness, Vectors};
use crate::platform;
use crate::store::{ModelId, Note, Scope, Seq, Store, StoreError, TextHash, Vector, View};

/// The model and the vectors leave memory after this long unused.
const IDLE: Duration = Duration::from_secs(120);
/// Texts embedded for one commit.
const BATCH: usize = 32;
/// Gathers the notes of a busy moment, and spares other events a look at every project.
const PAUSE: Duration = Duration::from_millis(20);
/// A search waits this long for the vectors of notes that were just stored; for a backlog, not at all.
const NOTE_PATIENCE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(1);

pub struct Meaning {
    store: Store,
    folder: Box<dyn Fn() -> PathBuf + Send + Sync>,
    installed: Mutex<Option<Arc<Installed>>>,
    /// Texts of tools and skills that have no vector.
    wanted: Mutex<IndexMap<TextHash, String>>,
    wake: Notify,
}

/// The model's files as they now are, and what has been loaded for them.
pub(super) struct Installed {
    files: ModelFiles,
    id: std::sync::OnceLock<Result<ModelId, ModelError>>,
    loaded: Mutex<Option<Result<Arc<Model>, ModelError>>>,
    notes: RwLock<HashMap<Scope, Vectors>>,
    used: Mutex<Instant>,
}

enum Subject {
    Note(Scope, Seq),
    Text(TextHash),
}

fn text_to_embed(note: &Note) -> String {
    note.key
        .iter()
        .map(|key| key.replace(['_', '-'], " ") + ": ")
        .chain([text_of(&note.value)])
        .collect()
}

fn scopes(view: &View) -> Result<Vec<Scope>, StoreError> {
    let mut scopes = Vec::new();
    for tenant in view.tenants()?.into_iter().map(|tenant| tenant.id) {
        scopes.extend(view.projects(tenant)?.into_iter().map(|(scope, _)| scope));
        scopes.push(Scope { tenant, project: crate::store::ProjectId::GLOBAL });
    }
    Ok(scopes)
}

impl Installed {
    pub fn id(&self) -> Option<ModelId> {
        self.id.get_or_init(|| self.files.identify()).clone().ok()
    }

    fn model(&self) -> Option<Arc<Model>> {
        *self.used.lock() = Instant::now();
        let load = || {
            Model::load(&self.files).map(Arc::new).inspect_err(|error| tracing::warn!("{error}"))
        };
        self.loaded.lock().get_or_insert_with(load).clone().ok()
    }

    fn fault(&self) -> Option<ModelError> {
        let unreadable = self.id.get().and_then(|id| id.clone().err());
        unreadable.or_else(|| self.loaded.try_lock()?.clone()?.err())
    }

    pub fn embed_query(&self, text: &str) -> Option<Vector> {
        Some(self.model()?.embed(text, Lane::Query)).filter(|vector| !vector.values.is_empty())
    }

    fn unload_if_idle(&self) {
        if self.used.lock().elapsed() >= IDLE
            && self.loaded.lock().take_if(|loaded| loaded.is_ok()).is_some()
        {
            *self.notes.write() = HashMap::new();
            platform::release_free_memory();
        }
    }
}

impl Meaning {
    /// `folder` says where the model would be. It is asked at each use, so one can come and go.
    pub fn new(store: Store, folder: impl Fn() -> PathBuf + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            store,
            folder: Box::new(folder),
            installed: Mutex::default(),
            wanted: Mutex::default(),
            wake: Notify::new(),
        })
    }

    fn installed(&self) -> Option<Arc<Installed>> {
        let (files, mut known) = (ModelFiles::find(&(self.folder)()), self.installed.lock());
        if known.as_ref().map(|known| &known.files) != files.as_ref() {
            let (id, loaded, notes) = Default::default();
            *known = files.map(|files| {
                Arc::new(Installed { files, id, loaded, notes, used: Mutex::new(Instant::now()) })
            });
            self.wake.notify_one();
        }
        known.clone()
    }

    pub(super) fn usable(&self) -> Option<Arc<Installed>> {
        self.installed().filter(|installed| installed.id().is_some() && installed.fault().is_none())
    }

    pub fn is_installed(&self) -> bool {
        self.installed().is_some()
    }

    /// The model's folder, or why the model there is not used.
    pub fn status(&self) -> Option<Result<PathBuf, ModelError>> {
        self.installed()
            .map(|installed| installed.fault().map_or(Ok(installed.files.folder.clone()), Err))
    }

    /// How many notes and other texts are not embedded yet.
    pub fn pending(&self) -> Result<u64, StoreError> {
        let Some(installed) = self.usable() else { return Ok(0) };
        self.store.read(|view| {
            let counts = scopes(view)?.into_iter().map(|scope| Ok(view.unembedded(scope)?.count()));
            let notes = counts.sum::<Result<usize, StoreError>>()?;
            Ok((notes + self.wanted.lock().len()) as u64
                + u64::from(view.model()? != installed.id()))
        })
    }

    /// How close the notes of these scopes are to `text`.
    pub fn of_notes(&self, text: &str, scopes: &[Scope]) -> Result<Option<Closeness>, StoreError> {
        let Some(installed) = self.usable() else { return Ok(None) };
        let Some(query) = installed.embed_query(text) else { return Ok(None) };
        let is_nearly_done = |view: &View| {
            let left =
                scopes.iter().map(|&scope| Ok(view.unembedded(scope)?.take(BATCH + 1).count()));
            Ok::<_, StoreError>((1..=BATCH).contains(&left.sum::<Result<usize, StoreError>>()?))
        };
        let deadline = Instant::now() + NOTE_PATIENCE;
        while Instant::now() < deadline && self.store.read(is_nearly_done)? {
            self.wake.notify_one();
            std::thread::sleep(POLL);
        }
        let mut held = installed.notes.write();
        self.store.read(|view| {
            for &scope in scopes {
                let vectors = held.entry(scope).or_default();
                if view.model()? == installed.id() {
                    view.note_vectors_after(scope, vectors.last())?
                        .try_for_each(|row| row.map(|(seq, vector)| vectors.push(seq, &vector)))?;
                }
            }
            Ok::<_, StoreError>(())
        })?;
        let held = parking_lot::RwLockWriteGuard::downgrade(held);
        Ok(Some(Closeness::new(
            scopes.iter().flat_map(|scope| held[scope].cosines(&query)).collect(),
        )))
    }

    /// The vectors of texts, by their places, and whether that is all of them. Missing ones are
    /// made in the background, and waited for as long as `patience`.
    pub(super) fn of_texts(
        &self,
        installed: &Installed,
        texts: &[(TextHash, String)],
        patience: Duration,
    ) -> Result<(Vectors, bool), StoreError> {
        let deadline = Instant::now() + patience;
        loop {
            let (mut vectors, mut missing) = (Vectors::default(), Vec::new());
            self.store.read(|view| {
                let is_of_model = view.model()? == installed.id();
                for (place, text) in (0..).zip(texts) {
                    match view.text_vector(&text.0)?.filter(|_| is_of_model) {
                        Some(vector) => vectors.push(Seq(place), &vector),
                        None => missing.push(text.clone()),
                    }
                }
                Ok::<_, StoreError>(())
            })?;
            let is_whole = missing.is_empty();
            self.wanted.lock().extend(missing);
            self.wake.notify_one();
            if is_whole || Instant::now() >= deadline || installed.fault().is_some() {
                return Ok((vectors, is_whole));
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Embeds whatever lacks a vector, for as long as it is polled.
    pub async fn follow(self: &Arc<Self>) {
        let mut head = self.store.head();
        loop {
            head.mark_unchanged();
            let installed = self.installed();
            if let Some(installed) = &installed {
                match self.embed_batch(installed).await {
                    Ok(true) => continue,
                    Ok(false) => installed.unload_if_idle(),
                    Err(error) => {
                        tracing::warn!("vectors cannot be stored: {error}");
                        tokio::time::sleep(Duration::from_secs(5)).await;
                    }
                }
            }
            // With no model nothing stirs it, until a search or `status` finds one.
            let changed = async {
                let _ = tokio::time::timeout(IDLE, head.changed()).await;
                tokio::time::sleep(PAUSE).await;
            };
            tokio::select! {
                () = self.wake.notified() => {}
                () = changed, if installed.is_some() => {}
            }
        }
    }

    /// Returns whether there was anything to do.
    async fn embed_batch(self: &Arc<Self>, installed: &Arc<Installed>) -> Result<bool, StoreError> {
        let (meaning, installed) = (Arc::clone(self), Arc::clone(installed));
        let embedding = tokio::task::spawn_blocking(move || meaning.next_vectors(&installed));
        let Some((id, vectors)) = embedding.await.unwrap_or(Err(StoreError::Closed))? else {
            return Ok(false);
        };
        let texts: Vec<_> = vectors
            .iter()
            .filter_map(
                |(subject, _)| if let Subject::Text(hash) = subject { Some(*hash) } else { None },
            )
            .collect();
        let stored = self.store.write(move |tx| {
            if tx.model()? != Some(id) {
                tx.put_model(&id)?;
            }
            vectors.iter().try_for_each(|(subject, vector)| match subject {
                Subject::Note(scope, seq) => tx.put_note_vector(*scope, *seq, vector),
                Subject::Text(hash) => tx.put_text_vector(hash, vector),
            })
        });
        stored.await?;
        self.wanted.lock().retain(|hash, _| !texts.contains(hash));
        Ok(true)
    }

    fn next_vectors(
        &self,
        installed: &Installed,
    ) -> Result<Option<(ModelId, Embedded)>, StoreError> {
        let Some(id) = installed.id().filter(|_| installed.fault().is_none()) else {
            return Ok(None);
        };
        if self.store.read(|view| view.model())? != Some(id) {
            // The old vectors go only for a model that works.
            return Ok(installed.model().map(|_| (id, Vec::new())));
        }
        let mut texts: Vec<_> = self
            .wanted
            .lock()
            .iter()
            .take(BATCH)
            .map(|(hash, text)| (Subject::Text(*hash), text.clone()))
            .collect();
        self.store.read(|view| {
            // Each project gets a turn, so that one's backlog does not hold up another's new note.
            let scopes = if texts.is_empty() { scopes(view)? } else { Vec::new() };
            for scope in scopes {
                for seq in view.unembedded(scope)?.take(BATCH.saturating_sub(texts.len()).max(2)) {
                    let note = view.note_in(&[scope], seq?)?;
                    texts.extend(
                        note.map(|note| (Subject::Note(scope, note.seq), text_to_embed(&note))),
                    );
                }
            }
            Ok::<_, StoreError>(())
        })?;
        let model = (!texts.is_empty()).then(|| installed.model()).flatten();
        Ok(model.map(|model| {
            (
                id,
                texts
                    .into_iter()
                    .map(|(subject, text)| (subject, model.embed(&text, Lane::Background)))
                    .collect(),
            )
        }))
    }
}

type Embedded = Vec<(Subject, Vector)>;
