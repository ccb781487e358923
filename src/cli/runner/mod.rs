//! `evokore runner`: runs scripts on QuickJS, one at a time. The server starts it, and talks on its stdio.

mod compile;
mod web;

use std::cell::RefCell;
use std::io::{self, BufRead, Write};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, channel};

use rquickjs::context::EvalOptions;
use rquickjs::prelude::Func;
use rquickjs::{CatchResultExt, Context, Ctx, Function, Object, Runtime};

use self::compile::{Compiled, compile};
use crate::managers::scripts::runner::{Order, Ticks, Word};
use crate::managers::scripts::{Code, Fault};
use crate::store::Time;
use crate::{platform, rpc};

const SCRIPT_STACK_BYTES: usize = 4 << 20;
/// The parser recurses as deeply as a script is nested.
const THREAD_STACK_BYTES: usize = 64 << 20;

pub(super) fn run() -> anyhow::Result<ExitCode> {
    let (sender, orders) = channel();
    std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(move || {
        platform::lower_thread_priority();
        let _ = std::panic::catch_unwind(move || {
            while serve(&orders).is_some() {
                platform::release_free_memory();
            }
        });
        std::process::exit(1);
    })?;
    // This thread ends the process when the server goes, whatever the script is doing.
    for line in io::stdin().lock().lines() {
        sender
            .send(serde_json::from_str(&line?)?)
            .map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn say_line(line: &str) {
    let _ = io::stdout().write_all(&[line.as_bytes(), b"\n"].concat());
}

fn say(word: &Word) {
    say_line(rpc::raw(word).get());
}

/// What a script could not get the same of twice, unless it comes from here.
#[derive(Default)]
struct World {
    /// Last first.
    replayed: Ticks,
    read: Ticks,
    seed: u64,
    drawn: u64,
    script: Option<Compiled>,
}

impl World {
    fn now(&mut self) -> f64 {
        if let Some((time, times)) = self.replayed.pop() {
            self.replayed.extend((times > 1).then(|| (time, times - 1)));
            return time as f64;
        }
        let Time(now) = Time::now();
        match self.read.last_mut() {
            Some((time, times)) if *time == now => *times += 1,
            _ => self.read.push((now, 1)),
        }
        now as f64
    }

    /// By a hash, whose values no upgrade of a library changes under a paused script.
    fn random(&mut self) -> f64 {
        self.drawn += 1;
        let mut bytes = [0; 8];
        blake3::Hasher::new()
            .update(&self.seed.to_le_bytes())
            .update(&self.drawn.to_le_bytes())
            .finalize_xof()
            .fill(&mut bytes);
        (u64::from_le_bytes(bytes) >> 11) as f64 / (1_u64 << 53) as f64
    }

    fn fail(&self, message: &str, stack: &str) {
        say(&Word::Fail(self.fault(message, stack)));
    }

    fn fault(&self, message: &str, stack: &str) -> Fault {
        let code = if ["InternalError: out of memory", "InternalError: string too long"]
            .contains(&message)
        {
            Code::Memory
        } else {
            Code::RuntimeError
        };
        let placed = self.script.as_ref().and_then(|script| {
            Some(Fault::at(code, message, &script.source, script.position(stack)?))
        });
        placed.unwrap_or_else(|| Fault::new(code, message))
    }
}

fn evaluate<'js>(ctx: &Ctx<'js>, name: &str, code: &str) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    options.filename = Some(name.into());
    ctx.eval_with_options(code, options)
}

/// Sets the globals up, and returns the object that the runtime is driven by.
fn furnish<'js>(ctx: &Ctx<'js>, world: &Rc<RefCell<World>>) -> rquickjs::Result<Object<'js>> {
    evaluate(ctx, "web", include_str!("../../../data/script/web.js"))?
        .call::<_, ()>((web::host(ctx)?,))?;
    let (host, [clock, dice, failing]) =
        (Object::new(ctx.clone())?, [(); 3].map(|()| Rc::clone(world)));
    host.set("now", Func::from(move || clock.borrow_mut().now()))?;
    host.set("random", Func::from(move || dice.borrow_mut().random()))?;
    host.set("say", Func::from(|line: String| say_line(&line)))?;
    host.set(
        "fail",
        Func::from(move |message: String, stack: String, is_final: bool| {
            say(&if is_final { Word::Fail } else { Word::Unhandled }(
                failing.borrow().fault(&message, &stack),
            ))
        }),
    )?;
    evaluate(ctx, "runtime", include_str!("../../../data/script/runtime.js"))?.call((host,))
}

/// Makes a fresh engine, and then serves one script in it.
fn serve(orders: &Receiver<Order>) -> Option<()> {
    let (runtime, world) = (Runtime::new().ok()?, Rc::<RefCell<World>>::default());
    runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        |ctx, promise, reason, is_handled| {
            let _ = ctx
                .globals()
                .get::<_, Function>("trackRejection")
                .and_then(|track| track.call::<_, ()>((promise, reason, is_handled)))
                .catch(&ctx);
        },
    )));
    let context = Context::full(&runtime).ok()?;
    let driver = context
        .with(|ctx| furnish(&ctx, &world).map(|driver| rquickjs::Persistent::save(&ctx, driver)))
        .ok()?;
    loop {
        let order = orders.recv().ok()?;
        match &order {
            Order::End => return Some(()),
            Order::Start(start) => runtime.set_memory_limit(start.memory_bytes),
            _ => {}
        }
        context.with(|ctx| {
            let obeyed =
                driver.clone().restore(&ctx).and_then(|driver| obey(&ctx, &driver, order, &world));
            if let Err(error) = obeyed.catch(&ctx) {
                let error = error.to_string();
                world.borrow().fail(
                    if error.contains("out of memory") {
                        "InternalError: out of memory"
                    } else {
                        error.lines().next().unwrap_or_default()
                    },
                    &error,
                );
            }
            // Only a lack of memory, or a microtask of the script's, throws outside a promise.
            if let Err(error) = ctx.drain_jobs() {
                let error = error.to_string();
                world.borrow().fail(
                    if error.contains("memory") || error.contains("null") {
                        "InternalError: out of memory"
                    } else {
                        &error
                    },
                    &error,
                );
            }
            let _ = driver
                .clone()
                .restore(&ctx)
                .and_then(|driver| driver.get::<_, Function>("rest")?.call::<_, ()>(()))
                .catch(&ctx);
        });
        say(&Word::Idle(std::mem::take(&mut world.borrow_mut().read)));
    }
}

fn obey<'js>(
    ctx: &Ctx<'js>,
    driver: &Object<'js>,
    order: Order,
    world: &RefCell<World>,
) -> rquickjs::Result<()> {
    let method = |name: &str| driver.get::<_, Function>(name);
    match order {
        Order::Start(start) => {
            let is_global = |name: &str| ctx.globals().contains_key(name).unwrap_or(false);
            let script = match compile(&start, &is_global) {
                Ok(script) => script,
                Err(fault) => {
                    say(&Word::Fail(fault));
                    return Ok(());
                }
            };
            let (code, replayed) = (script.code.clone(), start.clock.into_iter().rev().collect());
            *world.borrow_mut() =
                World { replayed, seed: start.seed, script: Some(script), ..World::default() };
            let namespaces: std::collections::BTreeMap<_, _> = start
                .namespaces
                .into_iter()
                .map(|(name, methods)| (name, methods.unwrap_or_default()))
                .collect();
            method("start")?
                .call((evaluate(ctx, compile::FILE, &code)?, rpc::raw(&namespaces).get()))
        }
        Order::Settle(number, outcome) => method("settle")?.call((number, outcome.get())),
        Order::Fire(timer) => method("fire")?.call((timer,)),
        Order::End => Ok(()),
    }
}
