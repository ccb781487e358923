//! Secrets that stand for something for ten minutes, and are used once.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::store::generate_secret;

const LIFE: Duration = Duration::from_secs(600);
/// Past this, the oldest give way.
const MAX_TICKETS: usize = 1000;

pub(super) struct Tickets<T>(Mutex<IndexMap<String, (Instant, T)>>);

impl<T> Default for Tickets<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Tickets<T> {
    pub fn issue(&self, content: T) -> String {
        let (mut tickets, secret) = (self.0.lock(), generate_secret());
        if tickets.len() >= MAX_TICKETS {
            tickets.shift_remove_index(0);
        }
        tickets.insert(secret.clone(), (Instant::now(), content));
        secret
    }

    pub fn look_at(&self, secret: &str) -> Option<T> {
        self.0
            .lock()
            .get(secret)
            .filter(|(issued, _)| issued.elapsed() < LIFE)
            .map(|(_, content)| content.clone())
    }

    pub fn spend(&self, secret: &str) -> Option<T> {
        self.0
            .lock()
            .shift_remove(secret)
            .filter(|(issued, _)| issued.elapsed() < LIFE)
            .map(|(_, content)| content)
    }
}
