//! Each format against a shortened capture of its runner's output.

use super::*;

/// In small pieces, and with every format listening, as for a command that was named outright.
fn read(output: &str) -> Tally {
    let mut reader = Reader::new(Runner::Custom);
    output.as_bytes().chunks(7).for_each(|chunk| reader.feed(chunk));
    reader.finish().0
}

#[track_caller]
fn check(output: &str, expected: [u64; 3], failures: &[&str], problem: Option<&str>) {
    let tally = read(output);
    let counts = tally.counts.map(|counts| [counts.passed, counts.failed, counts.skipped]);
    assert_eq!(counts, Some(expected));
    assert_eq!(Vec::from_iter(tally.failures), failures);
    assert_eq!(tally.problem.as_deref(), problem);
}

#[test]
fn cargo_passes_over_stray_lines_and_quoted_runs() {
    let output = "     Running unittests src/lib.rs (target/debug/deps/app-6294bf2aa286bd3c)
running 1 test
test store::opens ... ok
test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.01s
     Running tests/suite/main.rs (target/debug/deps/suite-319acc095b1fcf3b)
running 3 tests
test peers::node ... SKIPPED the peer: it is not installed
ok
test slow ... ignored, takes an hour
test outer ... FAILED

failures:

---- outer stdout ----
    indented output
running 9 tests
failures:
    inner
test result: FAILED. 8 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s

failures:
    outer

test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 4 filtered out; finished in 0.20s
";
    check(output, [2, 1, 1], &["outer"], None);
}

#[test]
fn a_crashed_test_binary_is_reported() {
    let output = "running 2 tests
test a ... ok
error: test failed, to rerun pass `--lib`
   Doc-tests app
running 1 test
test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s";
    check(
        output,
        [2, 0, 0],
        &[],
        Some("had a test binary end early, so some tests are not counted"),
    );
}

#[test]
fn jest() {
    let output = "FAIL j/a.test.js
  ● group › inner › worse
  ● top
FAIL j/b.test.js
  ● Test suite failed to run
Test Suites: 2 failed, 2 total
Tests:       2 failed, 1 skipped, 1 passed, 4 total";
    let failures = ["j/a.test.js > group > inner > worse", "j/a.test.js > top"];
    check(output, [1, 2, 1], &failures, Some("did not load j/b.test.js"));
}

#[test]
fn vitest() {
    let output = "   ✓ group > ok 1ms
   × group > bad 7ms
 FAIL  j/b.test.js [ j/b.test.js ]
 FAIL  j/a.test.js > group > bad
 Test Files  2 failed (2)
      Tests  \x1b[31m1 failed\x1b[39m | 1 passed | 1 skipped (3)";
    check(output, [1, 1, 1], &["j/a.test.js > group > bad"], Some("did not load j/b.test.js"));
}

#[test]
fn mocha() {
    let output = "  1) top
  group
    ✔ ok
    - later
    inner
      2) worse

  1 passing (3ms)
  1 pending
  2 failing

  1) top:
     Error: x

  2) group
       inner
         worse:
     Error: x";
    check(output, [1, 2, 1], &["top", "group > inner > worse"], None);
}

#[test]
fn pytest_counts_a_test_once() {
    let output = "============ test session starts ============
collected 10 items
========== short test summary info ==========
FAILED test_a.py::test_bad[a - b] - assert 0
SUBFAILED(i=1) test_a.py::T::test_sub - assert 1 == 0
SUBFAILED(i=2) test_a.py::T::test_sub - assert 2 == 0
ERROR test_a.py::test_e - Exception: x
===== 3 failed, 6 passed, 2 skipped, 1 xfailed, 1 error in 0.07s =====";
    let failures = ["test_a.py::test_bad[a - b]", "test_a.py::T::test_sub", "test_a.py::test_e"];
    check(output, [4, 3, 3], &failures, None);
}

#[test]
fn go_without_names_gives_no_count() {
    let tally = read("ok  \tshop\t0.002s\n");
    assert!(tally.counts.is_none() && tally.problem.unwrap().contains("add -v"));
}

#[test]
fn tables_of_benchmarks() {
    let output = "fib 20                  time:   [11.204 ns 11.530 ns 11.871 ns]
                        change: [-3.1090% +0.5121% +4.0412%] (p = 0.79 > 0.05)
a rather long name of a benchmark/64
                        time:   [61.101 µs 62.250 µs 63.710 µs]
     name                hz     min     max    mean     p75     p99    p995    p999      rme  samples
   · sort it   4,568,099.98  0.0001  5.7951  0.0002  0.0001  0.0003  0.0004  0.0008  ±72.51%    91363
Name (time in ns)       Min                 Max              Mean
-----------------------------------------------------------------------
test_b              53.8800 (1.0)   40,428.4700 (1.0)     93.1565 (1.0)
";
    let figures = read(output).benchmarks.into_iter();
    assert_eq!(
        Vec::from_iter(figures.map(|it| format!("{} = {} {}", it.name, it.value, it.unit))),
        [
            "fib 20 = 11.53 ns",
            "a rather long name of a benchmark/64 = 62.25 µs",
            "sort it = 4568099.98 ops/s",
            "test_b = 93.1565 ns"
        ]
    );
}
