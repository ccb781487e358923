//! One child process, spoken to in raw JSON-RPC over its stdio.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config::Launch;
use crate::platform::{self, Signal};
use crate::policy::redact::Redactor;
use crate::rpc::{self, Frame, Line, LineReader, Outbox, Raw};

/// How long a child gets at each step of being ended: closed stdin, then SIGTERM, then SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
const STDERR_TAIL_BYTES: usize = 4096;
const STDERR_SHOWN_LINES: usize = 5;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChildError {
    #[error("{0}")]
    Start(String),
    /// The child's own JSON-RPC error.
    #[error("it answered with the error {0}")]
    Answered(Raw),
    #[error("its reply cannot be used: {0}")]
    Unusable(String),
    #[error("it ended before it replied{0}")]
    Ended(String),
    #[error("the call was cancelled")]
    Cancelled,
}

type Reply = Result<Raw, ChildError>;

/// Dropping it ends the process.
pub struct Child {
    shared: Arc<Shared>,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

struct Shared {
    input: Outbox,
    client: Outbox,
    requests: Mutex<Requests>,
    stderr: Mutex<VecDeque<u8>>,
    redactor: Arc<Redactor>,
}

#[derive(Default)]
struct Requests {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    ended: Option<ChildError>,
}

impl Child {
    pub(super) fn spawn(launch: &Launch, dir: &Path, client: Outbox) -> Result<Self, ChildError> {
        let redactor = Arc::new(Redactor::knowing(&launch.own_variables));
        let dir = launch.cwd.as_ref().map_or_else(|| dir.to_owned(), |cwd| dir.join(cwd));
        let mut command = std::process::Command::new(&launch.command);
        command.args(&launch.args).env_clear().envs(&launch.env).current_dir(&dir);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        platform::start_own_group(&mut command);
        let cannot_start = |error| {
            let cause =
                format!("`{}` cannot be started in {}: {error}", launch.command, dir.display());
            ChildError::Start(redactor.text(&cause))
        };
        let mut process = tokio::process::Command::from(command).spawn().map_err(cannot_start)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three were piped above")
        };

        let (input, writing) = Outbox::new(stdin);
        let (requests, tail) = Default::default();
        let shared = Arc::new(Shared { input, client, requests, stderr: tail, redactor });
        let (stopping, stopped) = (CancellationToken::new(), CancellationToken::new());
        let supervision =
            supervise(Arc::clone(&shared), process, (writing, stdout, stderr), stopping.clone());
        let on_end = stopped.clone().drop_guard();
        tokio::spawn(async move {
            supervision.await;
            drop(on_end);
        });
        Ok(Self { shared, stopping, stopped })
    }

    pub fn is_running(&self) -> bool {
        self.shared.requests.lock().ended.is_none()
    }

    /// Knows the secrets that this child was given.
    pub fn redactor(&self) -> Arc<Redactor> {
        Arc::clone(&self.shared.redactor)
    }

    /// If `cancelled` is set first, the child is told to drop the request.
    pub async fn request(
        &self,
        method: &str,
        params: &RawValue,
        cancelled: &CancellationToken,
    ) -> Reply {
        let (sender, reply) = oneshot::channel();
        let id = {
            let mut requests = self.shared.requests.lock();
            requests.ended.clone().map_or(Ok(()), Err)?;
            requests.last_id += 1;
            let id = requests.last_id;
            requests.waiting.insert(id, sender);
            id
        };
        let exchange = async {
            self.shared.input.send(rpc::request(id, method, params)).await;
            reply.await.unwrap_or(Err(ChildError::Ended(String::new())))
        };
        cancelled.run_until_cancelled(exchange).await.unwrap_or_else(|| {
            self.shared.requests.lock().waiting.remove(&id);
            self.notify(rpc::CANCELLED, &json!({"requestId": id}));
            Err(ChildError::Cancelled)
        })
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &RawValue,
    ) -> Result<T, ChildError> {
        let result = self.request(method, params, &self.stopped).await?;
        serde_json::from_str(result.get())
            .map_err(|error| ChildError::Unusable(format!("{method}: {error}")))
    }

    pub(super) fn notify(&self, method: &str, params: &Value) {
        self.shared.input.send_now(rpc::notification(method, &rpc::raw(params)));
    }

    pub(super) async fn stop(&self) {
        self.stopping.cancel();
        self.stopped.cancelled().await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}

/// Reads the child until it ends or is to be stopped, and then ends its whole process group.
async fn supervise(
    shared: Arc<Shared>,
    mut process: tokio::process::Child,
    (writing, stdout, stderr): (JoinHandle<()>, ChildStdout, ChildStderr),
    stopping: CancellationToken,
) {
    let group = process.id().unwrap_or_default();
    let reading =
        async { tokio::join!(shared.read_replies(stdout, &stopping), shared.keep_stderr(stderr)) };
    tokio::pin!(reading);
    let ending = async {
        tokio::select! {
            () = stopping.cancelled() => {}
            _ = process.wait() => {}
        }
        // Dropping the task that owns stdin closes it.
        writing.abort();
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = tokio::time::timeout(GRACE, process.wait()).await;
            platform::signal_group(group, signal);
        }
        process.wait().await
    };
    tokio::pin!(ending);
    let status = tokio::select! {
        _ = &mut reading => ending.await,
        status = &mut ending => {
            let _ = tokio::time::timeout(GRACE, reading).await;
            status
        }
    };
    shared.end(&status.map_or_else(|error| error.to_string(), |status| status.to_string()));
}

impl Shared {
    async fn read_replies(&self, stdout: ChildStdout, stopping: &CancellationToken) {
        let mut lines = LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, stdout));
        while let Ok(Some(line)) = lines.next().await {
            self.receive(&line).await;
        }
        stopping.cancel();
    }

    async fn receive(&self, line: &Line) {
        match line.frame() {
            Ok(Frame { method: Some(method), id: Some(id), .. }) => {
                let unsupported = rpc::Error::new(
                    ErrorCode::METHOD_NOT_FOUND,
                    "not supported by this client",
                    None,
                );
                self.input.send_now(if method == "ping" {
                    rpc::result(id, "{}")
                } else {
                    rpc::error(id, &unsupported)
                });
            }
            Ok(Frame { method: Some(method), params, .. }) => {
                if let Some(params) = params.filter(|_| method == "notifications/progress") {
                    self.client.send(rpc::notification(&method, params)).await;
                }
            }
            Ok(Frame { id, error: Some(error), .. }) => {
                self.settle(id, Err(ChildError::Answered(error.to_owned())))
            }
            Ok(Frame { id, result, .. }) => {
                self.settle(id, Ok(result.unwrap_or(RawValue::NULL).to_owned()))
            }
            Err(rpc::Malformed { id, error }) => match line.bytes() {
                // Some servers log to stdout.
                Some(text) if !text.starts_with(b"{") || id.is_none() => {
                    self.push_stderr(&[text, b"\n"].concat())
                }
                _ => self.settle(id.as_deref(), Err(ChildError::Unusable(error.message.into()))),
            },
        }
    }

    fn settle(&self, id: Option<&RawValue>, reply: Reply) {
        let id = id.and_then(|id| id.get().parse().ok());
        if let Some(waiting) = id.and_then(|id| self.requests.lock().waiting.remove(&id)) {
            let _ = waiting.send(reply);
        }
    }

    async fn keep_stderr(&self, mut stderr: ChildStderr) {
        let mut chunk = vec![0; STDERR_TAIL_BYTES];
        while let Ok(len @ 1..) = stderr.read(&mut chunk).await {
            self.push_stderr(&chunk[..len]);
        }
    }

    fn push_stderr(&self, bytes: &[u8]) {
        let mut tail = self.stderr.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }

    fn end(&self, status: &str) {
        let tail = String::from_utf8_lossy(self.stderr.lock().make_contiguous()).into_owned();
        let mut lines: Vec<_> = tail
            .lines()
            .rev()
            .take(STDERR_SHOWN_LINES)
            .map(|line| self.redactor.text(line))
            .collect();
        lines.reverse();
        let said = if lines.is_empty() {
            String::new()
        } else {
            format!("; its last output: {}", lines.join(" | "))
        };
        let error = ChildError::Ended(format!(" ({status}{said})"));
        let mut requests = self.requests.lock();
        for (_, waiting) in requests.waiting.drain() {
            let _ = waiting.send(Err(error.clone()));
        }
        requests.ended = Some(error);
    }
}
