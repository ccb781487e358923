// What the server offers, and to whom: servers with their tools, skills, and connected clients.

import { get, may, post } from "./api.js";
import { badge, block, button, causeOf, count, empty, h, menu, meta, notice, searchBox, sessionLink, sync, when } from "./dom.js";

/** @typedef {import("./dom.js").Page} Page */
/** @typedef {{name: string, description: string | null, level: string, rule: string | null, readOnly: boolean}} Tool */
/** @typedef {{id: string, status: string, connectionType: string, error?: string, warning?: string, stderr?: string[], changedTools?: string[], tools: Tool[] | null}} Server */
/** @typedef {{name: string, handle: string, description: string, category: string, version: string | null, builtIn: boolean}} Skill */
/** @typedef {{name: string, transport: string, session: string, project: string | null, principal: string | null, since: string | number}} Client */

/** @type {Record<string, string>} */
const TONES = { allow: "good", ask: "warn", deny: "bad", connected: "good", booting: "info", error: "bad" };

/** @param {HTMLInputElement} search @param {(string | null)[]} texts */
const matches = (search, ...texts) => search.value.toLowerCase().split(/\s+/).every((word) => texts.join(" ").toLowerCase().includes(word));

/** @param {Tool} tool */
const toolRow = ({ name, description, level, rule, readOnly }) =>
  h("div", "tool", h("span", {}, badge(level, TONES[level])), h("div", {}, h("code", "key", name), meta(rule && `rule: ${rule}`, readOnly && "reads only")), h("p", { class: "muted clamp", title: description }, description));

async function listTools() {
  /** @type {Server[]} */
  const started = await post("servers/list");
  const failed = started.filter((server) => server.error);
  if (failed.length) throw new Error(failed.map(({ id, error }) => `${id}: ${error}`).join("\n"));
}

/** @param {Server} server */
const serverCard = ({ id, status, connectionType, error, warning, stderr, changedTools, tools }) =>
  h(
    "section",
    "card",
    h("div", "title", h("h2", {}, id), badge(status, TONES[status]), h("span", "muted", [connectionType, tools && count(tools.length, "tool")].filter(Boolean).join(" · "))),
    error && notice(error),
    error && stderr && block(stderr.join("\n")),
    warning && notice(warning, "warn"),
    changedTools && notice(`These have changed since a person last confirmed them: ${changedTools.join(", ")}. See \`evokore servers\`.`, "warn"),
    tools
      ? h("div", "rows", ...tools.map(toolRow))
      : h("div", "row beside", h("p", "muted", "Its tools are known once it has run."), may("developer") && button("Start it and list them", "small", listTools)),
  );

/** @returns {Page} */
export function servers() {
  const [list, problems, search] = [h("div", "stack"), h("div", "stack"), searchBox("Search tools")];
  const level = menu("Permission", [["", "Any permission"], ["allow", "Allowed"], ["ask", "Asks first"], ["deny", "Denied"]]);
  const role = h("span", "muted");
  const alone = h("div", "card", empty("No servers behind this one", "Name MCP servers in `mcp.config.json`, and their tools pass the same permissions and log."));
  return {
    title: "Servers and tools",
    about: "Each tool, with what permissions.yml says of a direct call.",
    body: [h("div", "filters", search, level, role), problems, alone, list],
    ticks: true,
    async load() {
      const data = await get("servers");
      const isNarrowed = Boolean(search.value || level.value);
      /** @type {Server[]} */
      const all = [...data.servers, { id: "evokore", status: "built in", connectionType: "", tools: data.native }];
      /** @param {Tool} tool */
      const isWanted = (tool) => matches(search, tool.name, tool.description) && ["", tool.level].includes(level.value);
      const shown = all.map((server) => ({ ...server, lastPing: null, tools: server.tools?.filter(isWanted) ?? null }));
      sync(list, shown.filter((server) => !isNarrowed || server.tools?.length), serverCard, h("div", "card", empty("No tool matches", "The search covers names and descriptions.")));
      sync(problems, data.problems, (text) => notice(text));
      role.textContent = data.role ? `for the role ${data.role}` : "for an agent on the server's machine";
      alone.hidden = data.servers.length > 0 || isNarrowed;
    },
  };
}

/** Its text is fetched when it is opened. @param {Skill} skill */
function skillRow({ name, handle, description, category, version, builtIn }) {
  const title = h("div", "title", h("strong", {}, name), badge(category, "info"), version && badge(version), builtIn && badge("built in"));
  const element = h("details", "row", h("summary", {}, title, h("p", "muted clamp", description)));
  const show = async () => element.append(await get("skill", { handle }).then(({ body }) => block(body.trim()), (error) => notice(causeOf(error))));
  element.addEventListener("toggle", show, { once: true });
  return element;
}

/** @returns {Page} */
export function skills() {
  const [list, problems, search] = [h("div", "card rows"), h("div", "stack"), searchBox("Search skills")];
  return {
    title: "Skills",
    about: "Instructions that agents can look up. Open one to read it.",
    body: [h("div", "filters", search), problems, list],
    async load() {
      /** @type {{skills: Skill[], problems: string[]}} */
      const data = await get("skills");
      const shown = data.skills.filter((skill) => matches(search, skill.name, skill.description, skill.category));
      sync(list, shown, skillRow, empty("No skill matches", "`evokore skills` adds them, as does a folder in `SKILLS/`."));
      sync(problems, data.problems, (text) => notice(text, "warn"));
    },
  };
}

/** @param {Client} client */
const clientRow = ({ name, transport, session, project, principal, since }) =>
  h("div", "row", h("div", "title", h("strong", {}, name), badge(transport, "info")), meta(principal && `as ${principal}`, project, h("span", {}, "connected ", when(since)), sessionLink(session, `session ${session.slice(-8)}`)));

/** @returns {Page} */
export function clients() {
  const list = h("div", "card rows");
  const none = empty("No client is connected", "`evokore setup` adds this server to your agent hosts. Each appears here while it runs.");
  return {
    title: "Clients",
    about: "The agent hosts that are connected now.",
    body: [list],
    ticks: true,
    load: async () => sync(list, await get("clients"), clientRow, none),
  };
}
