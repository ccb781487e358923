# EVOKORE's variables that evokore does not read, for `evokore doctor`. `<X>` stands for any text.

- names: [EVOKORE_SKILL_GRAPH_PATH]
  instead: Next steps are worked out from the skills' own text.
- names: [EVOKORE_SKILL_WATCHER]
  instead: Changed skills always show up by themselves.
- names: [EVOKORE_TOOLS_LIST_CHANGED_DEBOUNCE_MS]
  instead: Clients are told when their list changes; there is no delay to set.
- names:
    - EVOKORE_AUTO_ACTIVATION_REQUIRE_TRUTH_SCORE
    - EVOKORE_TRUTH_SCORE_THRESHOLD
    - EVOKORE_TRUTH_SCORE_EVIDENCE_WINDOW
  instead: Next steps activate no tools, since every permitted tool can be called by name.
- names: [EVOKORE_WORKERS_ENABLED]
  instead: Claims always end by themselves.
- names: [EVOKORE_TRUST_LEDGER_GUARD]
  instead: Trust is worked out from the log, so there is no ledger to guard.

- names: [EVOKORE_SANDBOX_PREPULL]
  instead: Pull bash:5, python:3-slim and node:26-slim yourself.
- names: [EVOKORE_SANDBOX_SECCOMP_PROFILE]
  instead: A container has its engine's default profile; set yours there.
- names: [EVOKORE_SANDBOX_CPU_LIMIT, EVOKORE_SANDBOX_<LANG>_CPU_LIMIT]
  instead: A container always has one CPU. EVOKORE_SANDBOX_TIMEOUT_MS limits a block's time.
- names: [EVOKORE_SANDBOX_<LANG>_MEMORY_MB]
  instead: Set EVOKORE_SANDBOX_MEMORY_MB, which holds for every language.

- names: [EVOKORE_AUTH_REQUIRED]
  instead: HTTP always needs a token; `evokore token create` makes one.
- names: [EVOKORE_SESSION_STORE, EVOKORE_REDIS_URL, EVOKORE_REDIS_KEY_PREFIX]
  instead: Sessions are in the store. Other machines share one server through EVOKORE_URL.
- names: [EVOKORE_TENANT_SCOPING]
  instead: Tenants are always kept apart. A JWT's `tenant` claim, or else its `sub`, names one.
- names: [EVOKORE_WS_APPROVALS_ENABLED, EVOKORE_WS_HEARTBEAT_MS, EVOKORE_WS_MAX_CLIENTS]
  instead: /ws/approvals is served whenever the dashboard is, and has no settings.
- names: [EVOKORE_WS_ALLOW_QUERY_TOKEN]
  instead: Send the token in the Authorization header.
- names: [EVOKORE_DASHBOARD_APPROVAL_WS_URL, EVOKORE_DASHBOARD_APPROVAL_WS_TOKEN]
  instead: The dashboard is part of the server; `evokore dashboard` opens it.

- names: [EVOKORE_TELEMETRY, EVOKORE_TELEMETRY_DIR]
  instead: Calls are always counted, in the store. Only EVOKORE_TELEMETRY_EXPORT sends the counts anywhere.
- names: [EVOKORE_AUDIT_LOG]
  instead: The log is always kept. `retention` in the config limits what it holds.
- names: [EVOKORE_DEBUG]
  instead: See `evokore log`, and server.log in the home.

- names: [EVOKORE_WORKER_AUTODISPATCH]
  instead: A prompt never starts a worker. Agents call worker_dispatch, and people run `evokore check`.
- names: [EVOKORE_STATUS_HOOK]
  instead: The status line is `evokore statusline`, which `evokore setup` registers.
- names: [EVOKORE_CONTINUE_GATE]
  instead: The session's purpose is restated every EVOKORE_PURPOSE_EVERY prompts.
- names: [CLAUDE_SESSION_ID]
  instead: Tasks belong to the project. EVOKORE_SESSION_ID names the session in the log.
- names:
    - EVOKORE_ALLOW_GC_PRUNE
    - EVOKORE_AUTO_FILE_ISSUES
    - EVOKORE_AUTO_FILE_PRS
    - EVOKORE_AUTO_LABEL_ISSUES
  instead: It lifts only a rule whose `env_override` names it. For built-in rules, use `allow` in damage-control-rules.yaml.

- names: [VOICE_SIDECAR_HOST]
  instead: No hook calls the sidecar; `evokore voice --announce` follows the log.
- names: [EVOKORE_SYNC_PROJECT_ROOT, EVOKORE_INSTALL_DIR]
  instead: "`evokore setup` registers the program that you run it with."
- names: [EVOKORE_HOME_OVERRIDE]
  instead: "`evokore setup` finds the hosts' settings under HOME."
- names: [EVOKORE_RE_<SERVER>_PYTHON, EVOKORE_RE_<SERVER>_REPO]
  instead: It counts only where the config names it as ${NAME}.
- names: [EVOKORE_RELEASE_PREFLIGHT_SKIP_SECRETS, EVOKORE_RUN_LIVE_VOICE_TEST]
  instead: It was for EVOKORE's own releases and tests.
