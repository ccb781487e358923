//! Random batches on the real store, over a disk that fails, compared with a simple model.

pub(super) mod disk;
mod operations;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::disk::{Disk, Fault};
use self::operations::{Model, Operation, event};
use super::{Body, Cursor, Reader, Seq, Store, StoreError, View};

const ROUNDS: usize = 60;

/// What the caller of a change or an observation may count on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Promise {
    Stored,
    Absent,
    WholeOrAbsent,
}

struct Trial {
    path: PathBuf,
    store: Store,
    disk: Arc<Mutex<Disk>>,
    random: StdRng,
    /// By number. An observation has no operation.
    asked: BTreeMap<u64, (Option<Operation>, Promise)>,
}

impl Trial {
    fn random_fault(&mut self) -> Fault {
        let only_syncs = self.random.random();
        Fault {
            after: self.random.random_range(0..if only_syncs { 4 } else { 40 }),
            only_syncs,
            kind: if self.random.random() { ErrorKind::StorageFull } else { ErrorKind::Other },
            lasts: self.random.random(),
        }
    }

    async fn batch(&mut self) {
        // Holds the writer, so that what follows shares a transaction.
        let (open_gate, gate) = crossbeam_channel::bounded::<()>(0);
        let held = self.store.write(move |_| Ok::<_, StoreError>(gate.recv().is_ok()));
        let mut replies = Vec::new();
        for _ in 0..self.random.random_range(1..10) {
            let number = self.asked.len() as u64 + 1;
            let operation =
                self.random.random_bool(0.8).then(|| Operation::random(&mut self.random));
            self.asked.insert(number, (operation, Promise::Stored));
            let Some(operation) = operation else {
                self.store.observe(move || event(number));
                continue;
            };
            let fails = self.random.random_bool(0.1);
            let reply = self.store.write(move |tx| {
                operation.apply(tx, number)?;
                if fails { Err(StoreError::Closed) } else { Ok(()) }
            });
            replies.push((number, fails, reply));
        }
        let last = self.store.write(|_| Ok::<_, StoreError>(()));
        drop(open_gate);
        let _ = (held.await, last.await);
        for (number, fails, reply) in replies {
            self.asked.get_mut(&number).unwrap().1 = match reply.await {
                Ok(()) => Promise::Stored,
                Err(StoreError::Io(_)) if !fails => Promise::WholeOrAbsent,
                // These say that nothing was stored.
                Err(StoreError::Io(_) | StoreError::Full(_) | StoreError::Closed) => {
                    Promise::Absent
                }
                Err(error) => panic!("{error}"),
            };
        }
    }

    async fn round(&mut self) {
        let first = self.asked.len() as u64 + 1;
        let fault = self.random.random_bool(0.8).then(|| self.random_fault());
        self.disk.lock().fault = fault;
        for _ in 0..self.random.random_range(1..4) {
            self.batch().await;
        }
        if fault.is_some_and(|fault| fault.kind == ErrorKind::StorageFull) {
            self.store.read(Model::of_store).expect("reads go on while the disk is full");
        }
        match self.random.random_range(0..4) {
            0 => self.cut_power(first),
            ending => {
                self.disk.lock().fault = None;
                self.store.flush().await.expect("writes resume");
                if ending == 1 {
                    self.store.close().unwrap();
                    self.store = Store::open(&self.path).unwrap();
                }
            }
        }
        let logged = self.store.read(|view| self.compare(view)).unwrap();
        // What was left open is settled now, and must stay so.
        for (number, (_, promise)) in self.asked.range_mut(first..) {
            *promise = if logged.contains(number) { Promise::Stored } else { Promise::Absent };
        }
    }

    /// Observations from `first` on may still have been waiting for the disk.
    fn cut_power(&mut self, first: u64) {
        self.disk.lock().fault =
            Some(Fault { after: 0, only_syncs: false, kind: ErrorKind::Other, lasts: true });
        let _ = self.store.close();
        self.disk.lock().lose_unsynced();
        self.disk.lock().fault = None;
        let observations =
            self.asked.range_mut(first..).filter(|(_, (operation, _))| operation.is_none());
        observations.for_each(|(_, (_, promise))| *promise = Promise::WholeOrAbsent);
        self.store = Store::open(&self.path).unwrap();
    }

    /// The log says which changes were stored, and the tables must hold exactly those.
    fn compare(&self, view: &View) -> Result<Vec<u64>, StoreError> {
        let (mut logged, mut last) = (Vec::<u64>::new(), Cursor::default());
        for event in view.events_after(Seq(0))? {
            let (envelope, Some(Body::Kept { json, .. })) = event? else {
                panic!("a body is lost")
            };
            assert_eq!((envelope.seq, envelope.previous), (last.seq.next(), last.hash));
            last = Cursor { seq: envelope.seq, hash: envelope.hash() };
            logged.push(json.parse().unwrap());
        }
        assert_eq!(
            logged.windows(2).find(|pair| pair[0] >= pair[1]),
            None,
            "repeated or out of order"
        );
        let mut model = Model::default();
        for (&number, &(operation, promise)) in &self.asked {
            let is_stored = logged.binary_search(&number).is_ok();
            let broken = if is_stored { Promise::Absent } else { Promise::Stored };
            assert!(promise != broken, "{number}, {operation:?}, should be {promise:?}");
            operation.filter(|_| is_stored).into_iter().for_each(|done| model.apply(done, number));
        }
        assert_eq!((Model::of_store(view)?, view.misindexed()?), (model, None));
        Ok(logged)
    }
}

#[tokio::test]
async fn the_store_agrees_with_a_model_on_a_failing_or_full_disk() {
    try_seeds(0..2).await;
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn it_agrees_for_many_seeds() {
    try_seeds(2..32).await;
}

async fn try_seeds(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.redb");
        Store::open(&path).unwrap().close().unwrap();
        let (disk, random) = (Disk::under(&path, seed), StdRng::seed_from_u64(seed));
        let store = Store::open(&path).unwrap();
        let mut trial = Trial { path, store, disk, random, asked: BTreeMap::new() };
        for _ in 0..ROUNDS {
            trial.round().await;
        }
        trial.store.close().unwrap();
        Reader::open_checked(&trial.path).unwrap().read(|view| trial.compare(view)).unwrap();
    }
}
