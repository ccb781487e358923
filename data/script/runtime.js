// What a script finds besides the language: tools, a console, timers, and a clock and random
// numbers that can be replayed. The server trusts nothing that is said from here.

/**
 * @typedef {{now(): number, random(): number, say(json: string): void,
 *   fail(message: string, stack: string, isFinal: boolean): void}} Host
 * @typedef {{json?: unknown, text?: {content?: {text?: string}[], structuredContent?: unknown},
 *   error?: {code: string, message: string}}} Outcome
 */

(/** @param {Host} host */ (host) => {
  "use strict";
  const global = /** @type {Record<string, any>} */ (globalThis);
  const { stringify, parse } = JSON;
  const MAX_SENT_CHARS = 200_000;
  /** @param {string} kind @param {unknown} content */
  const say = (kind, content) => host.say(`{"${kind}":${stringify(content)}}`);

  class ToolCallError extends Error {
    name = "ToolCallError";
    code = "upstream_error";
    path = "";
  }

  class ToolTextResult {
    /** @param {NonNullable<Outcome["text"]>} result */
    constructor({ content = [], structuredContent }) {
      this.text = content.flatMap((block) => block.text ?? []).join("\n");
      this.content = content;
      this.structuredContent = structuredContent;
    }
    json() {
      return this.structuredContent ?? parse(this.text);
    }
    toString() {
      return this.text;
    }
    // `content` mostly repeats the text, and a result should be small.
    toJSON() {
      const isAllText = this.content.every((block) => block.text !== undefined);
      return { ...this, content: isAllText ? undefined : this.content };
    }
  }

  /** @param {string} _key @param {unknown} value */
  const plain = (_key, value) => {
    if (value instanceof Promise) throw new TypeError("a promise is not JSON; did you forget `await`?");
    if (typeof value === "bigint") return String(value);
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    return value instanceof Error ? { ...value, name: value.name, message: value.message } : value;
  };

  /** @type {Map<number, (outcome: Outcome) => void>} */
  const calls = new Map();
  let lastCall = 0;

  /** @param {string} path @param {unknown} input */
  const call = (path, input) => {
    // Made here, so that its stack has the script's line.
    const error = Object.assign(new ToolCallError(), { path });
    return new Promise((resolve, reject) => {
      const text = stringify(input ?? {}, plain) ?? "null";
      calls.set(++lastCall, (outcome) => {
        if (outcome.error) reject(Object.assign(error, outcome.error));
        else resolve(outcome.text ? new ToolTextResult(outcome.text) : outcome.json);
      });
      host.say(`{"Call":[${lastCall},${stringify(path)},${text}]}`);
    });
  };

  /** @param {string} name @param {string[]} methods */
  const namespace = (name, methods) => {
    /** @param {string} method */
    const tool = (method) => (/** @type {unknown} */ input) => call(`${name}.${method}`, input);
    return new Proxy(Object.fromEntries(methods.map((method) => [method, tool(method)])), {
      // The server knows the nearest name. `await` and JSON look for these two on any object.
      get: (known, key) =>
        typeof key !== "string" || key in known || key === "then" || key === "toJSON"
          ? Reflect.get(known, key)
          : tool(key),
    });
  };

  /** @type {Map<number, () => void>} */
  const timers = new Map();
  let lastTimer = 0;

  /** @param {boolean} repeats */
  const timer = (repeats) =>
    /** @param {(...args: unknown[]) => void} work @param {unknown} ms @param {unknown[]} args */
    (work, ms, ...args) => {
      const id = ++lastTimer;
      const arm = () => say("Timer", [id, Math.min(Math.max(Number(ms) || 0, 0), 2 ** 31) >>> 0]);
      timers.set(id, () => {
        if (repeats) arm();
        else timers.delete(id);
        work(...args);
      });
      arm();
      return id;
    };
  /** @param {number} id */
  const clearTimer = (id) => void (timers.delete(id) && say("Clear", id));

  /** @param {unknown} value @returns {string} */
  const shown = (value) => {
    if (value instanceof ToolCallError) return `${value.name} [${value.code}] ${value.path}: ${value.message}`;
    if (typeof value !== "object" || value instanceof Error) return String(value);
    try {
      return stringify(value, plain);
    } catch {
      return String(value);
    }
  };
  /** @param {string} mark */
  const log = (mark) => (/** @type {unknown[]} */ ...values) =>
    say("Log", mark + values.map(shown).join(" ").slice(0, MAX_SENT_CHARS));

  // The engine throws null when it has no memory even for an error.
  /** @param {any} error @param {boolean} isFinal */
  const fail = (error, isFinal = true) =>
    host.fail(error === null ? "InternalError: out of memory" : shown(error).slice(0, 4000), String(error?.stack ?? ""), isFinal);

  /** @type {Map<unknown, unknown>} */
  const unhandled = new Map();
  Object.defineProperty(global, "trackRejection", {
    /** @param {unknown} promise @param {unknown} reason @param {boolean} isHandled */
    value: (promise, reason, isHandled) => void (isHandled ? unhandled.delete(promise) : unhandled.set(promise, reason)),
  });

  /** @type {number | undefined} */
  let started;
  const RealDate = Date;
  /** @param {[]} args */
  function ReplayedDate(...args) {
    if (!new.target) return new RealDate(host.now()).toString();
    return Reflect.construct(RealDate, args.length ? args : [host.now()], new.target);
  }
  ReplayedDate.prototype = Object.assign(RealDate.prototype, { constructor: ReplayedDate });
  Math.random = () => host.random();

  for (const example of [function () {}, async function () {}, function* () {}, async function* () {}]) {
    const { prototype } = example.constructor;
    const refuse = Object.assign(function () {
      throw new EvalError("a script cannot make code from text");
    }, { prototype });
    Object.defineProperty(prototype, "constructor", { value: refuse });
  }
  delete global.eval;

  Object.assign(global, {
    Function: Function.prototype.constructor,
    Date: Object.assign(ReplayedDate, { now: () => host.now(), parse: RealDate.parse, UTC: RealDate.UTC }),
    performance: { now: () => -(started ??= host.now()) + host.now() },
    console: { ...Object.fromEntries(["log", "info", "debug", "dir", "table"].map((name) => [name, log("")])), warn: log("[warn] "), error: log("[error] ") },
    setTimeout: timer(false),
    setInterval: timer(true),
    clearTimeout: clearTimer,
    clearInterval: clearTimer,
    ToolCallError,
  });

  return {
    /** @param {() => Promise<unknown>} main @param {string} namespaces */
    start(main, namespaces) {
      for (const [name, methods] of Object.entries(parse(namespaces))) global[name] = namespace(name, methods);
      const finish = (/** @type {unknown} */ result) => {
        const text = stringify(result, plain) ?? "null";
        say("Return", [text.slice(0, MAX_SENT_CHARS), text.length]);
      };
      main().then(finish).catch(fail);
    },
    // A rejection may yet be handled, so it fails the script only at its end.
    rest() {
      if (unhandled.size) fail(unhandled.values().next().value, false);
    },
    /** @param {number} number @param {string} outcome */
    settle(number, outcome) {
      calls.get(number)?.(parse(outcome));
      calls.delete(number);
    },
    /** @param {number} id */
    fire(id) {
      try {
        timers.get(id)?.();
      } catch (error) {
        fail(error);
      }
    },
  };
});
