// The list of sessions, and one session as a timeline.

import { get, post } from "./api.js";
import { badge, block, button, card, count, drawFigures, drawTools, empty, h, menu, meta, notice, pager, searchBox, sync, when } from "./dom.js";

/** @typedef {{label: string, text: string, event: {seq: number, time: string, kind: string, session: string, agent: string, body: any}}} Line */
/**
 * @typedef {{session: string, agent: string, project: string, purpose: string | null, started: string, ended: string,
 *   outcome: string, calls: number, failures: number, refusals: number, files: number, imported: boolean}} Run
 */

/** @type {Record<string, string>} */
const TONES = {
  FAILED: "bad", LOST: "bad", INJECTED: "bad", GAP: "bad", halt: "bad", REFUSED: "warn", ASKED: "warn", APPROVAL: "warn",
  APPROVED: "good", succeeded: "good", prompt: "info", said: "info", wrote: "good", deleted: "warn", git: "good",
  "tests passed": "good", "tests failed": "bad", unfinished: "info",
};

/** @param {Line} line */
export const label = ({ label, event }) => badge(label.toLowerCase(), TONES[label === "tests" ? `tests ${event.body.outcome}` : label]);

/** @param {Run} run */
const outcome = (run) => run.outcome.split(", ").map((fact) => badge(fact, TONES[fact]));

/** @param {Run} run */
const row = (run) =>
  h(
    "a",
    { class: "row", href: `#/sessions/${encodeURIComponent(run.session)}` },
    h("div", "title", h("strong", "clamp", run.purpose ?? `Session ${run.session.slice(-8)}`), ...outcome(run), run.imported && badge("imported")),
    meta(run.agent, run.project, when(run.ended), count(run.calls, "call"), run.failures > 0 && `${run.failures} failed`, run.refusals > 0 && `${run.refusals} refused`, run.files > 0 && `${count(run.files, "file")} changed`),
  );

/** @returns {import("./dom.js").Page} */
export function sessions() {
  const [list, search, paging] = [h("div", "card rows"), searchBox("Search sessions"), pager("Show more", 25)];
  const status = menu("Status", [["", "Any status"], ["active", "Not ended"], ["ended", "Ended"]]);
  const since = menu("Period", [["", "Any time"], ["1h", "Last hour"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"]]);
  return {
    title: "Sessions",
    about: "Each run of an agent: what it was for, and how it ended.",
    body: [h("div", "filters", search, status, since), list, paging.button],
    async load() {
      /** @type {{run: Run}[]} */
      const found = await get("sessions", { q: search.value, status: status.value, since: since.value, limit: paging.limit });
      const none = search.value || status.value || since.value
        ? empty("No session matches", "The search covers ids, agents, projects and purposes.")
        : empty("No sessions yet", "`evokore setup` connects your agents, and `evokore import` brings in earlier sessions.");
      sync(list, found.map(({ run }) => run), row, none);
      paging.button.hidden = found.length < paging.limit;
    },
  };
}

/** The whole event is drawn only when it is asked for. @param {Line} line */
function step(line) {
  const { time, agent, kind } = line.event;
  const [date, subagent] = [new Date(time), agent.split("/")[1]];
  const clock = h("time", { datetime: time, title: date.toLocaleString() }, date.toLocaleTimeString(undefined, { hourCycle: "h23" }));
  const element = h("details", "step", h("summary", {}, clock, label(line), h("span", "text", subagent && `[${subagent}] `, line.text || kind)));
  element.addEventListener("toggle", () => element.append(block(JSON.stringify(line.event, null, 2))), { once: true });
  return element;
}

/** @param {{ok: boolean, events: number, unsigned: number, key: string | null, fault: string}} found */
function verdict({ ok, events, unsigned, key, fault }) {
  if (!ok) return notice(`The log does not hold: ${fault}.`);
  const signed = key ? `It is signed by the key \`${key.slice(0, 16)}…\`` : "Nothing is signed yet";
  return notice(`The log is whole, with ${count(events, "event")}. ${signed}${key && unsigned ? `, but for the last ${unsigned}` : ""}.`, "good");
}

/** @param {string} id @returns {import("./dom.js").Page} */
export function session(id) {
  const [about, checked, figures, steps, tools] = [h("div"), h("div"), h("div", "figures"), h("div", "rows"), h("div", "shares")];
  const [shown, paging] = [menu("Show", [["", "Everything"], ["true", "Evidence only"]]), pager("Show earlier", 200)];
  const verify = button("Verify", "", async () => checked.replaceChildren(verdict(await post("verify"))));
  /** @param {Run} run */
  const summary = (run) =>
    h("div", "card", h("div", "title", h("h2", "clamp", run.purpose ?? "No purpose is known"), ...outcome(run)), meta(run.agent, run.project, h("span", {}, "started ", when(run.started)), h("span", {}, "last active ", when(run.ended)), h("code", {}, id)));
  return {
    title: "Session",
    tools: [shown, verify],
    body: [checked, about, figures, h("div", "split", card("Timeline, newest first", steps, paging.button), card("Most called", tools))],
    async load() {
      const { run, lines, earlier, tools: calls } = await get(`sessions/${encodeURIComponent(id)}/timeline`, { limit: paging.limit, evidence: shown.value });
      sync(about, [run], summary);
      drawFigures(figures, [["Calls", run.calls], ["Failed", run.failures], ["Refused", run.refusals], ["Files changed", run.files]]);
      sync(steps, lines.reverse(), step, empty("No evidence", "Test runs, changed files and git operations count as evidence."));
      drawTools(tools, Object.entries(/** @type {Record<string, number>} */ (calls)).sort((a, b) => b[1] - a[1]).slice(0, 8));
      paging.button.hidden = !earlier;
    },
  };
}
