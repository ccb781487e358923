// Notes by project, to search, correct and forget.

import { get, may, post } from "./api.js";
import { badge, block, button, confirm, empty, field, h, indent, menu, meta, notice, pager, searchBox, sessionLink, sync, when } from "./dom.js";

/**
 * @typedef {{id: string, key: string | null, kind: string, value: unknown, json: string, tags: string[], scope: string,
 *   updated_at: number, expires_at: number | null, stored_by: {agent: string, session: string}}} Note
 */

const KINDS = ["knowledge", "context", "decision", "working", "task", "result", "error", "metric"];

/** @param {Note} note */
const textOf = (note) => (typeof note.value === "string" ? note.value : indent(note.json));

/** @param {Note} note */
function correct(note) {
  const [text, isText] = [h("textarea", { rows: 8, required: true }, textOf(note)), typeof note.value === "string"];
  confirm({
    title: "Correct this note",
    verb: "Save",
    style: "primary",
    body: [field(isText ? "Text" : "JSON", text), h("p", "muted", note.key ? "The old value stays as this key's history." : "The old text is forgotten.")],
    async act() {
      const value = isText ? JSON.stringify(text.value) : text.value;
      // Checked, but sent as typed, so that long numbers are not rounded.
      JSON.parse(value);
      await post("memory/correct", `{"id":${JSON.stringify(note.id)},"value":${value}}`);
      return "Corrected.";
    },
  });
}

/** @param {Note} note */
const forget = (note) =>
  confirm({
    title: "Forget this note?",
    verb: "Forget",
    style: "danger solid",
    body: [block(textOf(note)), h("p", "muted", "It and its history are deleted for good.")],
    act: () => post("memory/forget", { id: note.id }).then(() => "Forgotten."),
  });

/** @param {Note} note */
const row = (note) =>
  h(
    "article",
    "row beside",
    h(
      "div",
      {},
      h("div", "title", note.key && h("code", "key", note.key), badge(note.kind, note.kind === "error" ? "bad" : "info"), note.scope === "global" && badge("global", "warn"), ...note.tags.map((tag) => badge(`#${tag}`))),
      typeof note.value === "string" ? h("p", "note", note.value) : block(textOf(note)),
      meta(sessionLink(note.stored_by.session, note.stored_by.agent), when(note.updated_at), note.expires_at && h("span", {}, "expires ", when(note.expires_at))),
    ),
    may("developer") && h("div", "actions", button("Correct", "small", () => correct(note)), button("Forget", "small danger", () => forget(note))),
  );

/** @returns {import("./dom.js").Page} */
export function memory() {
  const [list, remarks, search, paging] = [h("div", "card rows"), h("div"), searchBox("Ask in plain words"), pager("Show more", 30)];
  const [project, kind] = [menu("Project", []), menu("Kind", [["", "Any kind"], ...KINDS.map((kind) => [kind, kind])])];
  return {
    title: "Memory",
    about: "What agents have stored for later runs. A project also sees the global notes.",
    body: [h("div", "filters", search, project, kind), remarks, list, paging.button],
    async load() {
      /** @type {{id: string, name: string, remote?: string}[]} */
      const projects = await get("projects");
      const chosen = project.value || projects[0].id;
      sync(project, projects, ({ id, name, remote }) => h("option", { value: id }, remote ?? name));
      project.value = chosen;
      const { entries, note } = await get("memory", { project: chosen, q: search.value, kind: kind.value, limit: paging.limit });
      const none = search.value || kind.value
        ? empty("No note matches", "Try other words, or another project.")
        : empty("No notes here yet", "Agents add them with `memory_store`, and you with `evokore memory add`.");
      sync(list, entries, row, none);
      sync(remarks, note ? [note] : [], (text) => notice(text, "warn"));
      paging.button.hidden = entries.length < paging.limit;
    },
  };
}
