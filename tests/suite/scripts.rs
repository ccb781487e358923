//! Code mode: real scripts, runners and children.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Client, Sandbox, each, eventually, in_checkout, node_server, skip};
use crate::mock::{client_with, configure};

/// With `tests/peers/ledger.js` as the server `ledger`.
fn with_ledger() -> Option<Sandbox> {
    if node_server("server-filesystem").is_none() {
        skip(std::thread::current().name().unwrap_or_default(), "scripts/test installs the SDK");
        return None;
    }
    let sandbox = Sandbox::with_git();
    let (script, file) = (in_checkout("tests/peers/ledger.js"), sandbox.write("ledger", ""));
    configure(
        &sandbox,
        json!({"ledger": {"command": "node", "args": [script, file], "env": {"OWNER": "${OWNER:-}"}}}),
    );
    Some(sandbox)
}

fn written(sandbox: &Sandbox) -> Vec<String> {
    fs::read_to_string(sandbox.root.join("ledger")).unwrap().lines().map(str::to_owned).collect()
}

pub fn execute(client: &mut Client, code: &str) -> Value {
    let mut result = client.try_call("execute", json!({"code": code}))["result"].take();
    assert_eq!(
        result["isError"] == true,
        result["structuredContent"].get("error").is_some(),
        "{result}"
    );
    result["structuredContent"].take()
}

pub fn returned(client: &mut Client, code: &str) -> Value {
    let mut state = execute(client, code);
    assert_eq!(state["status"], "completed", "{state}");
    state["result"].take()
}

fn status(client: &mut Client, started: &Value) -> Value {
    client.try_call("execution_status", json!({"executionId": started["executionId"]}))["result"]["structuredContent"].take()
}

fn awaited(state: &Value) -> Vec<String> {
    assert_eq!(state["status"], "awaiting_approval", "{state}");
    each(state["approvals"].as_array().unwrap(), "id")
}

#[test]
fn typescript_runs_with_the_usual_globals_and_no_others() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let state = execute(
        &mut client,
        "\u{feff}enum Size { Small = 2 }\r\ninterface Box<T> { size: T }\r\nconst box: Box<Size> = { size: Size.Small };\r\nconsole.warn('seen', box, 1n);\r\nreturn box satisfies object; // done",
    );
    assert_eq!(
        (&state["result"], &state["logs"]),
        (&json!({"size": 2}), &json!(["[warn] seen {\"size\":2} 1"]))
    );
    for (code, expected) in [
        ("let unused = 1", json!(null)),
        (
            "return [typeof fetch, typeof process, typeof require, typeof eval, typeof std, typeof os].join()",
            json!(["undefined"; 6].join(",")),
        ),
        (
            "return [Function, (async () => {}).constructor, (function* () {}).constructor].map(make => { try { return make('1') } catch (e) { return e.name } })",
            json!(vec!["EvalError"; 3]),
        ),
        (
            "const u = new URL('../b?x=1#h', 'https://example.com/a/c/'); u.searchParams.append('y', 'a b'); u.port = '81'; return [u, u.searchParams.get('x')]",
            json!(["https://example.com:81/a/b?x=1&y=a+b#h", "1"]),
        ),
        (
            "return [btoa('hi'), atob('aGk='), new TextDecoder().decode(new TextEncoder().encode('é😀')), new TextEncoder().encode('é').length]",
            json!(["aGk=", "hi", "é😀", 2]),
        ),
        (
            "const a: any = { d: new Date(0), m: new Map([[1, 2]]) }; a.a = a; const b = structuredClone(a); return [b.a === b, b.d instanceof Date, b.m]",
            json!([true, true, {"1": 2}]),
        ),
        (
            "const seen = [], t = Date.now(); setTimeout(() => seen.push(2), 20); clearTimeout(setTimeout(() => seen.push(9))); setTimeout(() => seen.push(1)); await new Promise(go => setTimeout(go, 40)); return [seen, Date.now() - t >= 39]",
            json!([[1, 2], true]),
        ),
        (
            "await evokore.memoryStore({ value: 'the port is 5433' }); return (await evokore.memorySearch({ query: 'port' })).entries[0].value",
            json!("the port is 5433"),
        ),
        ("return '😀'.slice(0, 1)", json!("\u{fffd}")),
    ] {
        assert_eq!(returned(&mut client, code), expected, "{code}");
    }
    let long = execute(
        &mut client,
        "for (let i = 0; i < 9000; i++) console.log('x'.repeat(100)); return 'y'.repeat(500000)",
    );
    assert!(long.to_string().len() < 110_000 && long["warnings"].as_array().unwrap().len() == 2);
}

#[test]
fn errors_point_at_the_line_and_wrong_names_stop_a_script_before_it_runs() {
    let Some(sandbox) = with_ledger() else { return };
    sandbox.write("state/permissions.yml", "rules: {ledger_add_line: allow, ledger_wait: deny}");
    let mut client = sandbox.client();
    for (code, failure, words) in [
        ("let x: = 1", "type_error", "script.ts:3:8"),
        ("await ledger.add_line({})", "type_error", "Did you mean `ledger.addLine`"),
        ("await legder.addLine({})", "type_error", "Did you mean `ledger`"),
        ("await fetch('x')", "type_error", "only tools"),
        ("import fs from 'fs'", "type_error", "no imports"),
        ("await import('fs')", "type_error", "no imports"),
    ] {
        let error = execute(
            &mut client,
            &format!("await ledger.addLine({{ text: 'ran' }});\n\n{code}"),
        )["error"]
            .take();
        assert!(
            error["code"] == failure
                && error["line"] == 3
                && error["message"].as_str().unwrap().contains(words),
            "{error}"
        );
    }
    for (code, words) in [
        ("(null as any).x", "TypeError"),
        (
            "(async () => { await evokore.claimList(); throw new Error('unawaited') })()",
            "unawaited",
        ),
        (
            "ledger.addLine({ text: 'fail' }); await new Promise(go => setTimeout(go, 300)); return 'saved'",
            "it failed",
        ),
        ("await ledger.addLine({ text: evokore.claimList() })", "forget `await`"),
        ("await ledger.addLine({ text: 'a', preview: true })", "`preview` is not a parameter"),
        (
            "await ledger.addLine({ txt: 'a' })",
            "[invalid_params] ledger.addLine: `txt` is not a parameter. Did you mean `text`?",
        ),
        ("await ledger.addLine({ text: 5 })", "[invalid_params] ledger.addLine: `text`"),
        ("await evokore.memorySearch({ qery: 'a' })", "Did you mean `query`?"),
        (
            "await ledger['add' + 'Lin']({})",
            "[unknown_tool] ledger.addLin: There is no such tool. Did you mean `ledger.addLine`?",
        ),
        ("await ledger.wait({ ms: 1 })", "[blocked]"),
    ] {
        let error =
            execute(&mut client, &format!("type Padding = {{\n  a: 1 }};\n\n{code}"))["error"]
                .take();
        assert!(
            error["code"] == "runtime_error"
                && error["line"] == 4
                && error["message"].as_str().unwrap().contains(words),
            "{error}"
        );
    }
    assert!(written(&sandbox).is_empty());
    let caught = returned(
        &mut client,
        "try { await ledger.addLine({ text: 'fail' }) } catch (e) { return [e instanceof ToolCallError, e.code, e.path] }",
    );
    assert_eq!(
        returned(
            &mut client,
            "return Promise.race([ledger.meet({ name: 'slow' }), new Promise(go => setTimeout(go, 50, 'gave up'))])"
        ),
        "gave up"
    );
    assert!(
        execute(&mut client, "await ledger.addLine({ text: 'a' }); throw 1")["warnings"][0]
            .as_str()
            .unwrap()
            .ends_with("writes: ledger.addLine.")
    );
    assert_eq!(caught, json!([true, "upstream_error", "ledger.addLine"]));
}

#[test]
fn a_script_past_a_limit_fails_alone() {
    let sandbox = Sandbox::new();
    let mut other = sandbox.client();
    for (code, failure) in [
        ("for (;;) try { for (;;) {} } catch {}", "timeout"),
        ("for (;;) await 0", "timeout"),
        ("for (;;) console.log('flood')", "timeout"),
        ("await new Promise(() => {})", "timeout"),
        ("/(a+)+$/.test('a'.repeat(60) + 'b')", "timeout"),
        ("const all = []; for (;;) all.push('x'.repeat(1 << 20) + all.length)", "memory"),
        ("let list = {}; for (;;) list = { list }", "memory"),
        ("const f = (): number => f() + 1; f()", "runtime_error"),
        ("for (;;) evokore.claimList({})", "limit_tool_calls"),
    ] {
        let limit = if failure == "timeout" { "700" } else { "50000" };
        let mut client =
            client_with(&sandbox, &[("SCRIPT_TIMEOUT_MS", limit), ("SCRIPT_MEMORY_MB", "16")]);
        client.send_call("execute", json!({"code": code}));
        assert_eq!(returned(&mut other, "return 1"), 1);
        assert_eq!(
            client.receive()["result"]["structuredContent"]["error"]["code"],
            failure,
            "{code}"
        );
    }
    assert_eq!(execute(&mut other, &"(".repeat(99_000))["status"], "failed");
}

#[test]
fn a_paused_script_outlasts_its_client_and_the_server_and_writes_each_thing_once() {
    let Some(sandbox) = with_ledger() else { return };
    sandbox.write("state/permissions.yml", "rules: {ledger_add_line: allow}");
    let mut client =
        Client::start(sandbox.program(crate::harness::BINARY).env("OWNER", "named-by-the-entry"));
    // `meet` answers only when both of its calls have arrived, the first one last.
    let code = "const mark = `${Date.now()}-${Math.random()}`, order: string[] = [];
        await Promise.all(['slow', 'fast'].map(async name => { await ledger.meet({ name }); order.push(name); await ledger.addLine({ text: `${name} ${mark}` }) }));
        await new Promise(go => setTimeout(go, 5));
        const owner = await ledger.deploy({ text: `${order} ${mark} sealed-${'away'}` }); // a-remark-in-the-code
        return [mark, owner.text]";
    let paused = execute(&mut client, code);
    let request = awaited(&paused).remove(0);
    drop(client);
    sandbox.kill_server();
    let stored = fs::read(sandbox.home.join("state.redb")).unwrap();
    assert!(
        ["a-remark-in-the-code", "named-by-the-entry"].iter().all(|text| memchr::memmem::find(
            &stored,
            text.as_bytes()
        )
        .is_none())
    );

    sandbox.ok(&["approve", &request]);
    eventually("it has gone on by itself", || written(&sandbox).len() == 3);
    let ended = status(&mut sandbox.client(), &paused);
    let mark = ended["result"][0].as_str().unwrap();
    assert_eq!(ended["result"][1], "named-by-the-entry");
    assert_eq!(
        written(&sandbox),
        [format!("fast {mark}"), format!("slow {mark}"), format!("fast,slow {mark} sealed-away")]
    );
    assert!(
        sandbox
            .client_in(&sandbox.folder("other"))
            .refused("execution_status", json!({"executionId": paused["executionId"]}))
            .contains("names no script")
    );
}

#[test]
fn a_person_approves_a_call_or_its_tool_or_rejects_it() {
    let Some(sandbox) = with_ledger() else { return };
    let mut client = sandbox.client();
    let add =
        "const add = (text: string) => ledger.addLine({ text }).then(() => 'ok', e => e.code);";
    let paused = execute(
        &mut client,
        &format!(
            "{add} return [...await Promise.all([add('a'), add('b')]), await add('c'), await add('d'), await ledger.deploy({{ text: 'e' }}).catch(e => e.code)]"
        ),
    );
    let request = |text: &str| {
        sandbox
            .json(&["approvals"])
            .iter()
            .find(|request| request["arguments"]["text"] == text)
            .unwrap()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(awaited(&paused).len(), 2);
    assert_eq!(
        client.call("execution_status", json!({}))["executions"][0]["executionId"],
        paused["executionId"]
    );
    for (verdict, text, left) in
        [(&["approve"][..], "a", 1), (&["deny"], "b", 1), (&["approve", "--run"], "c", 1)]
    {
        sandbox.ok(&[verdict, &[&request(text)]].concat());
        assert_eq!(awaited(&status(&mut client, &paused)).len(), left);
    }
    // The policy of that moment decides.
    sandbox.write("state/permissions.yml", "rules: {ledger_deploy: deny}");
    sandbox.ok(&["approve", &request("e")]);
    assert_eq!(
        status(&mut client, &paused)["result"],
        json!(["ok", "approval_rejected", "ok", "ok", "blocked"])
    );
    assert_eq!(written(&sandbox), ["a", "c", "d"]);

    let mut hasty = client_with(&sandbox, &[("APPROVAL_TTL_MS", "300")]);
    let paused = execute(&mut hasty, "await ledger.addLine({ text: 'late' })");
    eventually("it has expired", || status(&mut hasty, &paused)["error"]["code"] == "expired");
}

#[test]
fn a_write_that_a_crash_cuts_short_is_not_repeated() {
    let Some(sandbox) = with_ledger() else { return };
    sandbox.write("state/permissions.yml", "rules: {ledger_add_line: allow}");
    let mut client = client_with(&sandbox, &[("SCRIPT_WAIT_MS", "50")]);
    let running = execute(
        &mut client,
        "await ledger.addLine({ text: 'first' }); return ledger.addLine({ text: 'hang' }).catch(e => e.code)",
    );
    assert_eq!(running["status"], "running");
    eventually("the write has arrived", || written(&sandbox).len() == 2);
    sandbox.kill_server();
    let ended = status(&mut sandbox.client(), &running);
    assert_eq!((&ended["result"], written(&sandbox).len()), (&json!("outcome_unknown"), 2));
    assert!(ended["warnings"][0].as_str().unwrap().contains("ledger.addLine"));
}

#[test]
fn a_script_keeps_its_claims_without_its_client_and_a_halt_ends_it() {
    let Some(sandbox) = with_ledger() else { return };
    let (mut client, mut other) =
        (client_with(&sandbox, &[("SCRIPT_WAIT_MS", "50")]), sandbox.client());
    let running = execute(
        &mut client,
        "await evokore.claimAcquire({ resource: 'src' }); for (;;) await ledger.wait({ ms: 20 })",
    );
    let paused = execute(&mut other, "await ledger.deploy({ text: 'never' })");
    eventually("it has claimed", || !sandbox.json(&["claim", "list"]).is_empty());
    drop(client);
    assert!(other.refused("claim_acquire", json!({"resource": "src"})).contains("held by"));
    sandbox.ok(&["halt"]);
    for script in [&running, &paused] {
        let has_ended = |status: Value| status.get("error").or(status.get("result")).is_some();
        eventually("it has ended", || has_ended(status(&mut other, script)));
        let ended = status(&mut other, script);
        assert_eq!(ended["status"], "cancelled", "{ended}");
    }
    assert!(other.refused("execute", json!({"code": "return 1"})).contains("halted"));
    eventually("nothing of them is left", || {
        sandbox.json(&["claim", "list"]).is_empty() && sandbox.json(&["approvals"]).is_empty()
    });
}

#[test]
fn a_script_from_the_shell_works_across_files_memory_and_claims() {
    let Some(filesystem) = node_server("server-filesystem") else {
        return skip("a script over real files", "scripts/test installs the server");
    };
    let sandbox = Sandbox::with_git();
    configure(&sandbox, json!({"fs": {"command": "node", "args": [filesystem, sandbox.project]}}));
    sandbox.write("state/permissions.yml", "rules: {fs_write_file: allow}");
    sandbox.write("project/src/a.rs", "fn a() {}\n// TODO: test\n");
    sandbox.write("project/src/b.rs", "fn b() {}\n");
    let script = in_checkout("docs/examples/todos.ts");
    assert_eq!(
        sandbox.json(&["run", script.to_str().unwrap()])[0]["result"],
        json!({"files": 2, "todos": 1})
    );
    assert_eq!(
        fs::read_to_string(sandbox.project.join("TODO.md")).unwrap(),
        "- a.rs:2 // TODO: test"
    );
    assert_eq!(sandbox.json(&["memory", "search", "todo"]).len(), 1);
    assert_eq!(
        each(&sandbox.json(&["log", "--tool", "fs_*", "--kind", "call"]), "tool")
            .iter()
            .filter(|tool| *tool == "fs_read_text_file")
            .count(),
        2
    );
    assert!(
        sandbox
            .fails(
                1,
                &["run", sandbox.write("bad.ts", "\nthrow new Error('no')").to_str().unwrap()]
            )
            .contains("bad.ts:2")
    );
}
