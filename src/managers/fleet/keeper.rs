//! The server's side of a keeper: a small process of ours that runs one job at a time, reads its
//! output, and says that it has ended only when its whole process tree has gone.

use std::fs::File;
use std::io;
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::config::Environment;
use crate::platform::{self, Group};
use crate::rpc;

/// How much of its standard output is a job's result.
pub const MAX_RESULT_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<String>,
    pub dir: String,
    pub env: Environment,
    pub input: String,
    /// The variables whose values must not be in its output.
    pub secrets: Environment,
    pub time_limit_ms: u64,
    /// Its standard output is a report of ours, to be neither logged nor redacted.
    pub reports: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Program),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Started(u32),
    /// Redacted. It is empty if the job has printed only part of a line.
    Output(String),
    Ended(Ending),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    pub exit_code: Option<u8>,
    /// What went wrong, besides the exit code.
    pub fault: Option<String>,
    pub output: String,
    pub result: String,
    /// Without only the values of its own secrets, since redaction by pattern spoils code and JSON.
    pub exact_result: String,
}

impl Ending {
    pub fn is_success(&self) -> bool {
        self.exit_code == Some(0) && self.fault.is_none()
    }
}

pub(super) struct Keeper {
    /// Its jobs' group, which ends them even if the keeper is killed along with the server.
    group: Group,
    process: Child,
    orders: ChildStdin,
    words: Lines<BufReader<ChildStdout>>,
}

impl Keeper {
    /// It and its group hold `lock` open for as long as a job of theirs could be alive.
    pub fn start(lock: &File) -> io::Result<Self> {
        let group = Group::holding(lock.try_clone()?.into())?;
        let mut command = Command::new(platform::running_executable()?);
        command
            .arg0("evokore")
            .args(["keeper", &group.id().to_string(), "--home", "/"])
            .env_clear()
            .process_group(0);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(lock.try_clone()?)
            .spawn()?;
        let (orders, words) =
            process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { group, process, orders, words: BufReader::new(words).lines() })
    }

    pub fn is_sound(&mut self) -> bool {
        self.group.is_led() && matches!(self.process.try_wait(), Ok(None))
    }

    /// A keeper that has gone shows in [`Self::hear`].
    pub async fn order(&mut self, order: &Order) {
        let _ = self.orders.write_all(format!("{}\n", rpc::raw(order)).as_bytes()).await;
    }

    pub async fn hear(&mut self) -> Option<Word> {
        serde_json::from_str(&self.words.next_line().await.ok()??).ok()
    }

    pub async fn end(mut self) {
        drop((self.orders, self.words));
        let _ = self.process.wait().await;
        self.group.end().await;
    }
}
