//! The clients of the chaos test, and the ledger of what they have been promised.

use std::collections::{BTreeMap, HashMap, HashSet};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Client, Sandbox};

pub const RESOURCES: [&str; 2] = ["src/lib.rs", "db:staging"];

#[derive(Default)]
pub struct Ledger {
    /// Each worker's relay, until it is about to be killed.
    relays: HashMap<usize, u32>,
    /// From the reply that grants a claim until its release is sent.
    holders: HashMap<&'static str, usize>,
    last_tokens: HashMap<&'static str, u64>,
    tokens: HashSet<u64>,
    highest_token: u64,
    /// Whether each note must be there. One whose fate is unknown is left out.
    pub notes: HashMap<String, bool>,
    pub approved: HashSet<String>,
    /// They fail the test at its end, so that a long run shows all of them.
    pub faults: Vec<String>,
    pub tally: BTreeMap<&'static str, usize>,
}

impl Ledger {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// From now on the worker's claims may go to others. Returns its relay.
    pub fn write_off(&mut self, worker: usize) -> Option<u32> {
        self.holders.retain(|_, holder| *holder != worker);
        self.relays.remove(&worker)
    }

    /// `floor` is the highest token that anybody had before this one was asked for.
    fn grant(&mut self, worker: usize, resource: &'static str, token: u64, floor: u64) {
        assert!(token > floor && self.tokens.insert(token), "token {token} came after {floor}");
        self.highest_token = self.highest_token.max(token);
        if self.relays.contains_key(&worker) {
            assert_eq!(self.holders.insert(resource, worker), None, "two hold {resource}");
            assert!(self.last_tokens.insert(resource, token) < Some(token), "{token} is stale");
        }
        self.count("claims granted");
    }
}

enum Outcome {
    Done(Value),
    Refused(String),
    Unknown,
}

#[derive(Clone, Copy)]
enum Claiming {
    Nothing,
    Holds(&'static str),
    MayHold(&'static str),
}

/// One relay, for as long as it lives.
struct Worker<'a> {
    number: usize,
    sandbox: &'a Sandbox,
    ledger: &'a Mutex<Ledger>,
    relay: Client,
    claiming: Claiming,
    last_note: Option<String>,
    /// The arguments, with their token, of the call that was last approved.
    approved: Option<Value>,
}

/// Takes one step for each ticket, which is a random number, and replaces its relay when that is killed.
pub fn work(number: usize, sandbox: &Sandbox, ledger: &Mutex<Ledger>, tickets: &Receiver<u64>) {
    loop {
        let relay = sandbox.client();
        ledger.lock().relays.insert(number, relay.process.id());
        let mut worker = Worker {
            number,
            sandbox,
            ledger,
            relay,
            claiming: Claiming::Nothing,
            last_note: None,
            approved: None,
        };
        while !worker.is_written_off() {
            let Ok(ticket) = tickets.recv() else { return };
            worker.step(ticket);
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.ledger.lock().write_off(self.number);
    }
}

impl Worker<'_> {
    fn is_written_off(&self) -> bool {
        !self.ledger.lock().relays.contains_key(&self.number)
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Outcome {
        let Some(mut reply) = self.relay.call_unless_gone(tool, arguments) else {
            assert!(self.is_written_off(), "a relay has died or hung by itself, in {tool}");
            return Outcome::Unknown;
        };
        if reply["result"]["isError"] == true {
            Outcome::Refused(reply["result"]["content"][0]["text"].as_str().unwrap().into())
        } else if reply["result"].is_object() {
            Outcome::Done(reply["result"]["structuredContent"].take())
        } else {
            let (message, mut ledger) = (reply["error"]["message"].to_string(), self.ledger.lock());
            if message.contains("outcome is unknown") {
                ledger.count("calls cut off");
            } else if tool == "m_drop" && message.contains("the server 'm'") {
                ledger.count("calls of a killed child");
            } else {
                ledger.faults.push(format!("{tool}: {reply}"));
            }
            Outcome::Unknown
        }
    }

    fn step(&mut self, ticket: u64) {
        let name = format!("x{ticket:016x}");
        match ticket % 20 {
            0..6 => self.store(name),
            6 => self.forget(),
            7..16 => self.claim_or_release(RESOURCES[(ticket / 20) as usize % RESOURCES.len()]),
            16 => self.get_approval(name),
            _ => self.use_approval(),
        }
    }

    fn expect_full_disk(&self, refusal: &str) {
        let mut ledger = self.ledger.lock();
        if refusal.contains("no room left") {
            ledger.count("writes refused by a full disk");
        } else {
            ledger.faults.push(refusal.into());
        }
    }

    fn store(&mut self, note: String) {
        match self.call("memory_store", json!({"key": note, "value": note})) {
            Outcome::Done(reply) => {
                assert_eq!(reply["stored"], true);
                self.ledger.lock().notes.insert(note.clone(), true);
                self.ledger.lock().count("notes stored");
                self.last_note = Some(note);
            }
            Outcome::Refused(why) => {
                self.expect_full_disk(&why);
                self.ledger.lock().notes.insert(note, false);
            }
            Outcome::Unknown => {}
        }
    }

    fn forget(&mut self) {
        let Some(note) = self.last_note.take() else { return };
        match self.call("memory_forget", json!({"key": note})) {
            Outcome::Done(reply) => {
                assert_eq!(reply["forgotten"], true, "{note} was lost");
                self.ledger.lock().notes.insert(note, false);
            }
            Outcome::Refused(why) => self.expect_full_disk(&why),
            Outcome::Unknown => drop(self.ledger.lock().notes.remove(&note)),
        }
    }

    fn claim_or_release(&mut self, wanted: &'static str) {
        self.claiming = match self.claiming {
            Claiming::Nothing => self.claim(wanted),
            Claiming::Holds(resource) | Claiming::MayHold(resource) => self.release(resource),
        };
    }

    fn claim(&mut self, resource: &'static str) -> Claiming {
        let floor = self.ledger.lock().highest_token;
        match self.call("claim_acquire", json!({"resource": resource})) {
            Outcome::Done(claim) => {
                assert_eq!(claim["renewed"], false, "a released or refused claim was held");
                self.ledger.lock().grant(
                    self.number,
                    resource,
                    claim["token"].as_u64().unwrap(),
                    floor,
                );
                return Claiming::Holds(resource);
            }
            Outcome::Unknown => return Claiming::MayHold(resource),
            Outcome::Refused(why) if why.contains("is held by") => {
                self.ledger.lock().count("claims contended")
            }
            Outcome::Refused(why) => self.expect_full_disk(&why),
        }
        Claiming::Nothing
    }

    fn release(&mut self, resource: &'static str) -> Claiming {
        self.ledger.lock().holders.retain(|_, holder| *holder != self.number);
        match self.call("claim_release", json!({"resource": resource})) {
            Outcome::Done(reply) => {
                let was_held =
                    matches!(self.claiming, Claiming::Holds(_)) && !self.is_written_off();
                assert!(reply["released"] == true || !was_held, "a claim was lost: {reply}");
                Claiming::Nothing
            }
            Outcome::Refused(why) => {
                self.expect_full_disk(&why);
                self.claiming
            }
            Outcome::Unknown => Claiming::MayHold(resource),
        }
    }

    fn get_approval(&mut self, name: String) {
        let Outcome::Refused(why) = self.call("m_drop", json!({"name": name})) else { return };
        let Some(token) = why.split('\'').nth(1).filter(|_| why.contains("evokore approve")) else {
            return;
        };
        self.ledger.lock().approved.insert(name.clone());
        // A kill or the clock can make this fail, before or after it has taken effect.
        self.sandbox.run(&["approve", token]);
        self.approved = Some(json!({"name": name, "_evokore_approval_token": token}));
        self.use_approval();
    }

    /// Again and again, whatever came of it before. The child's own record is the judge.
    fn use_approval(&mut self) {
        let Some(arguments) = self.approved.clone() else { return };
        self.ledger.lock().count("tries to use an approval");
        self.call("m_drop", arguments);
    }
}
