//! `evokore voice`, against local servers that follow the vendors' documented APIs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use axum::body::Bytes;
use axum::extract::ws::{self, WebSocketUpgrade};
use axum::extract::{DefaultBodyLimit, Path, RawQuery};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Error, HandshakeError, Message, WebSocket};

use crate::harness::{PATIENCE, Sandbox, eventually};
use crate::mock::{hinted, with_child};

/// Its "audio" is a line of JSON that says what was asked for.
async fn speech(headers: HeaderMap, Json(asked): Json<Value>) -> impl IntoResponse {
    if headers["authorization"] != "Bearer tts-key" || asked["input"] == "too dear" {
        return (StatusCode::TOO_MANY_REQUESTS, r#"{"error":{"message":"no quota"}}"#.into());
    }
    (StatusCode::OK, format!("{asked}\n"))
}

async fn stream_input(
    Path(voice): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> impl IntoResponse {
    upgrade.on_upgrade(async move |mut socket| {
        let mut pieces = Vec::<Value>::new();
        while pieces.last().is_none_or(|piece| piece["text"] != "") {
            let piece = socket.recv().await.unwrap().unwrap().into_data();
            pieces.push(serde_json::from_slice(&piece).unwrap());
        }
        let audio = format!("{}\n", json!({"voice": voice, "query": query, "pieces": pieces}));
        let mut replies: Vec<_> = audio
            .as_bytes()
            .chunks(50)
            .map(|part| json!({"audio": STANDARD.encode(part)}))
            .collect();
        replies.push(json!({"audio": null, "isFinal": true}));
        if headers["xi-api-key"] != "xi-key" {
            replies = vec![json!({"message": "Invalid API key", "error": "invalid_api_key"})];
        }
        for reply in replies {
            socket.send(ws::Message::text(reply.to_string())).await.unwrap();
        }
    })
}

/// Its text is the number of `~` in the file.
async fn transcriptions(headers: HeaderMap, form: Bytes) -> Json<Value> {
    assert_eq!(headers["authorization"], "Bearer stt-key");
    for part in [
        "name=\"model\"\r\n\r\nwhisper-1\r\n",
        "name=\"response_format\"\r\n\r\nverbose_json\r\n",
        "name=\"language\"\r\n\r\nde\r\n",
        "name=\"file\"; filename=\"audio.wav\"",
    ] {
        assert!(memchr::memmem::find(&form, part.as_bytes()).is_some(), "{part}");
    }
    let text = memchr::memchr_iter(b'~', &form).count().to_string();
    Json(
        json!({"text": text, "language": "german", "duration": 1.5, "segments": [{"avg_logprob": 0.0}]}),
    )
}

fn vendors() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let routes = Router::new()
        .route("/v1/audio/speech", post(speech))
        .route("/v1/audio/transcriptions", post(transcriptions))
        .route("/v1/text-to-speech/{voice}/stream-input", get(stream_input))
        .layer(DefaultBodyLimit::disable());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await
        })
    });
    url
}

struct Sidecar {
    process: Child,
    started: Value,
}

impl Sidecar {
    fn start(sandbox: &Sandbox, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        // It fails if two play at once.
        let player =
            "sh -c 'mkdir ~/playing && sleep 0.05 && cat $0 >> ~/played && rmdir ~/playing'";
        let (mut command, url) =
            (sandbox.command(&[&["voice", "--json"], flags].concat()), vendors());
        command.envs([
            ("VOICE_SIDECAR_PORT", "0"),
            ("VOICE_SIDECAR_PLAYER", player),
            ("EVOKORE_TTS_PROVIDER", "openai"),
            ("EVOKORE_TTS_API_KEY", "tts-key"),
            ("EVOKORE_TTS_BASE_URL", &url),
            ("ELEVENLABS_API_BASE_URL", &url),
            ("OPENAI_API_BASE_URL", &format!("{url}/v1/")),
        ]);
        command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut sidecar = Self { process: command.spawn().unwrap(), started: Value::Null };
        let line = BufReader::new(sidecar.process.stdout.take().unwrap()).lines().next();
        sidecar.started = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
        sidecar
    }

    /// The status, if it is refused.
    fn knock(&self, query: &str, headers: &[(&'static str, &str)]) -> Result<Caller, u16> {
        let url = self.started["url"].as_str().unwrap();
        let mut request = format!("{url}/{query}").into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(url.trim_start_matches("ws://")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Caller(socket)),
            Err(HandshakeError::Failure(Error::Http(refusal))) => Err(refusal.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    fn caller(&self) -> Caller {
        self.knock("", &[]).unwrap()
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

struct Caller(WebSocket<TcpStream>);

impl Caller {
    fn send(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).unwrap();
    }

    fn ask(&mut self, message: Value) -> Value {
        self.send(message);
        let reply = std::iter::repeat_with(|| self.0.read().unwrap()).find(Message::is_text);
        serde_json::from_slice(&reply.unwrap().into_data()).unwrap()
    }

    fn refused(&mut self, message: Value) -> String {
        self.ask(message)["error"].as_str().unwrap().into()
    }

    fn close_code(&mut self) -> u16 {
        let Message::Close(Some(frame)) = self.0.read().unwrap() else { panic!("it is open") };
        frame.code.into()
    }
}

fn played(sandbox: &Sandbox, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(sandbox.root.join("played")).unwrap_or_default();
    eventually("all is played", || read().matches('\n').count() >= count);
    crate::harness::json_lines(&read())
}

#[test]
fn only_local_programs_with_the_token_are_admitted() {
    let sandbox = Sandbox::new();
    let sidecar = Sidecar::start(&sandbox, &[], &[]);
    let file = sidecar.started["tokenFile"].as_str().unwrap();
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    let token = fs::read_to_string(file).unwrap();
    let (query, bearer) = (format!("?token={}", token.trim()), format!("Bearer {}", token.trim()));
    assert_eq!(sidecar.knock("", &[]).err(), Some(401));
    assert_eq!(sidecar.knock("?token=", &[("authorization", "Bearer no")]).err(), Some(401));
    assert_eq!(sidecar.knock(&query, &[("origin", "http://localhost")]).err(), Some(403));
    assert_eq!(sidecar.knock(&query, &[("host", "localhost.example")]).err(), Some(403));
    assert!(sidecar.knock("", &[("authorization", &bearer)]).is_ok());

    let again = Sidecar::start(&sandbox, &[], &[("VOICE_SIDECAR_MAX_CONNECTIONS", "1")]);
    let mut first = again.knock(&query, &[]).unwrap();
    let mut health = first.ask(json!({"text": "__health"}));
    assert!(health["uptime"].take().is_u64());
    assert_eq!(
        health,
        json!({"type": "health", "status": "ok", "connections": 1, "uptime": null, "sttEnabled": false, "sttProvider": null, "ttsProvider": "openai-compat"})
    );
    assert_eq!(again.knock(&query, &[]).unwrap().close_code(), 1013);

    let named = Sidecar::start(&sandbox, &[], &[("VOICE_SIDECAR_TOKEN", "mine")]);
    assert_eq!(named.knock(&query, &[]).err(), Some(401));
    assert!(named.knock("?token=mine", &[]).is_ok());
    let open = Sidecar::start(&sandbox, &["--no-token"], &[]);
    assert_eq!(open.knock("", &[("origin", "null")]).err(), Some(403));
    assert!(sandbox.fails(2, &["voice"]).contains("set ELEVENLABS_API_KEY"));
}

#[test]
fn chunks_are_spoken_in_order_in_their_personas_and_bad_ones_are_answered() {
    let sandbox = Sandbox::new();
    sandbox.write("state/.env", "EVOKORE_TTS_VOICE=sage\nVOICE_SIDECAR_ARTIFACT_DIR=kept");
    let sidecar = Sidecar::start(&sandbox, &["--no-token"], &[]);
    let mut caller = sidecar.caller();
    assert!(caller.refused(json!([])).contains("no JSON object"));
    assert!(caller.refused(json!({"text": 5})).starts_with("text: "));
    caller.send(json!({"text": "é".repeat(10_000)}));
    assert!(caller.refused(json!({"text": "é"})).contains("over 10000"));
    assert!(caller.refused(json!({"text": "too dear", "flush": true})).contains("no quota"));
    assert_eq!(caller.ask(json!({"type": "transcribe", "audio": "AAAA"}))["type"], "stt_error");
    sandbox.write("state/voices.json", r#"{"default": {"speed": "fast"}}"#);
    assert!(caller.refused(json!({"text": "a", "flush": true})).contains("voices.json: speed"));

    let own = json!({"default": {"speed": 2}, "personas": {"own": {"openaiModel": "hd"}}});
    sandbox.write("state/voices.json", own.to_string());
    caller.send(json!({"text": "one ", "persona": "reviewer"}));
    caller.send(json!({"text": "two", "persona": "own", "flush": true}));
    caller.send(json!({"text": "three", "persona": "own", "flush": true}));
    caller.send(json!({"text": "four", "persona": "nobody", "flush": true}));
    drop(caller);
    let said = |input, model, voice| json!({"model": model, "input": input, "voice": voice, "response_format": "mp3", "speed": 2.0});
    assert_eq!(
        played(&sandbox, 3),
        [
            said("one two", "tts-1", "onyx"),
            said("three", "hd", "sage"),
            said("four", "tts-1", "sage")
        ]
    );
    assert_eq!(fs::read_dir(sandbox.project.join("kept")).unwrap().count(), 3);
}

#[test]
fn elevenlabs_is_streamed_to_and_its_refusal_is_passed_on() {
    let sandbox = Sandbox::new();
    sandbox.write("state/voices.json", r#"{"default": {"voiceId": "v1", "speed": 2.0}}"#);
    let with_key = |key| {
        let variables = [("EVOKORE_TTS_PROVIDER", "elevenlabs"), ("ELEVENLABS_API_KEY", key)];
        Sidecar::start(&sandbox, &["--no-token"], &variables)
    };
    let (good, bad, hello) =
        (with_key("xi-key"), with_key("stale"), json!({"text": "hello", "flush": true}));
    assert!(bad.caller().refused(hello.clone()).contains("Invalid API key"));
    good.caller().send(hello);
    let pieces = json!([
        {"text": " ", "voice_settings": {"stability": 0.5, "similarity_boost": 0.75, "speed": 1.2}},
        {"text": "hello "},
        {"text": ""},
    ]);
    let query = "model_id=eleven_turbo_v2_5&output_format=mp3_44100_128";
    assert_eq!(played(&sandbox, 1), [json!({"voice": "v1", "query": query, "pieces": pieces})]);
}

#[test]
fn the_largest_recording_is_transcribed_by_the_api() {
    let sandbox = Sandbox::new();
    let variables = [("EVOKORE_STT_ENABLED", "true"), ("OPENAI_API_KEY", "stt-key")];
    let sidecar = Sidecar::start(&sandbox, &["--no-token"], &variables);
    let mut caller = sidecar.caller();
    // "fn5+" is "~~~", and "fg==" is "~".
    let recording = |end: &str| json!({"type": "transcribe", "language": "de", "audio": "fn5+".repeat((25 << 20) / 3) + end});
    assert_eq!(
        caller.ask(recording("fg==")),
        json!({"type": "stt_result", "text": "26214400", "confidence": 1.0, "language": "german", "duration": 1.5})
    );
    assert!(caller.refused(recording("fn5+")).contains("25 MiB"));
    assert!(caller.refused(json!({"type": "transcribe", "audio": "?"})).contains("base64"));
    caller.0.send(Message::binary(vec![0; 36 << 20])).unwrap();
    assert_eq!(caller.close_code(), 1009);
}

#[test]
fn the_whisper_program_transcribes() {
    let sandbox = Sandbox::new();
    let script = "#!/bin/sh\necho \"{\\\"text\\\": \\\" $(cat $1) $*\\\"}\" > audio.json";
    let program = sandbox.write("whisper", script);
    evokore::platform::make_executable(&program).unwrap();
    let variables = [
        ("EVOKORE_STT_ENABLED", "true"),
        ("EVOKORE_STT_PROVIDER", "local"),
        ("EVOKORE_WHISPER_PATH", "../whisper"),
    ];
    let sidecar = Sidecar::start(&sandbox, &["--no-token"], &variables);
    let (mut caller, audio) = (sidecar.caller(), STANDARD.encode("hi"));
    assert_eq!(
        caller.ask(json!({"type": "transcribe", "audio": audio, "language": "en"}))["text"],
        "hi audio.wav --model=base --output_format=json --output_dir=. --language=en"
    );
    let path = json!({"type": "transcribe", "audio": audio, "model": "../own.pt"});
    assert!(caller.refused(path).contains("not a path"));
}

#[test]
fn new_stops_approvals_and_ends_of_runs_are_announced() {
    let (sandbox, _mock) = with_child([hinted("drop", "destructiveHint")]);
    sandbox.agent("earlier").stop("Old news.");
    let _sidecar = Sidecar::start(&sandbox, &["--announce"], &[]);
    sandbox.client().refused("m_drop", json!({"table": "private"}));
    sandbox.agent("now").stop("Private too.");
    played(&sandbox, 2);
    sandbox.ok(&["compact"]);
    sandbox
        .write("plan.yml", "name: ship it\nagents: [{label: a, command: 'true', resource: src}]");
    sandbox.ok(&["fleet", "run", "../plan.yml"]);
    assert_eq!(
        crate::harness::each(&played(&sandbox, 3), "input"),
        [
            "In project, m drop waits for approval.",
            "In project, a session has stopped.",
            "In project, the run ship it succeeded."
        ]
    );
}
