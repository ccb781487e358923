//! All that a script has been told, in order, and the writes that it has begun.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::runner::Ticks;
use crate::rpc::Raw;

/// One sealed row has about this much.
const ROW_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wake {
    Call(u64),
    Timer(u64),
}

/// The hash of a call's tool and arguments.
pub type Print = String;

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Clock(Ticks),
    /// A call that may change something is about to be sent.
    Begun(u64, Print),
    Outcome(u64, Print, Arc<Raw>),
    /// The script was told of this next.
    Woken(Wake),
}

impl Step {
    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Clock(ticks) => size_of_val(&ticks[..]),
                Self::Outcome(.., outcome) => outcome.get().len(),
                Self::Begun(..) | Self::Woken(_) => 0,
            }
    }
}

#[derive(Default)]
pub struct Journal {
    steps: Vec<Step>,
    /// Each call that was begun or has ended, with its outcome.
    calls: HashMap<u64, (Print, Option<Arc<Raw>>)>,
    pub bytes: usize,
    /// How many steps are on disk, and in how many rows.
    pub saved: (usize, u64),
}

impl Journal {
    pub fn from_rows(rows: Vec<Vec<Step>>) -> Self {
        let (mut journal, count) = (Self::default(), rows.len() as u64);
        rows.into_iter().flatten().for_each(|step| journal.add(step));
        Self { saved: (journal.steps.len(), count), ..journal }
    }

    pub fn add(&mut self, step: Step) {
        match &step {
            Step::Begun(number, print) => drop(self.calls.insert(*number, (print.clone(), None))),
            Step::Outcome(number, print, outcome) => {
                drop(self.calls.insert(*number, (print.clone(), Some(Arc::clone(outcome)))))
            }
            Step::Clock(_) | Step::Woken(_) => {}
        }
        self.bytes += step.size();
        self.steps.push(step);
    }

    pub fn call(&self, number: u64) -> Option<(Print, Option<Arc<Raw>>)> {
        self.calls.get(&number).cloned()
    }

    pub fn clock(&self) -> Ticks {
        self.steps
            .iter()
            .flat_map(|step| if let Step::Clock(ticks) = step { &ticks[..] } else { &[] })
            .copied()
            .collect()
    }

    pub fn writes(&self) -> impl Iterator<Item = u64> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Begun(number, _) = step { Some(*number) } else { None })
    }

    pub fn wakes(&self) -> impl Iterator<Item = Wake> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Woken(wake) = step { Some(*wake) } else { None })
    }

    /// The steps that are not on disk yet, as rows.
    pub fn unsaved(&self) -> Vec<Vec<Step>> {
        let mut size = 0;
        let shares_row = |step: &Step, _: &Step| {
            size += step.size();
            size < ROW_BYTES || std::mem::take(&mut size) == 0
        };
        self.steps[self.saved.0..].chunk_by(shares_row).map(<[Step]>::to_vec).collect()
    }
}
