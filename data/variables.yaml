# Every variable that evokore reads or sets, for `wiki` and `doctor`. A test fails if src names an
# EVOKORE_ variable that is not here. A default is text, and is left out where there is none.
# One that has `not_in_dotenv` is read from the environment alone.

- {name: EVOKORE_HOME, not_in_dotenv: true, default: "~/.evokore", group: Places, meaning: "Where all state is kept."}
- {name: EVOKORE_MCP_CONFIG_PATH, not_in_dotenv: true, default: "mcp.config.json in the home", group: Places, meaning: "The config file. Permissions, .env, skills and voices lie beside it."}
- {name: EVOKORE_PLUGINS_DIR, default: "plugins beside the config file", group: Places, meaning: "The folder of plugins."}
- {name: XDG_CACHE_HOME, default: "~/.cache", group: Places, meaning: "Holds the embedding model."}
- {name: HF_ENDPOINT, default: "https://huggingface.co", group: Places, meaning: "Where `model pull` downloads from."}
- {name: CLAUDE_CONFIG_DIR, default: "~/.claude", group: Places, meaning: "Where Claude Code keeps its settings."}
- {name: CODEX_HOME, default: "~/.codex", group: Places, meaning: "Where Codex keeps its settings."}
- {name: GEMINI_CLI_HOME, default: "~", group: Places, meaning: "The folder that holds Gemini CLI's .gemini."}
- {name: EVIDRA_EVIDENCE_DIR, not_in_dotenv: true, group: Places, meaning: "Evidra's recorder folders, for `summarize` and `verify`."}
- {name: PATH, group: Places, meaning: "Where the programs of children, jobs, skills and checks are looked for."}
- {name: TMPDIR, group: Places, meaning: "The folder of temporary files, also as the guard knows it."}
- {name: VIRTUAL_ENV, group: Places, meaning: "The Python environment in which checks look for their programs."}

- {name: EVOKORE_SESSION_ID, not_in_dotenv: true, default: "a new id", group: Callers, meaning: "The session in the log."}
- {name: EVOKORE_AGENT_ID, not_in_dotenv: true, default: "the client's name and the end of the session id", group: Callers, meaning: "The caller's name."}
- {name: CLAUDE_CODE_SESSION_ID, group: Callers, meaning: "The session, unless EVOKORE_SESSION_ID names one."}
- {name: CLAUDE_PROJECT_DIR, group: Callers, meaning: "The project of a relay that its host starts elsewhere."}
- {name: EVIDRA_ACTOR_ID, not_in_dotenv: true, group: Callers, meaning: "The default of `proxy --actor-id`."}

- {name: EVOKORE_TOOL_DISCOVERY_MODE, choices: [legacy, dynamic], group: Gateway, meaning: "`legacy` lists every tool. `dynamic` lists the native ones, and adds what discover_tools finds."}
- {name: EVOKORE_DISCOVERY_PROFILE, group: Gateway, meaning: "The profile in the config that says which tools are listed."}
- {name: EVOKORE_TOOL_LIST_PAGINATION, default: "off", group: Gateway, meaning: "Lists tools in pages."}
- {name: EVOKORE_TOOL_LIST_PAGE_SIZE, default: "35", group: Gateway, meaning: "Tools on a page."}
- {name: EVOKORE_TOOL_SCHEMA_MODE, choices: [full, deferred], default: "full", group: Gateway, meaning: "`deferred` leaves schemas to describe_tool."}
- {name: EVOKORE_TOOL_SCHEMA_FALLBACK_MS, default: "60000", group: Gateway, meaning: "Deferred schemas are listed after all if describe_tool is not called in this time."}
- {name: EVOKORE_CHILD_SERVER_BOOT_TIMEOUT_MS, default: "15000", group: Gateway, meaning: "The time that a child has to start."}
- {name: EVOKORE_PROXY_REQUEST_TIMEOUT_MS, group: Gateway, meaning: "The time limit of a call to a child."}

- {name: EVOKORE_ROLE, group: Policy, meaning: "The role in permissions.yml; it comes before active_role."}
- {name: EVOKORE_SECURITY_DEFAULT_DENY, default: "off", group: Policy, meaning: "Denies a tool that no rule names."}
- {name: EVOKORE_STEERING_MODE, group: Policy, meaning: "`research`, `review` and `security-audit` allow only read-only tools, and `debug` no destructive ones."}
- {name: EVOKORE_APPROVAL_TTL_MS, default: "3600000", group: Policy, meaning: "How long a request waits, and how long its approval lasts."}
- {name: EVOKORE_ENFORCE, default: "off", group: Policy, meaning: "`all` refuses calls outside a declared operation."}
- {name: EVOKORE_HTTP_ALLOW_PRIVATE, default: "false", group: Policy, meaning: "Lets fetches reach private addresses and plain http."}

- {name: EVOKORE_PURPOSE_EVERY, default: "10", group: Hooks, meaning: "Prompts between restatements of the purpose; 0 for none."}
- {name: EVOKORE_TILLDONE_MODE, choices: [block, warn, "off"], default: "block", group: Hooks, meaning: "What open tasks do to a stop: block, warn or off."}
- {name: EVOKORE_TILLDONE_MAX_BLOCKS, default: "3", group: Hooks, meaning: "Stops that are held back in a turn."}
- {name: EVOKORE_TILLDONE_IDLE_TIMEOUT_MS, group: Hooks, meaning: "Tasks that have not changed for this long hold nothing back."}
- {name: EVOKORE_PROTECTION_PROFILE, group: Hooks, meaning: "A preset for those: autonomous, relaxed or off."}
- {name: EVOKORE_AUTO_MEMORY_SYNC, default: "off", group: Hooks, meaning: "Writes a hand-over note into Claude Code's memory folder after each turn."}
- {name: EVOKORE_READ_BEFORE_EDIT, default: "off", group: Hooks, meaning: "Refuses an edit of a file that the session has not seen as it now is."}
- {name: EVOKORE_SHELL_MAX_CONCURRENT, group: Hooks, meaning: "Shell commands at once in a session."}
- {name: EVOKORE_ANTISLOP_HOOK, default: "off", group: Hooks, meaning: "Remarks once on rereading a file, and on echo used to talk."}
- {name: EVOKORE_REPO_AUDIT_HOOK, default: "on", group: Hooks, meaning: "Puts the warnings of `repo audit` into the briefing."}
- {name: CLAUDE_BASH_MAX_CONCURRENT, group: Hooks, meaning: "Another name for EVOKORE_SHELL_MAX_CONCURRENT."}
- {name: CLAUDE_HOOK_SKIP_BASH_THROTTLE, group: Hooks, meaning: "1 lifts the limit on shell commands."}
- {name: CLAUDE_HOOK_SKIP_READ_CHECK, group: Hooks, meaning: "1 lifts EVOKORE_READ_BEFORE_EDIT."}

- {name: EVOKORE_SANDBOX_MODE, choices: [process, container, none, auto], default: "process", group: Skills, meaning: "Where a skill's blocks run: process, container or none."}
- {name: EVOKORE_SANDBOX_MEMORY_MB, default: "1024", group: Skills, meaning: "The memory of a block."}
- {name: EVOKORE_SANDBOX_TIMEOUT_MS, default: "30000", group: Skills, meaning: "The time limit of a block."}

- {name: EVOKORE_SCRIPT_TIMEOUT_MS, default: "120000", group: Scripts, meaning: "The time limit of a script, from its start or last resume."}
- {name: EVOKORE_SCRIPT_MEMORY_MB, default: "128", group: Scripts, meaning: "The heap of a script."}
- {name: EVOKORE_SCRIPT_MAX_CALLS, default: "200", group: Scripts, meaning: "The tool calls of a script."}
- {name: EVOKORE_SCRIPT_WAIT_MS, default: "45000", group: Scripts, meaning: "How long execute waits before it answers `running`."}
- {name: EVOKORE_SCRIPT_TYPECHECK, default: "off", group: Scripts, meaning: "Has tsc check a script's types first."}

- {name: EVOKORE_PANEL_MAX_CONCURRENCY, default: "5", group: Jobs, meaning: "Jobs that run at once, up to 50."}
- {name: EVOKORE_FLEET_SILENCE_MS, default: "600000", group: Jobs, meaning: "A job that is silent for longer is flagged."}
- {name: EVOKORE_UNTRUSTED_ASKS, default: "off", group: Jobs, meaning: "A launch by or of an Untrusted agent needs approval."}

- {name: VOICE_SIDECAR_PORT, default: "8888", group: Voice, meaning: "The port on 127.0.0.1; 0 takes a free one."}
- {name: VOICE_SIDECAR_TOKEN, default: "voice.token in the home", group: Voice, meaning: "What clients must present."}
- {name: VOICE_SIDECAR_MAX_CONNECTIONS, default: "5", group: Voice, meaning: "Clients at once."}
- {name: VOICE_SIDECAR_PLAYER, default: "afplay, mpg123, mpv or ffplay", group: Voice, meaning: "The command that plays a file."}
- {name: VOICE_SIDECAR_DISABLE_PLAYBACK, default: "off", group: Voice, meaning: "1 plays nothing."}
- {name: VOICE_SIDECAR_ARTIFACT_DIR, group: Voice, meaning: "Keeps each utterance as an MP3 file."}
- {name: VOICE_SIDECAR_PERSONA, group: Voice, meaning: "The persona of announcements."}
- {name: EVOKORE_TTS_PROVIDER, default: "elevenlabs", group: Voice, meaning: "Who speaks: elevenlabs or openai-compat."}
- {name: ELEVENLABS_API_KEY, group: Voice, meaning: "The key that elevenlabs needs."}
- {name: ELEVENLABS_API_BASE_URL, default: "https://api.elevenlabs.io", group: Voice, meaning: "The address of elevenlabs."}
- {name: EVOKORE_TTS_BASE_URL, default: "http://127.0.0.1:8880", group: Voice, meaning: "The address of openai-compat."}
- {name: EVOKORE_TTS_API_KEY, group: Voice, meaning: "The key of openai-compat, if it needs one."}
- {name: EVOKORE_TTS_VOICE, default: "nova", group: Voice, meaning: "The voice of openai-compat, unless the persona names one."}
- {name: EVOKORE_TTS_MODEL, default: "tts-1", group: Voice, meaning: "The model of openai-compat, unless the persona names one."}
- {name: EVOKORE_STT_ENABLED, default: "off", group: Voice, meaning: "Turns transcription on."}
- {name: EVOKORE_STT_PROVIDER, default: "whisper-api", group: Voice, meaning: "Who transcribes: whisper-api or local-whisper."}
- {name: OPENAI_API_KEY, group: Voice, meaning: "The key that whisper-api needs."}
- {name: OPENAI_API_BASE_URL, default: "https://api.openai.com", group: Voice, meaning: "The address of whisper-api."}
- {name: EVOKORE_STT_MODEL, default: "whisper-1", group: Voice, meaning: "The model of whisper-api."}
- {name: EVOKORE_WHISPER_PATH, default: "whisper", group: Voice, meaning: "The program of local-whisper."}
- {name: EVOKORE_STT_LOCAL_MODEL, default: "base", group: Voice, meaning: "The model of local-whisper."}

- {name: EVOKORE_HOLDER, group: Set by evokore, meaning: "For jobs and `claim run`: the secret that lets their programs act as the holder."}
- {name: EVOKORE_CLAIM_TOKEN, group: Set by evokore, meaning: "For `claim run`: the fencing token."}
- {name: EVOKORE_RESULT_<LABEL>, group: Set by evokore, meaning: "For a job: the result of one that it depends on."}
- {name: EVOKORE_SANDBOX, group: Set by evokore, meaning: "For a skill's block: true."}
- {name: EVOKORE_SANDBOX_DIR, group: Set by evokore, meaning: "For a skill's block: its scratch folder."}
- {name: EVOKORE_SESSION_ROLE, group: Set by evokore, meaning: "For a skill's block: the caller's role."}
- {name: EVOKORE_PLUGIN_HOST, group: Set by evokore, meaning: "For a plugin's process: the code that hosts it."}
- {name: EVOKORE_PLUGIN_STAMP, group: Set by evokore, meaning: "For a plugin's process: changes when it must be loaded again."}

- {name: EVOKORE_URL, group: HTTP, meaning: "The server on another machine that relays, hooks and commands use."}
- {name: EVOKORE_TOKEN, group: HTTP, meaning: "The token for EVOKORE_URL."}
- {name: EVOKORE_HTTP_MODE, default: "false", group: HTTP, meaning: "`true` is the same as `--http`."}
- {name: EVOKORE_HTTP_HOST, default: "127.0.0.1", group: HTTP, meaning: "The address to listen on."}
- {name: EVOKORE_HTTP_PORT, default: "3100", group: HTTP, meaning: "The port to listen on."}
- {name: EVOKORE_HTTP_TLS_CERT, group: HTTP, meaning: "A PEM file with the certificate chain."}
- {name: EVOKORE_HTTP_TLS_KEY, group: HTTP, meaning: "A PEM file with its key."}
- {name: EVOKORE_HTTP_BEHIND_PROXY, default: "false", group: HTTP, meaning: "Says that a proxy provides TLS."}
- {name: EVOKORE_PUBLIC_URL, group: HTTP, meaning: "The origin that callers use."}
- {name: EVOKORE_HTTP_ALLOWED_HOSTS, group: HTTP, meaning: "Further names of the server, with commas between."}
- {name: EVOKORE_SESSION_TTL_MS, default: "3600000", group: HTTP, meaning: "How long an idle session over HTTP lasts."}
- {name: EVOKORE_AUTH_TOKEN, group: HTTP, meaning: "One fixed token for the local tenant."}
- {name: EVOKORE_AUTH_SECRET, group: HTTP, meaning: "Another name for EVOKORE_AUTH_TOKEN."}
- {name: EVOKORE_AUTH_MODE, group: HTTP, meaning: "`jwt` insists on EVOKORE_OAUTH_JWKS_URI."}
- {name: EVOKORE_OAUTH_JWKS_URI, group: HTTP, meaning: "Where the keys of JWTs' issuer are."}
- {name: EVOKORE_OAUTH_ISSUER, group: HTTP, meaning: "The `iss` that a JWT must have."}
- {name: EVOKORE_OAUTH_AUDIENCE, group: HTTP, meaning: "The `aud` that a JWT must have."}
- {name: EVOKORE_DASHBOARD_PORT, default: "8899", group: HTTP, meaning: "The port of `evokore dashboard`, with no `serve --http`."}
- {name: EVOKORE_DASHBOARD_TOKEN, group: HTTP, meaning: "One fixed token of a person's."}
- {name: EVOKORE_DASHBOARD_ROLE, default: "readonly", group: HTTP, meaning: "The role of that token."}

- {name: EVOKORE_WEBHOOKS_ENABLED, group: Exports, meaning: "Whether webhooks are sent."}
- {name: EVOKORE_WEBHOOKS_ALLOW_PRIVATE, default: "false", group: Exports, meaning: "Lets webhooks and exports go to private addresses."}
- {name: EVOKORE_REGISTRY_URL, default: "the official registry", group: Exports, meaning: "Where `servers search` looks."}
- {name: EVOKORE_AUDIT_EXPORT, group: Exports, meaning: "Turns the audit export on."}
- {name: EVOKORE_AUDIT_EXPORT_URL, group: Exports, meaning: "Where the audit export goes."}
- {name: EVOKORE_AUDIT_EXPORT_SECRET, group: Exports, meaning: "Signs the audit export."}
- {name: EVOKORE_AUDIT_EXPORT_INTERVAL_MS, group: Exports, meaning: "The time between two sends of the audit export."}
- {name: EVOKORE_TELEMETRY_EXPORT, group: Exports, meaning: "Turns the telemetry export on."}
- {name: EVOKORE_TELEMETRY_EXPORT_URL, group: Exports, meaning: "Where the telemetry export goes."}
- {name: EVOKORE_TELEMETRY_EXPORT_SECRET, group: Exports, meaning: "Signs the telemetry export."}
- {name: EVOKORE_TELEMETRY_EXPORT_INTERVAL_MS, group: Exports, meaning: "The time between two sends of the telemetry export."}
- {name: EVOKORE_AUDIT_EXPORT_BATCH_SIZE, default: "100", group: Exports, meaning: "The rows in one audit export."}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, group: Exports, meaning: "The collector that gets traces."}
- {name: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, group: Exports, meaning: "Or the whole address for them."}
- {name: OTEL_EXPORTER_OTLP_HEADERS, group: Exports, meaning: "Headers to send with them."}
- {name: OTEL_SERVICE_NAME, group: Exports, meaning: "The service that they name."}
- {name: OTEL_EXPORTER_OTLP_TRACES_HEADERS, group: Exports, meaning: "Headers for traces, in place of OTEL_EXPORTER_OTLP_HEADERS."}
- {name: OTEL_SDK_DISABLED, default: "false", group: Exports, meaning: "`true` sends no traces."}
- {name: OTEL_TRACES_EXPORTER, group: Exports, meaning: "`none` sends no traces."}
