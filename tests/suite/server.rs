use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use evokore::config::Home;
use evokore::server::greeting::Greeting;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{BINARY, PATIENCE, Sandbox, eventually, is_running, signal};

#[test]
fn twenty_clients_at_once_start_one_server() {
    let sandbox = Sandbox::new();
    std::thread::scope(|scope| {
        for n in 0..20 {
            let sandbox = &sandbox;
            scope.spawn(move || sandbox.client().store(&format!("note {n}")));
        }
    });
    assert_eq!(sandbox.json(&["memory", "list"]).len(), 20);
    assert_eq!(
        fs::read_to_string(sandbox.home.join("server.log")).unwrap().matches("is serving").count(),
        1
    );
    assert_eq!(fs::metadata(&sandbox.home).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn status_and_stop_start_nothing_and_a_client_outlives_a_stop() {
    let sandbox = Sandbox::new();
    sandbox.fails(1, &["status"]);
    sandbox.ok(&["stop"]);
    assert!(!sandbox.home.exists());

    let mut client = sandbox.client();
    client.store("kept");
    let pid = sandbox.server_pid().unwrap();
    assert_eq!(sandbox.status()["clients"], 1);
    sandbox.ok(&["stop"]);
    assert!(!is_running(pid) && sandbox.server_pid().is_none());
    assert_eq!(client.search("kept"), ["kept"]);
}

#[test]
fn serve_takes_over_from_a_server_that_started_itself_and_not_from_another_serve() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let mut serve = sandbox.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap();
    let mut stored = 0;
    eventually("it has taken over", || {
        stored += 1;
        client.store(&format!("note {stored}"));
        sandbox.server_pid() == Some(serve.id())
    });
    assert_eq!(sandbox.json(&["memory", "list"]).len(), stored);
    assert!(sandbox.fails(1, &["serve"]).contains("is running for this home already"));
    signal(serve.id(), Signal::TERM);
    assert!(serve.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_call_that_a_killed_server_never_read_goes_to_the_next() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let pid = sandbox.server_pid().unwrap();
    signal(pid, Signal::STOP);
    eventually("it has stopped", || {
        fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
    });
    client.send_call("memory_store", json!({"value": "unread"}));
    // The relay answers this itself, once it has passed the call on.
    client.send_line("{");
    client.receive();
    signal(pid, Signal::KILL);
    assert_eq!(client.receive()["result"]["structuredContent"]["stored"], true);
}

#[test]
fn an_unused_server_exits() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["serve", "--idle-exit", "50ms"]);
    assert!(!sandbox.home.join("server.sock").exists());
}

#[test]
fn a_newer_client_makes_the_server_hand_over_to_the_recorded_executable() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let old = sandbox.server_pid().unwrap();
    let newer =
        sandbox.write("newer", format!("#!/bin/sh\n: > \"$0.ran\"\nexec '{BINARY}' \"$@\"\n"));
    fs::set_permissions(&newer, fs::Permissions::from_mode(0o755)).unwrap();
    sandbox
        .write("state/executable.json", json!({"version": "999.0.0", "path": newer}).to_string());

    let greeting = json!({
        "startsVersion": "999.0.0", "role": "command", "session": "s", "resumed": false,
        "holders": [], "inherited": false, "dir": "/", "env": {},
    });
    let greeting: Greeting = serde_json::from_value(greeting).unwrap();
    let link = evokore::cli::link::connect(&Home::new(sandbox.home.clone()), &greeting, PATIENCE);
    assert!(link.unwrap().unwrap().server.handing_over);
    eventually("the old server has gone", || !is_running(old));
    client.store("after the upgrade");
    assert!(sandbox.root.join("newer.ran").exists());
}

#[test]
fn the_socket_alone_grants_nothing() {
    let sandbox = Sandbox::new();
    let _client = sandbox.client();
    let read_only = fs::File::open(sandbox.home.join("start.lock")).unwrap();
    let elsewhere = fs::File::create(sandbox.root.join("start.lock")).unwrap();
    for proof in [None, Some(read_only), Some(elsewhere)] {
        let mut socket = evokore::platform::connect(&sandbox.home.join("server.sock")).unwrap();
        match proof {
            Some(file) => evokore::platform::send_file(&socket, &file).unwrap(),
            None => socket.write_all(b"\n").unwrap(),
        }
        socket.write_all(b"{\"id\":1,\"method\":\"evokore/hello\"}\n").unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.contains("write access to its home"), "{reply}");
    }
}

#[test]
fn a_home_too_long_for_a_socket_name_works() {
    let mut sandbox = Sandbox::new();
    sandbox.home = sandbox.root.join("a long name/".repeat(25));
    sandbox.client().store("deep");
    sandbox.kill_server();
    assert_eq!(sandbox.client().search("deep"), ["deep"]);
}

#[test]
fn call_prints_the_result_and_its_exit_code_says_how_it_went() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox.ok(&["call", "claim_acquire", "{\n\"resource\": \"a\"\n}"]).contains(r#""token":"#)
    );
    sandbox.fails(1, &["call", "claim_acquire", r#"{"resource": "a"}"#]);
    sandbox.fails(2, &["call", "claim_acquire", r#"{"resourse": "a"}"#]);
    assert!(sandbox.fails(2, &["call", "claim_list", "{"]).contains("not JSON"));
    assert!(sandbox.fails(2, &["call", "nothing"]).contains("unknown tool"));
}
