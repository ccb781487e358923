use serde_json::{Value, json};

use crate::claims::{gets, release};
use crate::harness::{Client, Sandbox};

/// Returns once the call is in the queue: a later write on the same connection has come back.
fn wait_for(client: &mut Client, mut arguments: Value) -> u64 {
    arguments["waitMs"] = 50_000.into();
    let id = client.send_call("claim_acquire", arguments);
    client.call("claim_sweep", json!({}));
    id
}

fn granted(client: &mut Client) -> u64 {
    let reply = client.receive();
    reply["result"]["structuredContent"]["token"].as_u64().unwrap_or_else(|| panic!("{reply}"))
}

#[test]
fn waiters_are_served_in_order() {
    let sandbox = Sandbox::new();
    let mut holder = sandbox.client();
    assert!(gets(&mut holder, "src/a.rs"));
    let mut waiters = ["src/a.rs", "src/", "**/*.rs", "./src/a.rs"].map(|resource| {
        let mut client = sandbox.client();
        wait_for(&mut client, json!({"resource": resource}));
        (client, resource)
    });
    release(&mut holder, "src/a.rs");
    assert!(!gets(&mut holder, "src/a.rs"), "it cannot take the claim back ahead of the queue");
    let tokens = waiters.each_mut().map(|(client, resource)| {
        let token = granted(client);
        release(client, resource);
        token
    });
    assert!(tokens.is_sorted());
}

#[test]
fn readers_do_not_starve_a_waiting_writer_but_may_renew() {
    let sandbox = Sandbox::new();
    let (mut reader, mut writer, mut late) = (sandbox.client(), sandbox.client(), sandbox.client());
    let shared = json!({"resource": "a.rs", "shared": true});
    reader.call("claim_acquire", shared.clone());
    wait_for(&mut writer, json!({"resource": "a.rs", "agentId": "writer"}));
    assert!(late.refused("claim_acquire", shared.clone()).contains("'writer' is already waiting"));
    assert_eq!(reader.call("claim_acquire", shared)["renewed"], true);
    drop(reader);
    granted(&mut writer);
}

#[test]
fn a_holder_is_not_queued_behind_one_who_waits_for_it() {
    let sandbox = Sandbox::new();
    let (mut holder, mut waiter) = (sandbox.client(), sandbox.client());
    assert!(gets(&mut holder, "a.rs"));
    wait_for(&mut waiter, json!({"resources": ["a.rs", "b.rs"]}));
    assert!(gets(&mut holder, "b.rs"));
}

#[test]
fn agents_that_wait_on_each_other_are_told_so() {
    for count in [2, 3] {
        let sandbox = Sandbox::new();
        let mut ring: Vec<_> = (0..count).map(|_| sandbox.client()).collect();
        (0..count).for_each(|at| assert!(gets(&mut ring[at], &format!("f{at}.rs"))));
        for (at, client) in ring.iter_mut().enumerate().skip(1) {
            wait_for(client, json!({"resource": format!("f{}.rs", (at + 1) % count)}));
        }
        let refusal =
            ring[0].refused("claim_acquire", json!({"resource": "f1.rs", "waitMs": 50_000}));
        assert!(refusal.contains("Deadlock"), "{refusal}");
        release(&mut ring[0], "f0.rs");
        granted(&mut ring[count - 1]);
    }
}

#[test]
fn a_wait_ends_by_expiry_timeout_or_cancellation() {
    let sandbox = Sandbox::new();
    let (mut holder, mut waiter) = (sandbox.client(), sandbox.client());
    holder.call("claim_acquire", json!({"resource": "brief", "ttlMs": 100}));
    waiter.call("claim_acquire", json!({"resource": "brief", "waitMs": 50_000}));

    holder.call("claim_acquire", json!({"resource": "long", "agentId": "ann"}));
    assert!(
        waiter
            .refused("claim_acquire", json!({"resource": "long", "waitMs": 30}))
            .contains("'ann'")
    );
    let id = wait_for(&mut waiter, json!({"resource": "long"}));
    waiter.send_line(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
            .to_string(),
    );
    waiter.call("claim_sweep", json!({}));
    drop(holder);
    assert!(gets(&mut sandbox.client(), "long"), "the cancelled call took nothing");
    waiter.call("claim_sweep", json!({}));
}

#[test]
fn a_call_in_flight_when_the_server_is_killed_is_told_that_its_outcome_is_unknown() {
    let sandbox = Sandbox::new();
    let (mut holder, mut waiter) = (sandbox.client(), sandbox.client());
    assert!(gets(&mut holder, "a.rs"));
    let id = wait_for(&mut waiter, json!({"resource": "a.rs"}));
    sandbox.kill_server();
    let reply = waiter.receive();
    assert!(
        reply["id"] == id
            && reply["error"]["message"].as_str().unwrap().contains("outcome is unknown")
    );
    assert!(gets(&mut waiter, "b.rs"));
}
