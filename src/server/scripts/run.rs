//! What a script keeps so that it needs no client, and putting that on disk.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::course::Stop;
use crate::config::base_environment;
use crate::managers::halt;
use crate::managers::scripts::journal::Journal;
use crate::managers::scripts::{Code, Live};
use crate::managers::tool::Call;
use crate::managers::{Caller, Services};
use crate::server::Server;
use crate::server::greeting::{Greeting, Role};
use crate::server::session::Session;
use crate::store::{Execution, ExecutionStatus, Seal, StoreError};

/// What is sealed with a script.
#[derive(Serialize, Deserialize)]
pub(super) struct Charge {
    pub code: String,
    pub seed: u64,
    pub caller: Caller,
    /// With only the variables that policy and its children need.
    greeting: Greeting,
}

impl Charge {
    /// Also gives a session of the script's own, which shares the client's children.
    pub fn new(client: &Session, call: &Call, code: String) -> (Arc<Session>, Self) {
        let (setup, own) = (client.setup(), &client.greeting.env);
        let mut env = base_environment(own);
        let is_needed = |name: &String| {
            name.starts_with("EVOKORE_")
                || setup.children.0.iter().any(|slot| slot.names_variable(name))
        };
        env.extend(
            own.iter()
                .filter(|(name, _)| is_needed(name))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        let greeting = Greeting {
            role: Role::Command,
            is_person: false,
            project_dir: Some(call.place.dir.clone()),
            env,
            ..client.greeting.clone()
        };
        let charge =
            Self { code, seed: rand::random(), caller: Caller::clone(&call.caller), greeting };
        let session = charge.session(&client.server);
        session.share(client, setup);
        (session, charge)
    }

    pub fn session(&self, server: &Arc<Server>) -> Arc<Session> {
        Arc::new(Session::unattended(server, self.greeting.clone(), self.caller.clone()))
    }
}

/// A script that has not ended.
pub(super) struct Run {
    pub session: Arc<Session>,
    /// As it was when this server took it up.
    pub execution: Execution,
    pub charge: Charge,
    pub journal: Mutex<Journal>,
    /// Whether this server has started it.
    pub is_new: bool,
    pub reads_in_progress: std::sync::atomic::AtomicUsize,
    pub saving: tokio::sync::Mutex<()>,
}

impl Run {
    pub fn new(
        session: Arc<Session>,
        execution: Execution,
        charge: Charge,
        journal: Journal,
        is_new: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            session,
            execution,
            charge,
            journal: journal.into(),
            is_new,
            reads_in_progress: 0.into(),
            saving: Default::default(),
        })
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.session.server.services
    }

    pub fn live<T>(&self, change: impl FnOnce(&mut Live) -> T) -> Option<T> {
        self.services().scripts.live.lock().get_mut(&self.execution.id).map(change)
    }

    /// Claims that it takes after its client has gone cannot end with that client.
    pub fn caller(&self) -> Arc<Caller> {
        let mut caller = self.charge.caller.clone();
        caller.holder.process.take_if(|client| !client.is_alive());
        Arc::new(caller)
    }

    /// Returns when it must not go on.
    pub async fn interruption(&self) -> Stop {
        let (services, mut halt) = (self.services(), None);
        let is_halted = || {
            halt = halt::halt_of(&services.store, &self.charge.caller).unwrap_or_default();
            halt.is_some()
        };
        self.session.server.stopping.run_until_cancelled(services.scripts.until(is_halted)).await;
        halt.map_or(Stop::Closing, |halt| Stop::failed(Code::Suspended, halt::halt_notice(&halt)))
    }

    /// Puts the journal on disk, with a new status and the requests that it waits for if given.
    /// A script that only reads, and ends soon, is never saved.
    pub async fn save(
        self: &Arc<Self>,
        state: Option<(ExecutionStatus, Vec<String>)>,
    ) -> Result<(), StoreError> {
        let _turn = self.saving.lock().await;
        let ((steps, first_row), rows) = Some(self.journal.lock())
            .map(|journal| (journal.saved, journal.unsaved()))
            .unwrap_or_default();
        let saved =
            (steps + rows.iter().map(Vec::len).sum::<usize>(), first_row + rows.len() as u64);
        let (run, status) = (Arc::clone(self), state.as_ref().map(|(status, _)| *status));
        let written = self.services().store.write(move |tx| {
            let (sealer, tenant, id) =
                (&run.services().sealer, run.charge.caller.tenant, run.execution.id);
            let stored = tx.execution(tenant, id)?;
            if stored.as_ref().is_some_and(|stored| stored.status.has_ended()) {
                return Err(StoreError::Closed);
            } else if stored.is_none() {
                sealer.put(tx, Seal::Script(tenant, id), &run.charge)?;
            }
            (first_row..).zip(&rows).try_for_each(|(row, steps)| {
                sealer.put(tx, Seal::Journal(tenant, id, row), steps)
            })?;
            match (stored, state.clone()) {
                (Some(_), None) => Ok(()),
                (None, None) => tx.put_execution(&run.execution),
                (stored, Some((status, awaited))) => tx.put_execution(&Execution {
                    status,
                    awaited,
                    ..stored.unwrap_or_else(|| run.execution.clone())
                }),
            }
        });
        written.await?;
        self.journal.lock().saved = saved;
        self.live(|live| (live.is_stored, live.status) = (true, status.unwrap_or(live.status)));
        self.services().scripts.announce();
        Ok(())
    }
}
