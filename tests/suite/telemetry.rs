use std::time::Duration;

use evokore::managers::telemetry::{Counter, Telemetry};
use evokore::store::{Store, TenantId};
use serde_json::{Value, json};

use crate::harness::eventually;
use crate::mock::{hinted, names, with_child};

fn counts(metrics: &Value, tool: &str) -> Value {
    json!([metrics["tools"][tool]["calls"], metrics["tools"][tool]["errors"]])
}

#[test]
fn calls_and_sessions_are_counted_across_a_restart_until_a_reset() {
    let (sandbox, _mock) = with_child(["work", "fail"].map(|name| hinted(name, "readOnlyHint")));
    let mut client = sandbox.client();
    assert!(!names(&mut client).contains(&"get_telemetry".into()));
    client.store("one");
    client.refused("memory_store", json!({}));
    client.call("m_work", json!({}));
    client.call("call_tool", json!({"name": "m_work"}));
    client.try_call("m_fail", json!({}));
    client.try_call("no_such_tool", json!({}));
    let other = sandbox.client();

    let metrics = client.call("get_telemetry", json!({}));
    let totals = ["telemetryVersion", "toolCallCount", "toolErrorCount", "sessionCount"];
    assert_eq!(totals.map(|field| metrics[field].as_u64().unwrap()), [2, 6, 3, 2]);
    assert_eq!(
        metrics["sessions"],
        json!({"activeCount": 2, "totalCreated": 2, "totalResumed": 0, "totalExpired": 0})
    );
    assert_eq!(metrics["tools"].as_object().unwrap().len(), 3);
    for (tool, expected) in [("memory_store", [2, 1]), ("m_work", [2, 0]), ("m_fail", [1, 1])] {
        assert_eq!(counts(&metrics, tool), json!(expected), "{tool}");
    }
    drop(other);
    eventually("one has left", || {
        client.call("get_telemetry", json!({}))["sessions"]["activeCount"] == 1
    });

    drop(client);
    sandbox.ok(&["stop"]);
    let mut client = sandbox.client();
    let later = client.call("get_telemetry", json!({}));
    assert_eq!(later["tools"]["m_work"], metrics["tools"]["m_work"]);
    assert_eq!((&later["startTime"], &later["sessionCount"]), (&metrics["startTime"], &json!(3)));

    client.call("reset_telemetry", json!({}));
    drop(client);
    sandbox.kill_server();
    assert_eq!(sandbox.client().call("get_telemetry", json!({}))["toolCallCount"], 0);
}

#[test]
fn percentiles_are_close_names_are_bounded_and_tenants_are_apart() {
    let folder = tempfile::tempdir().unwrap();
    let telemetry = Telemetry::new(Store::open(&folder.path().join("state.redb")).unwrap());
    let (local, other) = (TenantId::LOCAL, serde_json::from_str("7").unwrap());
    for ms in 1..=1000 {
        telemetry.count_call(local, Some("a\"b\\c\n"), ms > 10, Duration::from_millis(ms));
    }
    telemetry.count(local, Counter::AuthFailure);
    for (number, took) in
        (0..2000).zip([Duration::ZERO, Duration::from_secs(1 << 30)].iter().cycle())
    {
        telemetry.count_call(other, Some(&format!("t{number}")), true, *took);
    }

    let metrics = json!(telemetry.metrics(local));
    for (field, exact) in [("p50Ms", 500.0), ("p95Ms", 950.0), ("p99Ms", 990.0)] {
        let found = metrics["tools"]["a\"b\\c\n"][field].as_f64().unwrap();
        assert!((found / exact - 1.0).abs() <= 1.0 / 16.0, "{field} {found}");
    }
    let crowded = json!(telemetry.metrics(other));
    assert_eq!(crowded["tools"].as_object().unwrap().len(), 512);
    assert_eq!(
        (&crowded["toolCallCount"], &crowded["auth"]["failureCount"]),
        (&json!(2000), &json!(0))
    );

    let text = telemetry.prometheus(local);
    for line in [
        "# TYPE evokore_tool_calls_total counter",
        "evokore_tool_calls_total 1000",
        "evokore_tool_errors_total 10",
        "evokore_tool_latency_average_milliseconds 500.5",
        "evokore_auth_failure_total 1",
        "# TYPE evokore_tool_latency_milliseconds summary",
        r#"evokore_tool_latency_milliseconds{tool="a\"b\\c\n",quantile="0.5"} 507.904"#,
        r#"evokore_tool_latency_milliseconds_sum{tool="a\"b\\c\n"} 500500"#,
        r#"evokore_tool_failures_total{tool="a\"b\\c\n"} 10"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line}\n{text}");
    }
}
