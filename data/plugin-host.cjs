// Serves one EVOKORE plugin as an MCP server on stdio. Its one argument is the plugin's file.
"use strict";

const { Console } = require("node:console");
const { realpathSync } = require("node:fs");
const { registerHooks } = require("node:module");
const { basename } = require("node:path");
const { createInterface } = require("node:readline");
const { pathToFileURL } = require("node:url");

/** @typedef {(input?: any) => any} Handler */

const file = process.argv[process.argv.length - 1];
const write = process.stdout.write.bind(process.stdout);
// Whatever the plugin prints must stay out of the protocol.
process.stdout.write = process.stderr.write.bind(process.stderr);
globalThis.console = new Console(process.stderr);

/** @type {Map<string, {listing: object, handler: Handler}>} */
const tools = new Map();
/** @type {Map<string, {listing: {mimeType: string}, handler: Handler}>} */
const resources = new Map();
/** @type {[string, Handler][]} */
const listeners = [];
let isServing = false;

/** @param {object} frame */
const send = (frame) => write(`${JSON.stringify({ jsonrpc: "2.0", ...frame })}\n`);
/** @param {string} event @param {object} data */
const emit = (event, data) => send({ method: "notifications/evokore/event", params: { event, data } });
/** @param {string} list */
const changed = (list) => isServing && send({ method: `notifications/${list}/list_changed` });
/** @param {any} error */
const messageOf = (error) => String(error?.message ?? error);

/** Loads the file as CommonJS, whatever a `package.json` above it says. An error gets its line. */
function requirePlugin() {
  const path = realpathSync(file);
  const own = pathToFileURL(path).href;
  registerHooks({ load: (url, context, next) => next(url, url === own ? { ...context, format: "commonjs" } : context) });
  try {
    return require(path);
  } catch (error) {
    const line = error instanceof Error && error.stack?.split(`${path}:`)[1]?.match(/^\d+/);
    throw line ? new Error(`${basename(file)}:${line}: ${messageOf(error)}`) : error;
  }
}

async function load() {
  const exported = requirePlugin();
  const plugin = exported?.default ?? exported;
  if (typeof plugin?.name !== "string" || typeof plugin.register !== "function") {
    throw new Error("a plugin exports a `name` and a function `register`");
  }
  await plugin.register({
    /** @param {string} name @param {object} definition @param {Handler} handler */
    addTool(name, definition, handler) {
      tools.set(name, { listing: { ...definition, name }, handler });
      changed("tools");
    },
    /** @param {string} uri @param {object} definition @param {Handler} handler */
    addResource(uri, definition, handler) {
      resources.set(uri, { listing: { mimeType: "text/plain", ...definition, ...{ uri } }, handler });
      changed("resources");
    },
    /** @param {unknown} message */
    log: (message) => console.error(`[${plugin.name}] ${message}`),
    /** @param {string} event @param {object} data */
    emitWebhook: (event, data) => void emit(event, { ...data, plugin: plugin.name }),
    /** @param {string} event @param {Handler} handler */
    onWebhookEvent: (event, handler) => void listeners.push([event, handler]),
  });
  const identity = { plugin: plugin.name, version: String(plugin.version ?? "0.0.0") };
  emit("plugin_loaded", { ...identity, toolCount: tools.size, resourceCount: resources.size });
  process.on("exit", () => emit("plugin_unloaded", identity));
  return identity;
}

const loading = load();
loading.catch((error) => emit("plugin_load_error", { file: basename(file), error: messageOf(error) }));

/** @template T @param {Map<string, T>} items @param {string} key @returns {T} */
function named(items, key) {
  const item = items.get(key);
  if (!item) throw Object.assign(new Error(`the plugin has no ${key}`), { rpcCode: -32602 });
  return item;
}

/** @type {Record<string, Handler>} */
const methods = {
  async initialize({ protocolVersion }) {
    const { plugin, version } = await loading;
    isServing = true;
    const capabilities = { tools: { listChanged: true }, resources: { listChanged: true } };
    return { protocolVersion, capabilities, serverInfo: { name: plugin, version } };
  },
  ping: () => ({}),
  "tools/list": () => ({ tools: [...tools.values()].map((tool) => tool.listing) }),
  "resources/list": () => ({ resources: [...resources.values()].map((resource) => resource.listing) }),
  "resources/templates/list": () => ({ resourceTemplates: [] }),
  async "tools/call"({ name, arguments: input }) {
    const { handler } = named(tools, name);
    try {
      const result = await handler(input ?? {});
      if (Array.isArray(result?.content)) return result;
      throw new Error("the plugin's handler must return {content: [...]}");
    } catch (error) {
      return { content: [{ type: "text", text: messageOf(error) }], isError: true };
    }
  },
  async "resources/read"({ uri }) {
    const { listing, handler } = named(resources, uri);
    return { contents: [{ uri, mimeType: listing.mimeType, text: String((await handler()).text) }] };
  },
  "notifications/evokore/event": (envelope) =>
    Promise.all(listeners.filter(([event]) => event === envelope.event).map(async ([, handler]) => handler(envelope))),
};

createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", async (line) => {
    const { id, method, params } = JSON.parse(line);
    try {
      if (!Object.hasOwn(methods, method)) throw Object.assign(new Error("unknown method"), { rpcCode: -32601 });
      const result = await methods[method](params ?? {});
      if (id !== undefined) send({ id, result });
    } catch (error) {
      const code = /** @type {{rpcCode?: number}} */ (error)?.rpcCode ?? -32603;
      if (id !== undefined) send({ id, error: { code, message: messageOf(error) } });
      else if (code !== -32601) console.error(error);
    }
  });
