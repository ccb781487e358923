//! Tools as TypeScript, checked by the real compiler.

use std::path::PathBuf;

use serde_json::json;

use crate::harness::recall::Set;
use crate::harness::{BINARY, Client, Sandbox, in_checkout, skip};
use crate::mock::{Mock, configure, tool};
use crate::scripts::{execute, returned};

fn tsc() -> Option<PathBuf> {
    let tsc = Some(in_checkout("tests/peers/node_modules/.bin/tsc")).filter(|tsc| tsc.exists());
    tsc.is_none().then(|| {
        skip(std::thread::current().name().unwrap_or_default(), "scripts/test installs tsc")
    });
    tsc
}

fn check(sandbox: &Sandbox, tsc: PathBuf, declarations: &str, usage: &str) {
    let files = [
        sandbox.write("project/tools.d.ts", declarations),
        sandbox.write("project/usage.ts", usage),
    ];
    let output = sandbox.program(tsc).args(["--strict", "--noEmit"]).args(files).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn odd_schemas_keep_their_facts_and_no_description_breaks_out() {
    let Some(tsc) = tsc() else { return };
    let (sandbox, hostile) =
        (Sandbox::new(), "*/ declare const broken: 1; /* \n@deprecated ``` \u{2028}");
    let schema = json!({
        "type": "object", "required": ["tree", "bare"], "additionalProperties": false,
        "$defs": {"Node": {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}]}},
        "properties": {
            "tree": {"$ref": "#/$defs/Node"}, "loop": {"$ref": "#/$defs/Loop"},
            hostile: {"description": hostile, "default": hostile, "enum": [hostile, 1, null, {"a": [1]}]},
            "count": {"type": ["integer", "null"], "minimum": 1, "x-unit": "ms"},
            "pair": {"type": "array", "prefixItems": [{"type": "string"}, {"const": 2}], "items": false, "minItems": 1},
            "map": {"type": "object", "additionalProperties": {"type": "number"}},
            "either": {"oneOf": [{"type": "string", "pattern": "^a*/"}, {"type": "array", "items": {"type": "boolean"}, "nullable": true}]},
        },
    });
    let odd = json!({"name": "odd-one", "description": hostile, "inputSchema": schema, "outputSchema": {"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]}});
    let mock =
        Mock::new(&sandbox, "m", [odd, tool("delete"), tool("2fa"), tool("get_x"), tool("get-x")]);
    configure(&sandbox, json!({"my-api": mock.entry(), "fetch": mock.entry()}));
    let declarations = sandbox.ok(&["types"]);
    for fact in [
        "@integer",
        "@minimum 1",
        "@schema {\"x-unit\":\"ms\"}",
        "@pattern \"^a*\\/\"",
        "@closed",
        "@oneOf",
        "@needsApproval",
    ] {
        assert!(declarations.contains(fact), "{fact}");
    }
    let usage = "const base = { tree: { kids: [{ kids: [] }] }, bare: 1 };
        myApi.oddOne({ ...base, count: null, pair: ['a'], map: { a: 1 }, either: null }).then(result => result.n.toFixed());
        myApi.delete(); myApi._2fa(); myApi.getX2(); fetchTools.getX(); evokore.memorySearch({ query: 'a' }).then(found => found.entries);";
    let wrong = [
        "broken",
        "myApi.oddOne({ bare: 1 })",
        "myApi.oddOne({ ...base, tree: { kids: [{ kids: 1 }] } })",
        "myApi.oddOne({ ...base, pair: ['a', 3] })",
        "myApi.oddOne({ ...base, map: { a: '' } })",
    ];
    check(
        &sandbox,
        tsc,
        &declarations,
        &wrong.iter().fold(usage.into(), |text: String, wrong| {
            format!("{text}\n// @ts-expect-error\n{wrong};")
        }),
    );

    let mut client = sandbox.client();
    let described = client
        .try_call("tools_describe", json!({"paths": ["myApi.oddOne", "myApi.odOne"]}))["result"]
        .take();
    let text = described["content"][0]["text"].as_str().unwrap();
    assert!(
        text.starts_with("````ts\n")
            && text.contains("did you mean myApi.oddOne")
            && !text.contains("getX")
            && described.get("structuredContent").is_none()
    );
    assert!(
        client
            .try_call("tools_search", json!({"query": "odd one"}))
            .to_string()
            .contains("myApi.oddOne({tree, bare})")
    );
}

#[test]
fn real_tools_compile_and_are_hardly_larger_than_their_json() {
    let Some(set) = Set::open("tools") else {
        return skip("declarations of real tools", "../shared is absent");
    };
    let (Some(tsc), sandbox) = (tsc(), Sandbox::new()) else { return };
    set.offer_tools(&sandbox);
    let declarations = sandbox.ok(&["types"]);
    check(&sandbox, tsc, &declarations, "");
    let theirs = &declarations[sandbox.ok(&["types", "evokore"]).len()..];
    assert_eq!(theirs.matches("): Promise<").count(), set.corpus.len());
    let json: usize = set.corpus.iter().map(|tool| json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]}).to_string().len()).sum();
    println!("{} bytes of declarations for {json} of JSON", theirs.len());
    assert!(theirs.len() * 10 <= json * 13);
}

#[test]
fn a_setting_turns_the_full_type_check_on() {
    let Some(tsc) = tsc() else { return };
    let sandbox = Sandbox::new();
    let path = format!("{}:{}", tsc.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let client = |path: &str| {
        Client::start(
            sandbox.program(BINARY).env("PATH", path).env("EVOKORE_SCRIPT_TYPECHECK", "true"),
        )
    };
    let error = execute(&mut client(&path), "await evokore.memoryStore({ value: 'ran' });\nreturn (await evokore.memoryList({})).entrys")["error"].take();
    assert!(
        error["code"] == "type_error"
            && error["line"] == 2
            && error["message"].as_str().unwrap().contains("entrys"),
        "{error}"
    );
    let sound = "console.log(new URL('a:b')); try { return (await evokore.memoryList()).count } catch (e) { return e instanceof ToolCallError && e.code }";
    assert_eq!(returned(&mut client(&path), sound), 0);
    assert_eq!(execute(&mut client("/nowhere"), "return 1")["error"]["code"], "runner_unavailable");
}
