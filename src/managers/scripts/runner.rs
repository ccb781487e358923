//! The server's side of a runner: a process of ours that holds one script at a time, and has no
//! variable, key or store in it. Ending a script that is past a limit is killing that process.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Notify;

use super::{Code, Fault};
use crate::platform;
use crate::rpc::{self, LineReader, Raw};

const MAX_IDLE: usize = 4;
const IDLE_LIFE: Duration = Duration::from_secs(300);

/// Readings of the clock: each time in milliseconds, and how often in a row it was read.
pub type Ticks = Vec<(i64, u64)>;

/// Each namespace's methods; `None` where they are not known.
pub type Namespaces = BTreeMap<String, Option<Vec<String>>>;

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub code: String,
    pub namespaces: Namespaces,
    /// Whether names are to be checked before it runs.
    pub is_new: bool,
    pub seed: u64,
    /// What the clock gives before it gives the real time.
    pub clock: Ticks,
    pub memory_bytes: usize,
}

/// The runner answers each but `End` with words that finish in `Idle`.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Start),
    Settle(u64, Arc<Raw>),
    Fire(u64),
    End,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    /// Its number, its path and its arguments.
    Call(u64, String, Raw),
    /// Its number and its delay.
    Timer(u64, u64),
    Clear(u64),
    Log(String),
    /// The start of the result's JSON, and the length of all of it.
    Return(String, usize),
    Fail(Fault),
    /// A rejection that nothing has handled so far.
    Unhandled(Fault),
    /// The script can do no more until it is woken. It has made these new readings of the clock.
    Idle(Ticks),
}

pub struct Runner {
    process: Child,
    orders: ChildStdin,
    words: LineReader<BufReader<ChildStdout>>,
}

impl Runner {
    fn start() -> io::Result<Self> {
        let mut command = Command::new(platform::running_executable()?);
        command
            .arg0("evokore")
            .args(["runner", "--home", "/"])
            .env_clear()
            .env("TZ", "UTC")
            .process_group(0)
            .kill_on_drop(true);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (orders, words) =
            process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            process,
            orders,
            words: LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, words)),
        })
    }

    /// A runner that has gone shows in [`Self::hear`].
    pub async fn order(&mut self, order: &Order) {
        let _ = self.orders.write_all(format!("{}\n", rpc::raw(order)).as_bytes()).await;
    }

    pub async fn hear(&mut self) -> Result<Word, Fault> {
        let Ok(Some(line)) = self.words.next().await else {
            return Err(Fault::new(
                Code::RuntimeError,
                "The script ended its runner, as one that is nested too deeply can.",
            ));
        };
        let too_large = || {
            Fault::new(
                Code::Memory,
                format!("A call's arguments may have at most {} MiB.", rpc::MAX_FRAME_BYTES >> 20),
            )
        };
        let text = String::from_utf8_lossy(line.bytes().ok_or_else(too_large)?);
        serde_json::from_str(&rpc::without_lone_surrogates(&text)).map_err(|error| {
            Fault::new(
                Code::RuntimeError,
                format!("The script has broken its own runtime: {error}"),
            )
        })
    }
}

/// Runners that are ready for a script.
#[derive(Default)]
pub struct Pool {
    idle: Mutex<Vec<(Instant, Runner)>>,
    returned: Notify,
}

impl Pool {
    pub fn hire(&self) -> io::Result<Runner> {
        let mut idle = self.idle.lock();
        idle.retain_mut(|(_, runner)| matches!(runner.process.try_wait(), Ok(None)));
        idle.pop().map_or_else(Runner::start, |(_, runner)| Ok(runner))
    }

    /// `runner` is idle.
    pub async fn give_back(&self, mut runner: Runner) {
        runner.order(&Order::End).await;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((Instant::now(), runner));
            self.returned.notify_one();
        }
    }

    /// Ends those that have long been unused, for as long as it is polled.
    pub async fn tidy(&self) {
        loop {
            self.returned.notified().await;
            while !self.idle.lock().is_empty() {
                tokio::time::sleep(IDLE_LIFE).await;
                self.idle.lock().retain(|(since, _)| since.elapsed() < IDLE_LIFE);
            }
        }
    }
}
