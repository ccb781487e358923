//! Each operation twice: on the store's tables, and on plain maps.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;

use crate::platform::Moment;
use crate::store::{
    Actor, Claim, ClaimId, EventKind, Footprint, HolderId, Life, NewEvent, Note, NoteId, NoteKind,
    NoteName, ProjectId, RunPlace, Scope, Seq, SessionId, StoreError, Taker, Task, TaskStatus,
    TenantId, Time, Tx, View,
};

/// Of notes, claims and tasks. Few, so that operations meet.
const NAMES: u64 = 12;
const SCOPE: Scope = Scope { tenant: TenantId::LOCAL, project: ProjectId::GLOBAL };

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Or replace, which keeps the old version.
    Store {
        key: u64,
        bytes: usize,
    },
    Forget {
        key: u64,
    },
    ClaimOrRelease {
        file: u64,
    },
    AddTask,
    CloseOrReopenTask {
        id: u64,
    },
}

/// A change's number, from 1, stands in whatever it stores.
#[derive(Debug, Default, PartialEq)]
pub struct Model {
    /// Each key's versions, as their numbers and sizes.
    notes: BTreeMap<u64, Vec<(u64, usize)>>,
    claims: BTreeMap<u64, u64>,
    /// Each task's number, and whether it is open.
    tasks: Vec<(u64, bool)>,
}

impl Model {
    pub fn apply(&mut self, operation: Operation, number: u64) {
        match operation {
            Operation::Store { key, bytes } => {
                self.notes.entry(key).or_default().push((number, bytes))
            }
            Operation::Forget { key } => drop(self.notes.remove(&key)),
            Operation::ClaimOrRelease { file } => {
                if self.claims.remove(&file).is_none() {
                    self.claims.insert(file, number);
                }
            }
            Operation::AddTask => self.tasks.push((number, true)),
            Operation::CloseOrReopenTask { id } => {
                self.tasks.get_mut(id as usize - 1).into_iter().for_each(|(_, open)| *open ^= true)
            }
        }
    }

    /// Reads by each index, and checks that the main tables hold no more than that.
    pub fn of_store(view: &View) -> Result<Self, StoreError> {
        let mut model = Self::default();
        for name in 0..NAMES {
            for note in versions(view, name)? {
                let version = (note.agent.parse().unwrap(), note.value.len());
                model.notes.entry(name).or_default().push(version);
            }
            model.claims.extend(claim_on(view, name)?.map(|claim| (name, claim.id.token)));
        }
        for id in 1..view.next_task_id(SCOPE)? {
            let task = view.task(SCOPE, id)?.unwrap();
            model.tasks.push((task.text.parse().unwrap(), task.status == TaskStatus::Open));
        }
        assert_eq!(
            view.notes_after(SCOPE, Seq(0))?.count(),
            model.notes.values().flatten().count()
        );
        assert_eq!(view.claims(None)?.len(), model.claims.len());
        assert_eq!(
            view.tasks(SCOPE, true)?.len() + view.tasks(SCOPE, false)?.len(),
            model.tasks.len()
        );
        Ok(model)
    }
}

impl Operation {
    pub fn random(random: &mut StdRng) -> Self {
        let name = random.random_range(0..NAMES);
        match random.random_range(0..10) {
            0..3 => Self::Store { key: name, bytes: random.random_range(0..200) },
            3 => Self::Store { key: name, bytes: random.random_range(0..200_000) },
            4 => Self::Forget { key: name },
            5..8 => Self::ClaimOrRelease { file: name },
            8 => Self::AddTask,
            _ => Self::CloseOrReopenTask { id: name + 1 },
        }
    }

    pub fn apply(self, tx: &mut Tx, number: u64) -> Result<(), StoreError> {
        let seq = tx.append(event(number))?;
        match self {
            Self::Store { key, bytes } => {
                let old = versions(tx, key)?.pop();
                if let Some(old) = &old {
                    tx.restate_note(old, &Note { replaced_at: Some(tx.now()), ..old.clone() })?;
                }
                let id = old.map_or_else(NoteId::generate, |old| old.id);
                tx.put_note(&note(id, seq, key, number, bytes))
            }
            Self::Forget { key } => {
                versions(tx, key)?.iter().try_for_each(|note| tx.delete_note(note))
            }
            Self::ClaimOrRelease { file } => match claim_on(tx, file)? {
                Some(held) => tx.delete_claim(&held),
                None => tx.put_claim(&claim(file, number)),
            },
            Self::AddTask => {
                let Actor { session, agent, .. } = actor();
                let (id, text, status) =
                    (tx.next_task_id(SCOPE)?, number.to_string(), TaskStatus::Open);
                tx.put_task(
                    SCOPE,
                    &Task {
                        id,
                        text,
                        status,
                        depends_on: Vec::new(),
                        session,
                        agent,
                        changed_at: Time(0),
                    },
                )
            }
            Self::CloseOrReopenTask { id } => tx.task(SCOPE, id)?.map_or(Ok(()), |task| {
                let status = if task.status == TaskStatus::Open {
                    TaskStatus::Done
                } else {
                    TaskStatus::Open
                };
                tx.put_task(SCOPE, &Task { status, ..task })
            }),
        }
    }
}

pub fn event(number: u64) -> NewEvent {
    NewEvent::new(EventKind::Call, actor(), &number.into())
}

fn actor() -> Actor {
    Actor { scope: SCOPE, session: SessionId("s".into()), agent: "a".into(), root: "/".into() }
}

fn versions(view: &View, key: u64) -> Result<Vec<Note>, StoreError> {
    match view.note_named(SCOPE, NoteName::of_key(None, &key.to_string()))? {
        Some(newest) => view.note_versions(SCOPE, newest.id)?.collect(),
        None => Ok(Vec::new()),
    }
}

fn note(id: NoteId, seq: Seq, key: u64, number: u64, bytes: usize) -> Note {
    Note {
        scope: SCOPE,
        seq,
        id,
        namespace: None,
        key: Some(key.to_string()),
        kind: NoteKind::Knowledge,
        value: "7".repeat(bytes),
        content: NoteName::of_parts(&[&number.to_be_bytes()]),
        tags: Vec::new(),
        created_at: Time(0),
        updated_at: Time(0),
        at: None,
        expires_at: None,
        replaced_at: None,
        session: actor().session,
        agent: number.to_string(),
        place: RunPlace::first(seq),
    }
}

fn footprint(file: u64) -> Footprint {
    Footprint { scope: SCOPE, pattern: format!("{file}.rs"), anchor: format!("{file}.rs") }
}

fn claim_on(view: &View, file: u64) -> Result<Option<Claim>, StoreError> {
    match view.footprints_near(&footprint(file))?[..] {
        [] => Ok(None),
        [(id, _)] => Ok(Some(view.claim(id)?.unwrap())),
        _ => panic!("{file} is claimed twice"),
    }
}

fn claim(file: u64, token: u64) -> Claim {
    Claim {
        id: ClaimId { tenant: SCOPE.tenant, holder: HolderId::of_secret("h"), token, part: 0 },
        actor: actor(),
        whole_holder: true,
        process: None,
        resource: file.to_string(),
        path: None,
        identity: file.to_string(),
        footprints: vec![footprint(file)],
        shared: false,
        reason: None,
        acquired: Time(0),
        renewed: Moment::now(),
        life: Life::WhileActive,
        taker: Taker::Unknown,
        by_edit: false,
    }
}
