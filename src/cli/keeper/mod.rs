//! `evokore keeper`: the parent of a job's processes. The server starts it, and talks on its stdio.

mod printed;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::printed::Printed;
use crate::managers::fleet::keeper::{Ending, Order, Program, Word};
use crate::platform::{self, EndSignals, Offspring, Signal};
use crate::rpc;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// The same with the server gone, when the next one is waiting to take over.
const HURRIED_GRACE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

struct Keeper {
    offspring: Offspring,
    orders: Lines<BufReader<pipe::Receiver>>,
    deaths: tokio::signal::unix::Signal,
    signals: EndSignals,
    is_dismissed: bool,
}

pub(super) fn run(group: u32) -> anyhow::Result<ExitCode> {
    crate::cli::runtime()?.block_on(async {
        let mut keeper = Keeper {
            offspring: Offspring::watch(group)?,
            orders: BufReader::new(pipe::Receiver::from_owned_fd(
                io::stdin().as_fd().try_clone_to_owned()?,
            )?)
            .lines(),
            deaths: signal(SignalKind::child())?,
            signals: EndSignals::catch()?,
            is_dismissed: false,
        };
        while !keeper.is_dismissed
            && let Some(order) = keeper.orders.next_line().await?
        {
            if let Order::Run(program) = serde_json::from_str(&order)? {
                let ending = keeper.keep(&program).await.unwrap_or_else(|error| Ending {
                    // As a shell does.
                    exit_code: Some(if error.kind() == io::ErrorKind::NotFound {
                        127
                    } else {
                        126
                    }),
                    fault: Some(format!("it cannot be started in {}: {error}", program.dir)),
                    ..Ending::default()
                });
                say(&Word::Ended(ending));
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// A server that has gone shows on stdin.
fn say(word: &Word) {
    let _ = io::stdout().write_all(format!("{}\n", rpc::raw(word)).as_bytes());
}

impl Keeper {
    /// Returns the process, and its stdin if it has input, its stdout and its stderr.
    fn spawn(
        &self,
        program: &Program,
    ) -> io::Result<(u32, Option<pipe::Sender>, [pipe::Receiver; 2])> {
        let (name, args) = program.command.split_first().ok_or(io::ErrorKind::NotFound)?;
        let (feed, stdin) = (!program.input.is_empty()).then(pipe::pipe).transpose()?.unzip();
        let ((stdout, out), (stderr, err)) = (pipe::pipe()?, pipe::pipe()?);
        let mut command = Command::new(name);
        command.args(args).env_clear().envs(&program.env).current_dir(&program.dir);
        command.stdin(
            stdin
                .map(pipe::Receiver::into_blocking_fd)
                .transpose()?
                .map_or_else(Stdio::null, Stdio::from),
        );
        command.stdout(stdout.into_blocking_fd()?).stderr(stderr.into_blocking_fd()?);
        self.offspring.admit(&mut command);
        Ok((command.spawn()?.id(), feed, [out, err]))
    }

    async fn keep(&mut self, program: &Program) -> io::Result<Ending> {
        let (pid, feed, [mut out, mut err]) = self.spawn(program)?;
        say(&Word::Started(pid));
        let printed = Printed::new(program);
        let drain = async |pipe: &mut pipe::Receiver, is_stdout| {
            let mut chunk = Vec::with_capacity(platform::INPUT_CHUNK);
            while let Ok(1..) = pipe.read_buf(&mut chunk).await {
                printed.add(&chunk, is_stdout);
                chunk.clear();
            }
        };
        let feeding = async { feed?.write_all(program.input.as_bytes()).await.ok() };
        let mut streams = std::pin::pin!(async {
            tokio::join!(feeding, drain(&mut out, true), drain(&mut err, false))
        });
        let mut tree = std::pin::pin!(self.outlast(pid, program.time_limit_ms));
        let mut is_drained = false;
        let reporting = async {
            loop {
                sleep(TICK).await;
                printed.due().into_iter().for_each(|text| say(&Word::Output(text)));
            }
        };
        let (exit_code, fault) = tokio::select! {
            ended = async { loop {
                tokio::select! {
                    ended = &mut tree => break ended,
                    _ = &mut streams, if !is_drained => is_drained = true,
                }
            } } => ended,
            never = reporting => never,
        };
        if !is_drained {
            // A process outside the tree may have been handed the pipes.
            let _ = timeout(TICK, streams).await;
        }
        Ok(Ending { exit_code, fault, ..printed.finish() })
    }

    /// Waits until nothing of the job is left. What outlives its first process is ended.
    async fn outlast(&mut self, first: u32, time_limit_ms: u64) -> (Option<u8>, Option<String>) {
        let (mut exit_code, mut fault, mut kill_at) = (None, None, None::<Instant>);
        let limit = Duration::from_millis(time_limit_ms);
        let deadline = Instant::now() + limit;
        loop {
            let must_end = tokio::select! {
                _ = self.deaths.recv() => false,
                () = sleep(TICK), if kill_at.is_some() => false,
                () = sleep_until(deadline), if kill_at.is_none() => {
                    fault = Some(format!("it passed its time limit of {limit:?}"));
                    true
                }
                signal = self.signals.next() => {
                    fault = Some(format!("its keeper got signal {}", signal.as_raw()));
                    true
                }
                order = self.orders.next_line(), if !self.is_dismissed => {
                    self.is_dismissed = !matches!(order, Ok(Some(_)));
                    true
                }
            };
            let remains = self.offspring.reap(|pid, status| {
                exit_code = exit_code.or((pid == first).then(|| platform::exit_code(status)));
            });
            match kill_at {
                _ if !remains => return (exit_code, fault),
                None if must_end || exit_code.is_some() => {
                    self.offspring.signal(Signal::TERM);
                    kill_at = Some(
                        Instant::now() + if self.is_dismissed { HURRIED_GRACE } else { GRACE },
                    );
                }
                Some(due) if due <= Instant::now() => self.offspring.signal(Signal::KILL),
                _ => {}
            }
        }
    }
}
