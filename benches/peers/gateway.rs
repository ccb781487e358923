//! The time that a gateway adds to a call: evokore on stdio and HTTP, `mcp-proxy` on HTTP, and a bare relay.
//! The child is this program, which echoes its arguments.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use serde_json::json;

use crate::harness::{Client, Sandbox, eventually, skip};
use crate::measure::{Row, median_ms, time};
use crate::targets::{NEAR_FLOOR, at_most};

pub const CHILD_FLAG: &str = "--echo-child";
pub const TOKEN: &str = "benchmark";
const ROWS: [(&str, &str, usize); 3] = [
    ("A read-only call, 100 bytes", "read", 100),
    ("A read-only call, 1 MB each way", "read", 1_000_000),
    ("A call that writes, 100 bytes", "write", 100),
];

pub fn echo_child() {
    let listed = |name, read_only| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": read_only}});
    for line in io::stdin().lines().map(Result::unwrap) {
        let Some(id) =
            line.split_once(r#""id":"#).and_then(|(_, rest)| rest.split([',', '}']).next())
        else {
            continue;
        };
        let result = if let Some((_, rest)) = line.split_once(r#""text":""#) {
            format!(
                r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#,
                rest.split('"').next().unwrap()
            )
        } else if line.contains(r#""initialize""#) {
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}).to_string()
        } else {
            json!({"tools": [listed("read", true), listed("write", false)]}).to_string()
        };
        io::stdout()
            .write_all(
                format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n").as_bytes(),
            )
            .unwrap();
    }
}

/// The median time of each row. `exchange` sends a frame and returns the reply's length.
fn measure(prefix: &str, mut exchange: impl FnMut(&str) -> usize) -> [f64; 3] {
    ROWS.map(|(_, tool, size)| {
        let params =
            json!({"name": format!("{prefix}{tool}"), "arguments": {"text": "x".repeat(size)}});
        let frame = json!({"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": params})
            .to_string();
        let mut round = || median_ms(|_| time(|| assert!(exchange(&frame) > size + 50)));
        // Short calls swing with where the scheduler puts each process, so they get more rounds.
        let mut rounds: Vec<_> = (0..if size > 1000 { 1 } else { 21 }).map(|_| round()).collect();
        rounds.sort_by(f64::total_cmp);
        rounds[rounds.len() / 2]
    })
}

fn over_stdio(prefix: &str, mut client: Client) -> [f64; 3] {
    measure(prefix, |frame| {
        client.send_line(frame);
        let reply = client.receive_line();
        if reply.ends_with("x\"}]}}\n") { reply.len() } else { 0 }
    })
}

/// One kept-alive HTTP connection, with as little work as a client can do.
pub struct Http {
    stream: BufReader<TcpStream>,
    head: String,
}

impl Http {
    /// With a session open.
    pub fn open(port: u16, path: &str, project: &str) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\nEvokore-Project: {project}\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        );
        let mut http = Self { stream: BufReader::new(stream), head };
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
        http.post(
            &json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
                .to_string(),
        );
        http.post(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        http
    }

    pub fn without_streams(self) -> Self {
        Self { head: self.head.replace(", text/event-stream", ""), ..self }
    }

    pub fn post(&mut self, frame: &str) -> Vec<u8> {
        self.stream
            .get_ref()
            .write_all(
                format!("{}content-length: {}\r\n\r\n{frame}", self.head, frame.len()).as_bytes(),
            )
            .unwrap();
        self.read_body()
    }

    fn read_body(&mut self) -> Vec<u8> {
        let mut length = 0;
        for header in
            self.stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty())
        {
            length = header
                .strip_prefix("content-length: ")
                .map_or(length, |length| length.parse().unwrap());
            if header.starts_with("mcp-session-id") && !self.head.contains("mcp-session-id") {
                self.head += &(header + "\r\n");
            }
        }
        let mut body = vec![0; length];
        self.stream.read_exact(&mut body).unwrap();
        body
    }

    fn measure(mut self) -> [f64; 3] {
        measure("echo_", |frame| {
            Some(self.post(frame))
                .filter(|reply| reply.windows(50).any(|part| part == [b'x'; 50]))
                .map_or(0, |reply| reply.len())
        })
    }
}

fn mcp_proxy(sandbox: &Sandbox, child: &str) -> Option<[f64; 3]> {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let config = format!(
        "[proxy]\nname = 'bench'\nseparator = '_'\n[proxy.listen]\nhost = '127.0.0.1'\nport = {port}\n\
         [observability]\nlog_level = 'error'\n[[backends]]\nname = 'echo'\ntransport = 'stdio'\ncommand = '{child}'\nargs = ['{CHILD_FLAG}']\n"
    );
    let mut command = sandbox.program("mcp-proxy");
    command.arg("--config").arg(sandbox.write("proxy.toml", config)).stdout(Stdio::null());
    let Ok(mut proxy) = command.spawn() else {
        skip("mcp-proxy", "cargo install mcp-proxy@0.6.0 --no-default-features");
        return None;
    };
    eventually("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let times = Http::open(port, "/", "bench").measure();
    proxy.kill().and_then(|()| proxy.wait()).unwrap();
    Some(times)
}

/// The least that any gateway on HTTP does: one thread that passes each body to the child, and back.
fn bare_http(mut child: Client) -> [f64; 3] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut http =
            Http { stream: BufReader::new(listener.accept().unwrap().0), head: String::new() };
        http.stream.get_ref().set_nodelay(true).unwrap();
        while let body @ [_, ..] = &http.read_body()[..] {
            child.send_line(body);
            let reply = if body.ends_with(b"initialized\"}") {
                String::new()
            } else {
                child.receive_line()
            };
            let response =
                format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
            http.stream.get_ref().write_all(response.as_bytes()).unwrap();
        }
    });
    Http::open(port, "/", "bench").measure()
}

pub fn report() {
    let (sandbox, child) =
        (Sandbox::with_git(), std::env::current_exe().unwrap().to_string_lossy().into_owned());
    sandbox.write(
        "state/mcp.config.json",
        json!({"servers": {"echo": {"command": child, "args": [CHILD_FLAG]}}}).to_string(),
    );
    let direct = over_stdio("", Client::start(sandbox.program(&child).arg(CHILD_FLAG)));
    let ours = over_stdio("echo_", sandbox.client());
    let served = sandbox.serve(&[("AUTH_TOKEN", TOKEN)]);
    let over_http = Http::open(served.port().parse().unwrap(), "/mcp", "bench").measure();
    drop(served);
    let http_floor = bare_http(Client::spawn(sandbox.program(&child).arg(CHILD_FLAG)));
    let peer = mcp_proxy(&sandbox, &child);
    // Two processes each way, as our relay and server are.
    let floor = over_stdio(
        "",
        Client::start(sandbox.program("sh").args([
            "-c",
            r#"cat | cat | "$0" "$1" | cat | cat"#,
            &child,
            CHILD_FLAG,
        ])),
    );

    println!(
        "\n### Time added to a child's call\n\n| | the call alone | evokore, stdio | floor, stdio | evokore, HTTP | floor, HTTP | mcp-proxy, HTTP |\n|---|---|---|---|---|---|---|"
    );
    for (at, (label, ..)) in ROWS.iter().enumerate() {
        let added = |times: [f64; 3]| (times[at] - direct[at]) * 1000.0;
        let beside =
            |own, times| format!("+{:.0} µs ({:.2}×)", added(times), added(times) / added(own));
        println!(
            "| {label} | {:.0} µs | +{:.0} µs | {} | +{:.0} µs | {} | {} |",
            direct[at] * 1000.0,
            added(ours),
            beside(ours, floor),
            added(over_http),
            beside(over_http, http_floor),
            peer.map(|peer| beside(over_http, peer)).unwrap_or_default()
        );
    }
    let Some(peer) = peer else { return };
    let commit = crate::floor::measure(1000)[&Row::Store];
    for (way, own, floor) in [("stdio", ours, floor), ("HTTP", over_http, http_floor)] {
        for (at, work, commit) in
            [(0, "A proxied read", 0.0), (2, "A proxied write, less a commit", commit)]
        {
            let [own, floor, peer] =
                [own[at] - commit, floor[at], peer[at]].map(|time| time - direct[at]);
            match floor > peer / 2.0 {
                true => at_most(&format!("{work}, {way}"), own / floor, NEAR_FLOOR, "× the floor"),
                false => at_most(&format!("{work}, {way}"), own / peer, 0.5, "× mcp-proxy"),
            }
        }
    }
}
