//! `evokore check`, on a small real project in each language.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Sandbox, each, in_checkout, skip};

/// A project of these files, unless `program` is absent.
fn project(program: &str, files: &[(&str, &str)]) -> Option<Sandbox> {
    if Command::new(program).arg("--help").output().is_err() {
        let why = format!("{program} is not installed");
        skip(std::thread::current().name().unwrap_or_default(), &why);
        return None;
    }
    let sandbox = Sandbox::new();
    for (name, content) in files {
        sandbox.write(&format!("project/{name}"), content);
    }
    Some(sandbox)
}

fn check(sandbox: &Sandbox, args: &[&str]) -> Value {
    let mut command = sandbox.command(&[&["--json", "check"], args].concat());
    let rustup = std::env::home_dir().map(|home| home.join(".rustup").into());
    command.envs(std::env::var_os("RUSTUP_HOME").or(rustup).map(|home| ("RUSTUP_HOME", home)));
    command.envs(std::env::var_os("RUSTUP_TOOLCHAIN").map(|name| ("RUSTUP_TOOLCHAIN", name)));
    // For `#[bench]` on a stable compiler.
    command.env("RUSTC_BOOTSTRAP", "1");
    // Go would compile its standard library again at each run.
    command.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(report["ok"] != true)), "{output:?}");
    assert!(output.stdout.len() < 30_000);
    report
}

#[track_caller]
fn assert_results(report: &Value, [passed, failed, skipped]: [u64; 3], failures: &[&str]) {
    let found = ["passed", "failed", "skipped", "total", "failures", "ok", "error"];
    assert_eq!(
        json!(found.map(|field| &report[field])),
        json!([passed, failed, skipped, passed + failed + skipped, failures, failed == 0, null]),
        "{report}"
    );
}

#[track_caller]
fn assert_measured(report: &Value, name: &str) {
    assert_results(report, [1, 0, 0], &[]);
    assert_eq!(each(report["benchmarks"].as_array().unwrap(), "name"), [name]);
    assert!(report["benchmarks"][0]["value"].as_f64().unwrap() > 0.0, "{report}");
}

#[track_caller]
fn assert_error(report: &Value, part: &str) {
    let error = report["error"].as_str().unwrap_or_default();
    assert!(report["ok"] != true && error.contains(part), "{report}");
}

#[test]
fn a_rust_workspace() {
    let library = "/// ```\n/// assert_eq!(shop::one(), 1);\n/// ```\npub fn one() -> u8 { 1 }
        #[test] fn adds() {}
        #[test] fn breaks() { panic!() }
        #[test] #[ignore] fn later() {}";
    let bench = "#![feature(test)] extern crate test;
        #[bench] fn sums(b: &mut test::Bencher) { b.iter(|| test::black_box(vec![1; 99])) }";
    let manifest = "package = { name = 'shop', edition = '2021' }\nworkspace.members = ['till']";
    let files = [
        ("Cargo.toml", manifest),
        ("src/lib.rs", library),
        ("benches/speed.rs", bench),
        ("till/Cargo.toml", "package = { name = 'till', edition = '2021' }"),
        ("till/tests/api.rs", "#[test] fn opens() {} mod deep { #[test] fn jams() { panic!() } }"),
    ];
    let Some(sandbox) = project("cargo", &files) else { return };
    assert_results(&check(&sandbox, &["tests"]), [3, 2, 1], &["breaks", "deep::jams"]);
    assert_results(&check(&sandbox, &["tests", "--", "adds"]), [1, 0, 0], &[]);
    assert_measured(&check(&sandbox, &["benchmarks"]), "sums");

    sandbox.write("project/src/lib.rs", "pub fn one() -> u8 { two }");
    let report = check(&sandbox, &["tests"]);
    assert_error(&report, "did not build: error[E0425]");
    assert!(report.get("total").is_none(), "{report}");
}

#[test]
fn a_node_package() {
    let tests = "const { test, describe, it } = require('node:test');
        const fail = () => { throw Error('first\\nok 9 - quoted') };
        test('adds', () => {}); test('breaks # 1', fail); test.skip('later'); test.todo('soon', fail);
        describe('group', () => { it('holds', () => {}); it('slips', fail) });
        test('parent', async (t) => { await t.test('a', () => {}); await t.test('b', fail) });";
    // Node has no runner of benchmarks, so this one writes a line as libtest does.
    let bench = "const start = performance.now(); [2, 1].sort();
        console.log(`test sorts ... bench: ${performance.now() - start} ms/iter`)";
    let package = r#"{"scripts": {"test": "node --test", "bench": "node bench.js"}}"#;
    let files = [("package.json", package), ("a.test.js", tests), ("bench.js", bench)];
    let Some(sandbox) = project("npm", &files) else { return };
    for reporter in ["--test-reporter=tap", "--test-reporter=spec"] {
        let report = check(&sandbox, &["tests", "--", reporter]);
        assert_results(&report, [3, 3, 2], &["breaks # 1", "group > slips", "parent > b"]);
    }
    assert_measured(&check(&sandbox, &["benchmarks"]), "sorts");
}

const UNITTEST: &str = "import unittest
class Till(unittest.TestCase):
    def test_adds(self): pass
    def test_parts(self):
        for part in range(3):
            with self.subTest(part=part): self.assertEqual(part, 0)
    @unittest.skip('later')
    def test_later(self): pass
";

#[test]
fn a_python_project_with_pytest() {
    let venv = in_checkout("tests/peers/.venv");
    if !venv.join("bin/pytest").exists() {
        return skip("a project with pytest", "scripts/test installs it");
    }
    let tests = "def test_breaks(): assert False\ndef test_sums(benchmark): benchmark(sum, [1])";
    let sandbox = Sandbox::new();
    sandbox.write("project/tests/test_shop.py", tests);
    sandbox.write("project/tests/test_till.py", UNITTEST);
    sandbox.write("project/pytest.ini", "[pytest]\naddopts = -q");
    symlink(venv, sandbox.project.join(".venv")).unwrap();
    let failures = ["tests/test_shop.py::test_breaks", "tests/test_till.py::Till::test_parts"];
    assert_results(&check(&sandbox, &["tests"]), [2, 2, 1], &failures);
    assert_measured(&check(&sandbox, &["benchmarks"]), "test_sums");

    sandbox.write("project/tests/test_broken.py", "def (");
    let report = check(&sandbox, &["tests", "--", "--benchmark-disable"]);
    assert_error(&report, "did not load tests/test_broken.py");
    assert_eq!([&report["passed"], &report["total"]], [2, 5]);
}

#[test]
fn a_python_project_without_pytest_one_level_down() {
    let Some(sandbox) = project("python3", &[("api/tests/test_till.py", UNITTEST)]) else { return };
    let mut venv = sandbox.program("python3");
    if !venv.args(["-m", "venv", "--without-pip", "api/.venv"]).status().unwrap().success() {
        return skip("a project without pytest", "Python has no venv module");
    }
    assert_results(&check(&sandbox, &["tests"]), [1, 1, 1], &["test_till.Till.test_parts"]);
}

#[test]
fn a_go_module() {
    let tests = r#"package shop
        import ("fmt"; "testing")
        func TestAdds(t *testing.T) { fmt.Print("no end of line") }
        func TestLater(t *testing.T) { t.Skip() }
        func TestParts(t *testing.T) {
            t.Run("a", func(t *testing.T) { t.Run("deep", func(t *testing.T) {}) })
            t.Run("b", func(t *testing.T) { t.Parallel(); t.Fail() })
        }
        func TestItself(t *testing.T) { t.Run("a", func(t *testing.T) {}); t.Fail() }
        func BenchmarkPrints(b *testing.B) { for i := 0; i < b.N; i++ { _ = fmt.Sprint(i) } }"#;
    let files = [
        ("go.mod", "module shop\ngo 1.18"),
        ("shop_test.go", tests),
        ("till/till.go", "package till"),
    ];
    let Some(sandbox) = project("go", &files) else { return };
    let failures = ["shop.TestParts/b", "shop.TestItself"];
    assert_results(&check(&sandbox, &["tests"]), [3, 2, 1], &failures);
    assert_measured(&check(&sandbox, &["benchmarks", "--", "-benchtime=99x"]), "BenchmarkPrints");

    sandbox.write("project/till/till.go", "package till\nvar x = y");
    assert_error(&check(&sandbox, &["tests", "--", "-run=Adds"]), "did not build shop/till");
}

#[test]
fn what_cannot_be_found_started_or_read_says_so() {
    let sandbox = Sandbox::new();
    assert_error(&check(&sandbox, &["tests"]), "Looked for Cargo.toml");
    assert_error(&check(&sandbox, &["tests", "--command", "--", "./absent"]), "did not start");
    let script = |text| check(&sandbox, &["tests", "--command", "--", "sh", "-c", text]);
    assert_error(&script("echo all is well"), "no results of tests could be read");
    assert_error(&script("echo '  2 passing (1ms)'; exit 3"), "failed outside its tests");
    sandbox.write("project/package.json", "{");
    assert_error(&check(&sandbox, &["tests"]), "package.json is not valid JSON");
}

#[test]
fn a_flood_is_counted_whole_and_a_process_left_behind_is_not_waited_for() {
    let sandbox = Sandbox::new();
    // The loop holds the pipe until evokore has gone.
    let script = r#"(while kill -0 $PPID; do sleep 0.1; done) &
        head -c 3000000 /dev/zero; echo
        for n in $(seq 900); do printf 'not ok %d - %d%0200d\n' $n $n 0; done; echo 1..900; exit 1"#;
    let report = check(&sandbox, &["tests", "--command", "--", "sh", "-c", script]);
    assert_eq!((&report["failed"], &report["truncated"]), (&json!(900), &json!(true)));
}

#[test]
fn a_scan_gives_places_and_never_the_secret() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.ok(&["check", "security"]), "security: no findings in 0 files\n");

    let token = format!("ghp_{}", &blake3::hash(b"seed").to_hex()[..36]);
    for file in ["ignored", ".git/config", "../outside"] {
        sandbox.write(&format!("project/{file}"), &token);
    }
    symlink(sandbox.root.join("outside"), sandbox.project.join("link")).unwrap();
    sandbox.write("project/.gitignore", "ignored");
    sandbox.write("project/binary", format!("\0 {token}"));
    sandbox.write("project/src/.env", format!("PORT=1\nGITHUB_TOKEN={token}\n"));
    sandbox.write("project/app.py", "token = next()\n# eval(text)\neval(text)\n");
    let scan = check(&sandbox, &["security"]);
    let place = |found: &Value| json!([found["file"], found["line"], found["rule"]]);
    let places: Vec<_> = scan["findings"].as_array().unwrap().iter().map(place).collect();
    assert_eq!(places, [json!(["src/.env", 2, "token"]), json!(["app.py", 3, "python-eval"])]);
    assert!(!scan.to_string().contains(&token[4..12]));

    sandbox.write("project/a.py", "eval(text)\n".repeat(500));
    let scan = check(&sandbox, &["security"]);
    assert_eq!((&scan["total"], &scan["findings"][0]["rule"]), (&json!(502), &json!("token")));
    assert_eq!(scan["findings"].as_array().unwrap().len(), 200);
}
