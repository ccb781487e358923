//! The sending half of a connection, shared by the tasks that use it.

use std::sync::Arc;

use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;

/// Senders wait once a peer that does not read has this much queued.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const BUSY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<(String, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
}

impl Outbox {
    /// The task closes `output` and ends when every clone of the outbox has been dropped.
    pub fn new(output: impl AsyncWrite + Unpin + Send + 'static) -> (Self, JoinHandle<()>) {
        let (outbox, mut queued) = Self::channel();
        let writing = tokio::spawn(async move {
            let mut output = BufWriter::new(output);
            while let Some((line, _room)) = queued.recv().await {
                let failed = output.write_all(line.as_bytes()).await.is_err()
                    || (queued.is_empty() && output.flush().await.is_err());
                if failed {
                    break;
                }
            }
        });
        (outbox, writing)
    }

    /// For a transport that sends each line its own way. A line takes room until its permit is dropped.
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<(String, Option<OwnedSemaphorePermit>)>) {
        let (queue, queued) = mpsc::unbounded_channel();
        (Self { queue, room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)) }, queued)
    }

    /// Queues a whole line. If the peer has gone it is dropped; the reading half reports that.
    pub async fn send(&self, line: String) {
        let size = line.len().min(MAX_QUEUED_BYTES) as u32;
        let room = Arc::clone(&self.room).acquire_many_owned(size).await.ok();
        let _ = self.queue.send((line, room));
    }

    /// For a notification, which is dropped rather than let a flood of them delay replies.
    pub fn send_unless_busy(&self, line: String) {
        let is_busy = MAX_QUEUED_BYTES - self.room.available_permits() > BUSY_BYTES;
        let room = Arc::clone(&self.room).try_acquire_many_owned(line.len() as u32);
        if let Some(room) = room.ok().filter(|_| !is_busy) {
            let _ = self.queue.send((line, Some(room)));
        }
    }

    /// For a small line from a place that cannot wait.
    pub fn send_now(&self, line: String) {
        let _ = self.queue.send((line, None));
    }
}
