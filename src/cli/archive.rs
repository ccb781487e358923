//! The log as the forensic commands read it: with no server, and as far as it can be read.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use serde_json::json;

use super::context::Context;
use super::output::warn;
use super::{Misuse, answer};
use crate::managers::history::{Event, Filter, HistoryArgs, Viewpoint};
use crate::managers::tool::ToolError;
use crate::platform;
use crate::server::operator::FLUSH;
use crate::store::{Loss, Reader, Seq, StoreError, View};

/// Events read in one snapshot. Output may block for hours, and no snapshot is held meanwhile.
const PAGE: usize = 256;
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Archive<'a> {
    context: &'a Context,
    reader: Reader,
    /// Which file it has opened.
    file: Option<String>,
}

/// A live server may hold the last few observations. Reading does not depend on it.
pub(super) fn flush(context: &Context) {
    if context.remote().is_none()
        && let Ok(Some(mut link)) = context.link_if_running(FLUSH_PATIENCE)
    {
        let _ = link.client.call::<()>(FLUSH, &json!({}));
    }
}

fn identity(context: &Context) -> Option<String> {
    platform::file_identity(&context.home.store().metadata().ok()?)
}

fn damage(error: &anyhow::Error) -> Option<&StoreError> {
    let from_tool = error
        .downcast_ref()
        .and_then(|error| if let ToolError::Store(error) = error { Some(error) } else { None });
    from_tool.or(error.downcast_ref()).filter(|error| matches!(error, StoreError::Damaged(_)))
}

pub(super) fn describe_loss(Loss { cause, last, events, first_event, bodies }: &Loss) -> String {
    let first =
        first_event.map_or(String::new(), |seq| format!(", the first being event {}", seq.0));
    format!(
        "the store is damaged ({cause}), so its pages were searched. Up to event {}, {events} events are lost{first}, and the bodies of {bodies} more; later events may be lost too",
        last.0
    )
}

impl<'a> Archive<'a> {
    /// `None` if the home has no store yet.
    pub fn open(context: &'a Context) -> anyhow::Result<Option<Self>> {
        flush(context);
        let file = identity(context);
        let reader = context.reader(Reader::open).or_else(|error| match damage(&error) {
            Some(cause) => Ok(Some(Reader::salvage(&context.home.store(), cause)?)),
            None => Err(error),
        });
        Ok(reader?.map(|reader| Self { context, reader, file }))
    }

    /// On meeting damage, it reads again from what can be salvaged. Events keep their numbers.
    pub fn read<T>(
        &mut self,
        mut read: impl FnMut(&View) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let error = match self.reader.read(&mut read) {
            Err(error) if self.reader.loss().is_none() => error,
            done => return done,
        };
        let Some(cause) = damage(&error) else { return Err(error) };
        self.reader = Reader::salvage(&self.context.home.store(), cause)?;
        self.reader.read(read)
    }

    /// For a reader that stays: `compact` and `restore` put another file in the store's place.
    pub fn keep_up(&mut self) -> anyhow::Result<()> {
        if identity(self.context) != self.file
            && let Some(new) = Self::open(self.context)?
        {
            *self = new;
        }
        Ok(())
    }

    pub fn head(&mut self) -> anyhow::Result<Seq> {
        self.read(|view| Ok(view.head()?.seq))
    }

    /// `--project` narrows it.
    pub fn filter(&mut self, args: &HistoryArgs) -> anyhow::Result<Filter> {
        let (context, dir) = (self.context, self.context.base_dir());
        self.read(|view| {
            let from = Viewpoint {
                tenant: context.tenant_id(view)?,
                scopes: context.named_projects(view)?,
                dir: &dir,
                user_home: context.user_home.as_deref(),
            };
            let filter = Filter::new(view, args.clone(), from)?;
            Ok(if context.tenant.is_some() { filter } else { filter.of_every_tenant() })
        })
    }

    /// The event just before the newest `limit` matches.
    pub fn before_newest(&mut self, filter: &Filter, limit: Option<usize>) -> anyhow::Result<Seq> {
        let Some(limit) = limit else { return Ok(Seq::default()) };
        self.read(|view| {
            Ok(filter
                .newest_first(view)?
                .nth(limit)
                .transpose()?
                .map_or(Seq::default(), |event| Seq(event.seq)))
        })
    }

    /// Gives `each` the matches after `after`, a page at a time. Returns the last event that it has looked at.
    pub fn scan(
        &mut self,
        filter: &Filter,
        after: Seq,
        mut each: impl FnMut(Vec<Event>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Seq> {
        let (mut candidates, head) =
            self.read(|view| Ok((filter.candidates(view, after)?, view.head()?.seq)))?;
        loop {
            let page: Vec<_> = candidates.by_ref().take(PAGE).collect();
            if page.is_empty() {
                return Ok(head);
            }
            each(self.read(|view| {
                let last = view.head()?.seq;
                Ok(filter.read_all(view, &page[..page.partition_point(|&seq| seq <= last)])?)
            })?)?;
        }
    }

    /// The session that `name` is the id of, or its start or end.
    pub fn session(&mut self, name: &str) -> anyhow::Result<String> {
        if self.read(|view| Ok(view.has_session(name)?))? {
            return Ok(name.into());
        }
        let mut ids: Vec<_> = self
            .read(|view| Ok(view.last_of_each_session()?))?
            .into_iter()
            .map(|event| event.actor.session.0)
            .collect();
        ids.retain(|id| !name.is_empty() && (id.starts_with(name) || id.ends_with(name)));
        match ids.as_slice() {
            [one] => Ok(one.clone()),
            [] => bail!("there is no session {name}; `evokore sessions` lists them"),
            several => bail!(Misuse(format!(
                "{} sessions start or end with {name}; give more of the id",
                several.len()
            ))),
        }
    }

    /// Says what was lost, if anything, and then fails.
    pub fn finish(self, is_found: bool) -> ExitCode {
        self.reader.loss().inspect(|loss| warn(&describe_loss(loss)));
        answer(is_found && self.reader.loss().is_none())
    }
}
