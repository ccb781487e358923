//! Finding the events that match a question: by the indexes first, then one by one.

use std::collections::HashMap;
use std::path::Path;

use regex::{Regex, RegexBuilder};
use serde_json::value::RawValue;

use super::{Event, HistoryArgs};
use crate::managers::projects::Site;
use crate::managers::tool::ToolError;
use crate::managers::when;
use crate::policy::paths;
use crate::policy::pattern::{self, Pattern};
use crate::rpc;
use crate::store::{
    Body, Envelope, EventKind, Facet, Lookup, ProjectId, Scope, Seq, StoreError, TenantId, Time,
    View,
};

const MAX_FILTER_BYTES: usize = 4096;
const MIN_RUN: usize = 3;

/// One reading of the `path` filter, within one project if that is known.
struct PathTest {
    scope: Option<Scope>,
    is_absolute: bool,
    pattern: Pattern,
}

impl PathTest {
    fn new((scope, text): &(Option<Scope>, String)) -> Self {
        Self { scope: *scope, is_absolute: text.starts_with('/'), pattern: Pattern::parse(text) }
    }
}

/// [`HistoryArgs`], checked and ready to apply.
pub struct Filter {
    args: HistoryArgs,
    /// `None` for all, as the operator sees them.
    tenant: Option<TenantId>,
    scopes: Option<Vec<Scope>>,
    kinds: Vec<EventKind>,
    also_kinds: Option<Vec<EventKind>>,
    since: Option<Time>,
    until: Option<Time>,
    paths: Vec<PathTest>,
    grep: Option<Regex>,
    with_bodies: bool,
    lookups: Vec<Vec<Lookup>>,
    project_names: HashMap<ProjectId, String>,
}

/// Where a question is asked from.
#[derive(Clone)]
pub struct Viewpoint<'a> {
    pub tenant: TenantId,
    /// `None` for all projects.
    pub scopes: Option<Vec<Scope>>,
    pub dir: &'a Path,
    pub user_home: Option<&'a Path>,
}

impl Viewpoint<'_> {
    /// For a question that names no path.
    pub fn anywhere(tenant: TenantId, scopes: Option<Vec<Scope>>) -> Self {
        Self { tenant, scopes, dir: Path::new("/"), user_home: None }
    }
}

impl Filter {
    pub fn new(view: &View, mut args: HistoryArgs, from: Viewpoint) -> Result<Self, ToolError> {
        let HistoryArgs { session, agent, tool, path, kind, since, until, grep, .. } = &mut args;
        let texts = [("session", session), ("agent", agent), ("tool", tool), ("path", path)];
        for (field, text) in texts.into_iter().chain([
            ("kind", kind),
            ("since", since),
            ("until", until),
            ("grep", grep),
        ]) {
            if text.as_ref().is_some_and(|text| text.len() > MAX_FILTER_BYTES) {
                return Err(ToolError::argument(
                    field,
                    format!("is over {MAX_FILTER_BYTES} bytes; shorten it"),
                ));
            }
            text.take_if(|text| text.is_empty());
        }
        let readings = args.path.as_deref().map(|path| path_readings(view, path, &from));
        let readings = readings.transpose()?.unwrap_or_default();
        let names = view.projects(from.tenant)?.into_iter();
        let mut filter = Self {
            tenant: Some(from.tenant),
            scopes: from.scopes,
            kinds: args.kind.as_deref().map(kinds_named).transpose()?.unwrap_or_default(),
            since: when::start_of("since", args.since.as_deref())?,
            until: when::end_of("until", args.until.as_deref())?,
            paths: readings.iter().map(PathTest::new).collect(),
            grep: args.grep.as_deref().map(plain_text).transpose()?,
            lookups: vec![
                readings.iter().flat_map(|(_, text)| Lookup::around_path(text)).collect(),
            ],
            project_names: names.map(|(scope, project)| (scope.project, project.name)).collect(),
            with_bodies: true,
            also_kinds: None,
            args,
        };
        filter.plan();
        Ok(filter)
    }

    /// Keeps only events of these kinds.
    pub fn of_kinds(mut self, kinds: &[EventKind]) -> Self {
        self.lookups
            .push(kinds.iter().map(|kind| Lookup::exact(Facet::Kind, kind.name())).collect());
        self.also_kinds = Some(kinds.into());
        self
    }

    pub fn of_every_tenant(self) -> Self {
        Self { tenant: None, ..self }
    }

    pub fn with_bodies(self, with_bodies: bool) -> Self {
        Self { with_bodies, ..self }
    }

    /// All that match after `after`, in one snapshot.
    pub fn oldest_first(
        &self,
        view: &View,
        after: Seq,
    ) -> Result<impl Iterator<Item = Result<Event, StoreError>>, StoreError> {
        Ok(self.candidates(view, after)?.filter_map(|seq| self.read(view, seq).transpose()))
    }

    fn plan(&mut self) {
        let exact = |facet, value: &Option<String>| {
            value.iter().map(|value| Lookup::exact(facet, value)).collect()
        };
        let tool = self.args.tool.iter().map(|tool| match tool.strip_suffix('*') {
            Some(start) => Lookup::prefix(Facet::Tool, start),
            None => Lookup::exact(Facet::Tool, tool),
        });
        let (since, until) =
            (self.since.unwrap_or(Time(i64::MIN)), self.until.unwrap_or(Time(i64::MAX)));
        self.lookups.extend([
            exact(Facet::Session, &self.args.session),
            exact(Facet::Agent, &self.args.agent),
            tool.collect(),
            self.kinds.iter().map(|kind| Lookup::exact(Facet::Kind, kind.name())).collect(),
            self.since.or(self.until).map(|_| Lookup::time(since, until)).into_iter().collect(),
            self.scopes.iter().flatten().copied().map(Lookup::scope).collect(),
        ]);
        self.lookups.retain(|group| !group.is_empty());
    }

    /// The events after `after` that may match. Pass each to [`Self::read`].
    pub fn candidates(
        &self,
        view: &View,
        after: Seq,
    ) -> Result<impl DoubleEndedIterator<Item = Seq> + use<>, StoreError> {
        let before = self.args.before.unwrap_or(u64::MAX);
        Ok(view.candidates(&self.lookups, after)?.filter(move |seq| seq.0 < before))
    }

    pub fn newest_first(
        &self,
        view: &View,
    ) -> Result<impl Iterator<Item = Result<Event, StoreError>>, StoreError> {
        Ok(self
            .candidates(view, Seq::default())?
            .rev()
            .filter_map(|seq| self.read(view, seq).transpose()))
    }

    /// The event, if it matches.
    pub fn read(&self, view: &View, seq: Seq) -> Result<Option<Event>, StoreError> {
        self.matching(view, view.envelope(seq)?.ok_or_else(|| missing(seq))?, || view.body(seq))
    }

    /// Those of them that match. Neighbours are read in one pass, which is twice as quick.
    pub fn read_all(&self, view: &View, candidates: &[Seq]) -> Result<Vec<Event>, StoreError> {
        let mut found = Vec::new();
        for run in candidates.chunk_by(|one, next| one.next() == *next) {
            if run.len() < MIN_RUN {
                run.iter()
                    .try_for_each(|&seq| self.read(view, seq).map(|event| found.extend(event)))?;
                continue;
            }
            let mut rows = view.events_after(Seq(run[0].0 - 1))?;
            for &seq in run {
                let row = rows.next().transpose()?.filter(|(envelope, _)| envelope.seq == seq);
                let (envelope, body) = row.ok_or_else(|| missing(seq))?;
                found.extend(self.matching(view, envelope, || Ok(body))?);
            }
        }
        Ok(found)
    }

    fn matching(
        &self,
        view: &View,
        envelope: Envelope,
        body: impl FnOnce() -> Result<Option<Body>, StoreError>,
    ) -> Result<Option<Event>, StoreError> {
        if !self.admits(&envelope) {
            return Ok(None);
        }
        let seq = envelope.seq;
        let body = (self.with_bodies || self.grep.is_some())
            .then(|| body()?.ok_or_else(|| missing(seq)))
            .transpose()?;
        let body = match body.unwrap_or(Body::Kept { salt: [0; 16], json: "{}".into() }) {
            Body::Kept { json, .. } => json,
            Body::Erased { by } => format!(r#"{{"erasedBy":{}}}"#, by.0),
        };
        let Envelope { time, kind, actor, tool, paths, subjects, is_imported, .. } = envelope;
        let texts = || [&body, &actor.agent].into_iter().chain(&tool).chain(&paths);
        if self.grep.as_ref().is_some_and(|grep| !texts().any(|text| grep.is_match(text))) {
            return Ok(None);
        }
        Ok(Some(Event {
            seq: seq.0,
            time,
            kind,
            imported: is_imported,
            session: actor.session.0,
            agent: actor.agent,
            project: self.project_name(view, actor.scope)?,
            tool,
            root: (!paths.is_empty()).then_some(actor.root),
            paths,
            subjects: subjects.iter().map(|subject| subject.0).collect(),
            body: RawValue::from_string(body).map_err(|_| missing(seq))?,
        }))
    }

    fn project_name(&self, view: &View, scope: Scope) -> Result<String, StoreError> {
        if let Some(name) = self.project_names.get(&scope.project) {
            return Ok(name.clone());
        }
        let newer = view.projects(scope.tenant)?.into_iter().find(|(other, _)| *other == scope);
        Ok(newer.map_or("global".into(), |(_, project)| project.name))
    }

    fn admits(&self, event: &Envelope) -> bool {
        let (args, actor) = (&self.args, &event.actor);
        let is_tool = |wanted: &String| {
            let tool = event.tool.as_deref();
            tool.is_some_and(|tool| {
                wanted.strip_suffix('*').map_or(tool == wanted, |start| tool.starts_with(start))
            })
        };
        self.tenant.is_none_or(|tenant| tenant == actor.scope.tenant)
            && self.scopes.as_ref().is_none_or(|scopes| scopes.contains(&actor.scope))
            && args
                .session
                .as_ref()
                .is_none_or(|id| *id == actor.session.0 || id == actor.session.short())
            && args.agent.as_ref().is_none_or(|agent| *agent == actor.agent)
            && args.tool.as_ref().is_none_or(is_tool)
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind))
            && self.also_kinds.as_ref().is_none_or(|kinds| kinds.contains(&event.kind))
            && self.since.is_none_or(|since| event.time >= since)
            && self.until.is_none_or(|until| event.time <= until)
            && (args.path.is_none() || self.touches_path(event))
    }

    fn touches_path(&self, event: &Envelope) -> bool {
        event.path_spellings().any(|path| self.fits_path(&path, |scope| scope == event.actor.scope))
    }

    fn fits_path(&self, path: &str, is_in: impl Fn(Scope) -> bool) -> bool {
        alternatives(path).iter().any(|path| {
            let (touched, mut tests) = (
                Pattern::parse(path),
                self.paths.iter().filter(|test| test.scope.is_none_or(&is_in)),
            );
            tests.any(|test| {
                test.is_absolute == path.starts_with('/') && test.pattern.overlaps(&touched)
            })
        })
    }

    /// Leaves a matching event only the paths that were asked about.
    pub fn narrow_paths(&self, event: &mut Event) {
        let root = Path::new(event.root.as_deref().unwrap_or_default());
        event.paths.retain(|path| {
            self.fits_path(path, |_| true)
                || self.fits_path(&root.join(path).to_string_lossy(), |_| true)
        });
    }
}

fn missing(seq: Seq) -> StoreError {
    StoreError::Damaged(format!("event {} is missing", seq.0))
}

fn alternatives(path: &str) -> Vec<String> {
    pattern::expand_braces(path).unwrap_or_else(|_| vec![path.to_owned()])
}

/// A path means its absolute form; in a known repository also the same file in any worktree; and
/// elsewhere, as in a copied home, the same relative path in any project.
fn path_readings(
    view: &View,
    text: &str,
    from: &Viewpoint,
) -> Result<Vec<(Option<Scope>, String)>, StoreError> {
    let mut readings = Vec::new();
    for text in alternatives(text) {
        let real = paths::resolve(&text, from.dir, from.user_home);
        let slash = if text.ends_with('/') || real.is_dir() { "/" } else { "" };
        let site = Site::of(&real, from.user_home);
        let project = site.repository.as_ref().map(|_| site.project(view, from.tenant));
        match project.transpose()?.flatten() {
            Some(scope) => readings.push((Some(scope), paths::shown(&real, &site.root) + slash)),
            None => readings.push((None, text.clone())),
        }
        readings.push((None, format!("{}{slash}", real.display())));
        // An opaque name is shared by all projects.
        readings.extend(text.contains(':').then_some((None, text)));
    }
    Ok(readings)
}

fn kinds_named(name: &str) -> Result<Vec<EventKind>, ToolError> {
    let name = name.to_lowercase();
    let named =
        |kind: &EventKind| kind.name() == name || kind.name().split('.').next() == Some(&name);
    let kinds: Vec<_> = EventKind::ALL.iter().copied().filter(named).collect();
    if kinds.is_empty() {
        let all = EventKind::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
        return Err(ToolError::argument(
            "kind",
            format!("must be one of {all}, or the part before a dot"),
        ));
    }
    Ok(kinds)
}

/// Matches the text itself, and the text as it stands inside a JSON string.
fn plain_text(text: &str) -> Result<Regex, ToolError> {
    let json = rpc::raw(text);
    let forms = [text, &json.get()[1..json.get().len() - 1]].map(regex::escape).join("|");
    let built = RegexBuilder::new(&forms).case_insensitive(true).build();
    built.map_err(|_| ToolError::argument("grep", "is too long; shorten it"))
}
