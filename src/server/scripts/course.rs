//! One pass of a script through a runner: from its top, by way of its journal, to its end or a pause.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::calls::{self, Made};
use super::run::Run;
use crate::index::json::fingerprint;
use crate::managers::scripts::journal::{Step, Wake};
use crate::managers::scripts::runner::{Order, Runner, Start, Word};
use crate::managers::scripts::{COMMON_DECLARATIONS, Code, Fault, Report, declare, typecheck};
use crate::rpc::{self, Raw};
use crate::server::toolbox;

const MAX_OUTPUT_BYTES: usize = 100_000;
const MAX_JOURNAL_BYTES: usize = 256 << 20;
const MAX_TIMERS: usize = 10_000;
/// A script is saved once it has run this long, whatever it has done.
const SAVE_AFTER: Duration = Duration::from_millis(500);
/// How long calls in progress are waited for when a script is to end.
const CALL_PATIENCE: Duration = Duration::from_secs(5);

const READ_RECHECK: Duration = Duration::from_millis(10);

pub(super) enum Stop {
    /// With the start of its result's JSON, and the length of the whole.
    Ended(Result<(String, usize), Fault>),
    /// It waits for the requests with these tokens.
    Asked(Vec<String>),
    /// The server is stopping.
    Closing,
}

impl Stop {
    pub fn failed(code: Code, message: impl Into<String>) -> Self {
        Self::Ended(Err(Fault::new(code, message)))
    }
}

pub(super) struct Course<'a> {
    run: &'a Arc<Run>,
    /// The path of each call that the script has asked for.
    paths: Vec<String>,
    /// Those that are not sent yet, with their arguments.
    wanted: Vec<(u64, Raw)>,
    wanted_bytes: usize,
    in_progress: JoinSet<(u64, Made)>,
    /// Calls whose outcome the journal has, and the script has not been told.
    finished: VecDeque<u64>,
    timers: BTreeSet<(Instant, u64)>,
    due: HashMap<u64, Instant>,
    asked: Vec<String>,
    returned: Option<(String, usize)>,
    unhandled: Option<Fault>,
    log_bytes: usize,
    warnings: Vec<String>,
}

impl<'a> Course<'a> {
    pub fn new(run: &'a Arc<Run>) -> Self {
        let (paths, wanted, in_progress, finished, timers, due, asked, warnings) =
            Default::default();
        Self {
            run,
            paths,
            wanted,
            wanted_bytes: 0,
            in_progress,
            finished,
            timers,
            due,
            asked,
            returned: None,
            unhandled: None,
            log_bytes: 0,
            warnings,
        }
    }

    pub async fn drive(&mut self) -> Stop {
        let (run, limits) = (self.run, self.run.session.setup().settings.scripts.clone());
        let timed = async {
            let _turn = run.services().scripts.turns.acquire().await;
            let over = || {
                Fault::new(
                    Code::Timeout,
                    format!("The script passed its time limit of {:?}.", limits.time),
                )
            };
            timeout(limits.time, self.pass()).await.unwrap_or_else(|_| Err(over()))
        };
        let saving = async {
            sleep(SAVE_AFTER.min(limits.patience)).await;
            // A task of its own, since a save must not be dropped halfway.
            let run = Arc::clone(run);
            tokio::spawn(async move { run.save(None).await });
            std::future::pending().await
        };
        let stop = tokio::select! {
            biased;
            stop = run.interruption() => stop,
            passed = timed => passed.unwrap_or_else(|fault| Stop::Ended(Err(fault))),
            never = saving => never,
        };
        if matches!(stop, Stop::Ended(_)) && self.only_reads() {
            run.session.ended.cancel();
        }
        if timeout(CALL_PATIENCE, async { while self.in_progress.join_next().await.is_some() {} })
            .await
            .is_err()
        {
            run.session.ended.cancel();
        }
        stop
    }

    async fn start(&self) -> Result<Start, Fault> {
        let Run { session, charge, journal, is_new, .. } = &**self.run;
        let (setup, is_new) = (session.setup(), *is_new && journal.lock().bytes == 0);
        let namespaces = calls::namespaces(&setup, &charge.code).await;
        if is_new && setup.settings.scripts.checks_types {
            let inventory = toolbox::inventory(session, &setup);
            let used = inventory.tools.iter().filter(|tool| {
                tool.path
                    .as_ref()
                    .and_then(|path| path.split('.').next())
                    .is_some_and(|name| charge.code.contains(name))
            });
            typecheck::check(
                &charge.code,
                &(COMMON_DECLARATIONS.to_owned() + &declare(used)),
                &session.environment(),
            )
            .await?;
        }
        let (clock, memory_bytes) = (journal.lock().clock(), setup.settings.scripts.memory_bytes);
        Ok(Start {
            code: charge.code.clone(),
            namespaces,
            is_new,
            seed: charge.seed,
            clock,
            memory_bytes,
        })
    }

    async fn pass(&mut self) -> Result<Stop, Fault> {
        let (mut order, runners) =
            (Order::Start(self.start().await?), &self.run.services().scripts.runners);
        let mut runner = runners.hire().map_err(|error| {
            Fault::new(Code::RunnerUnavailable, format!("No runner can be started: {error}"))
        })?;
        let mut replayed: VecDeque<_> = self.run.journal.lock().wakes().collect();
        self.run.live(|live| live.logs.clear());
        let stop = loop {
            if let Some(fault) = self.turn(&mut runner, &order).await? {
                break Stop::Ended(Err(fault));
            }
            self.recognise()?;
            let wake = match replayed.pop_front() {
                Some(wake) => wake,
                None => match self.next_wake().await {
                    Ok(wake) => wake,
                    Err(stop) => break stop,
                },
            };
            order = self.order(wake)?;
        };
        if matches!(stop, Stop::Ended(Ok(_))) && !self.in_progress.is_empty() {
            self.warnings.push(format!("It returned with {} reads in progress, and nothing that was to follow them has run.", self.in_progress.len()));
        }
        runners.give_back(runner).await;
        Ok(stop)
    }

    /// Lets the script run until it is idle. Returns its failure; one that leaves the runner busy is an error.
    async fn turn(&mut self, runner: &mut Runner, order: &Order) -> Result<Option<Fault>, Fault> {
        let (mut failure, most) = (None, self.run.session.setup().settings.scripts.calls);
        self.unhandled = None;
        runner.order(order).await;
        loop {
            match runner.hear().await? {
                Word::Call(..) if self.paths.len() >= most => {
                    return Err(Fault::new(
                        Code::LimitToolCalls,
                        format!("A script may make at most {most} calls."),
                    ));
                }
                Word::Call(_, path, arguments) => {
                    self.paths.push(path);
                    self.wanted_bytes += arguments.get().len();
                    self.wanted.push((self.paths.len() as u64, arguments));
                }
                Word::Timer(id, ms) => {
                    let at = Instant::now() + Duration::from_millis(ms.min(u32::MAX.into()));
                    self.due.insert(id, at);
                    self.timers.insert((at, id));
                }
                Word::Clear(id) => self.clear(id),
                Word::Log(line) => {
                    let room = MAX_OUTPUT_BYTES.saturating_sub(self.log_bytes);
                    self.log_bytes += line.len() + 1;
                    self.run.live(|live| {
                        live.logs.extend(
                            (room > 0).then(|| line[..line.floor_char_boundary(room)].into()),
                        )
                    });
                }
                Word::Return(start, length) => self.returned = Some((start, length)),
                Word::Fail(fault) => failure = failure.or(Some(fault)),
                Word::Unhandled(fault) => self.unhandled = Some(fault),
                Word::Idle(ticks) => {
                    if !ticks.is_empty() {
                        self.run.journal.lock().add(Step::Clock(ticks));
                    }
                    return Ok(failure);
                }
            }
            if self.timers.len() > MAX_TIMERS || self.wanted_bytes > MAX_JOURNAL_BYTES {
                return Err(Fault::new(
                    Code::Memory,
                    format!(
                        "A script may have {MAX_TIMERS} timers, and send {} MiB of arguments.",
                        MAX_JOURNAL_BYTES >> 20
                    ),
                ));
            }
            // A script that floods must not keep the thread to itself.
            tokio::task::consume_budget().await;
        }
    }

    /// Whether all calls in progress have passed the gate as reads.
    fn only_reads(&self) -> bool {
        self.run.reads_in_progress.load(Ordering::Relaxed) >= self.in_progress.len()
    }

    fn clear(&mut self, timer: u64) {
        self.due.remove(&timer).map(|at| self.timers.remove(&(at, timer)));
    }

    fn path(&self, number: u64) -> &str {
        self.paths.get(number as usize - 1).map_or("", String::as_str)
    }

    fn print(&self, number: u64, arguments: &RawValue) -> String {
        fingerprint(self.path(number), Some(arguments)).to_hex().to_string()
    }

    /// Takes the calls that were made before out of those to be sent.
    fn recognise(&mut self) -> Result<(), Fault> {
        for (number, arguments) in std::mem::take(&mut self.wanted) {
            let known = self.run.journal.lock().call(number);
            match known {
                None => self.wanted.push((number, arguments)),
                Some((print, _)) if print != self.print(number, &arguments) => {
                    return Err(self.mismatch(number));
                }
                Some((print, outcome)) => {
                    if outcome.is_none() {
                        let unknown = Fault::new(
                            Code::OutcomeUnknown,
                            "The server ended while this call was in progress. It may or may not have happened, and is not repeated.",
                        );
                        self.run.journal.lock().add(Step::Outcome(
                            number,
                            print,
                            calls::failure(&unknown),
                        ));
                    }
                    self.finished.push_back(number);
                }
            }
        }
        Ok(())
    }

    fn mismatch(&self, number: u64) -> Fault {
        Fault::new(
            Code::ReplayMismatch,
            format!("When it was resumed, the script did not make call {number} as before."),
        )
    }

    fn order(&mut self, wake: Wake) -> Result<Order, Fault> {
        match wake {
            Wake::Timer(id) => {
                self.clear(id);
                Ok(Order::Fire(id))
            }
            Wake::Call(number) => {
                let (at, known) = (
                    self.finished.iter().position(|&other| other == number),
                    self.run.journal.lock().call(number),
                );
                let (at, outcome) = at
                    .zip(known.and_then(|(_, outcome)| outcome))
                    .ok_or_else(|| self.mismatch(number))?;
                self.finished.remove(at);
                if let Some(fault) =
                    calls::fault_in(&outcome).filter(|fault| fault.code == Code::OutcomeUnknown)
                {
                    self.warnings.push(format!(
                        "Call {number}, {}: {}",
                        self.path(number),
                        fault.message
                    ));
                }
                Ok(Order::Settle(number, outcome))
            }
        }
    }

    /// Sends what the script has asked for, and waits for the next thing to tell it. Once a call
    /// needs approval it is told nothing more, and pauses when the others have ended.
    async fn next_wake(&mut self) -> Result<Wake, Stop> {
        for (number, arguments) in std::mem::take(&mut self.wanted) {
            let (run, path, print) = (
                Arc::clone(self.run),
                self.path(number).to_owned(),
                self.print(number, &arguments),
            );
            self.in_progress.spawn(async move {
                (number, calls::make(run, number, &path, print, arguments).await)
            });
        }
        let wake = loop {
            if self.run.journal.lock().bytes > MAX_JOURNAL_BYTES {
                return Err(Stop::failed(
                    Code::Memory,
                    format!(
                        "A script may receive at most {} MiB of results.",
                        MAX_JOURNAL_BYTES >> 20
                    ),
                ));
            }
            let goes_on = self.asked.is_empty();
            // With no result, as after a bare `main()`, what it has begun is its work. With one, only writes are waited for.
            let has_result = self.returned.as_ref().is_some_and(|(json, _)| json != "null");
            let timer = self
                .timers
                .first()
                .copied()
                .filter(|_| goes_on && !has_result && self.unhandled.is_none());
            let is_awaited = !(has_result && goes_on && self.only_reads());
            if let Some(&number) = self.finished.front().filter(|_| goes_on) {
                break Wake::Call(number);
            }
            tokio::select! {
                biased;
                Some(joined) = self.in_progress.join_next(), if is_awaited => match joined {
                    Ok((number, Made::Finished)) => self.finished.push_back(number),
                    Ok((_, Made::Asked(token))) => self.asked.push(token),
                    Err(_) => return Err(Stop::failed(Code::Interrupted, "A call failed inside evokore; the cause is in the home's server.log.")),
                },
                () = sleep(READ_RECHECK), if has_result && is_awaited && !self.in_progress.is_empty() => {}
                Some(id) = async { let (at, id) = timer?; sleep_until(at).await; Some(id) } => break Wake::Timer(id),
                else => return Err(match self.returned.take() {
                    _ if !goes_on => Stop::Asked(std::mem::take(&mut self.asked)),
                    _ if let Some(fault) = self.unhandled.take() => Stop::Ended(Err(fault)),
                    Some(result) => Stop::Ended(Ok(result)),
                    None => Stop::failed(Code::Timeout, "The script awaits a promise that nothing can settle."),
                }),
            }
        };
        self.run.journal.lock().add(Step::Woken(wake));
        Ok(wake)
    }

    /// The result comes before the logs in the room that there is.
    pub fn report(mut self, outcome: Result<(String, usize), Fault>) -> Report {
        let (mut logs, journal) =
            (self.run.live(|live| live.logs.clone()).unwrap_or_default(), self.run.journal.lock());
        let unfinished = (1..).zip(&self.paths).filter(|(number, _)| {
            journal.call(*number).is_some_and(|(_, outcome)| outcome.is_none())
        });
        self.warnings.extend(unfinished.map(|(number, path)| {
            format!("Call {number}, {path}, had not answered: its outcome is unknown.")
        }));
        let error = outcome.clone().err();
        let written: Vec<_> = journal
            .writes()
            .filter(|_| error.is_some())
            .filter_map(|number| self.paths.get(number as usize - 1))
            .map(String::as_str)
            .collect();
        self.warnings.extend(
            (!written.is_empty()).then(|| {
                format!("Before it failed, it sent these writes: {}.", written.join(", "))
            }),
        );
        let result = outcome.ok().map(|(start, length)| {
            rpc::parse(&rpc::without_lone_surrogates(&start)).filter(|_| length.max(start.len()) <= MAX_OUTPUT_BYTES).unwrap_or_else(|| {
                self.warnings.push(format!("The result has {length} characters, and is cut to the first {MAX_OUTPUT_BYTES} bytes of its JSON, as text. Return less."));
                rpc::raw(&start[..start.floor_char_boundary(MAX_OUTPUT_BYTES)])
            })
        });
        let mut room =
            MAX_OUTPUT_BYTES.saturating_sub(result.as_ref().map_or(0, |result| result.get().len()));
        self.warnings
            .extend((self.log_bytes > room).then(|| {
                format!("The logs have {} bytes, and are cut to {room}.", self.log_bytes)
            }));
        logs.retain_mut(|line| {
            let fits = room > 0;
            line.truncate(line.floor_char_boundary(room));
            room = room.saturating_sub(line.len() + 1);
            fits
        });
        Report { result, error, logs, warnings: self.warnings }
    }
}
