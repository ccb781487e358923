// The overview: figures, activity over time, and the latest events.

import { get } from "./api.js";
import { haltButton } from "./approvals.js";
import { card, drawFigures, drawTools, empty, h, menu, sessionLink, svg, sync, when } from "./dom.js";
import { label } from "./sessions.js";

/** @typedef {{start: number, calls: number, failed: number, refused: number, other: number}} Bar */

/** From the bottom of a bar up. */
const SERIES = /** @type {const} */ ([["calls", "Calls"], ["other", "Other events"], ["refused", "Refused"], ["failed", "Failed"]]);
const RANGES = [["hour", "Last hour"], ["day", "Last 24 hours"], ["week", "Last 7 days"], ["month", "Last 30 days"]];
const RANGE = "evokore.range";

/** @param {Bar} bar */
const total = (bar) => SERIES.reduce((sum, [name]) => sum + bar[name], 0);

/** The next round number, whose half is whole too. @param {number} most */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return ([2, 4, 6, 8, 10].find((step) => step * power >= most) ?? 10) * power;
}

/** The bars stretch to fit, so the labels are HTML beside them. @param {{bars: Bar[], barMs: number}} activity */
function chart({ bars, barMs }) {
  const top = ceiling(Math.max(...bars.map(total)));
  const spansDays = barMs * bars.length > 86_400_000;
  const format = new Intl.DateTimeFormat(undefined, spansDays ? { month: "short", day: "numeric" } : { timeStyle: "short" });
  const columns = bars.map((bar, at) => {
    let y = top;
    const parts = SERIES.map(([name]) => svg("rect", { class: name, x: at + 0.14, width: 0.72, y: (y -= bar[name]), height: bar[name] }));
    const told = [new Date(bar.start).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }), ...SERIES.map(([name, text]) => `${text}: ${bar[name]}`)];
    return svg("g", {}, svg("title", {}, told.join("\n")), svg("rect", { class: "column", x: at, width: 1, height: top }), ...parts);
  });
  const levels = [top, top / 2, 0];
  const summary = `Activity over time: ${bars.reduce((sum, bar) => sum + total(bar), 0)} events`;
  return h(
    "div",
    "chart",
    h("div", "levels", ...levels.map((level) => h("span", {}, level.toLocaleString()))),
    svg("svg", { viewBox: `0 0 ${bars.length} ${top}`, preserveAspectRatio: "none", role: "img", "aria-label": summary }, ...levels.map((y) => svg("line", { x2: bars.length, y1: y, y2: y })), ...columns),
    h("div", "times", ...[0, 1, 2, 3].map((quarter) => h("span", {}, format.format(bars[(bars.length * quarter) / 4].start))), h("span", {}, "now")),
  );
}

/** @param {import("./sessions.js").Line} line */
const recentRow = (line) =>
  h("div", "brief", label(line), h("span", "text", line.text || line.event.kind), h("span", "muted", sessionLink(line.event.session, line.event.agent), " · ", when(line.event.time)));

/** @returns {import("./dom.js").Page} */
export function overview() {
  const [figures, plot, recent, tools] = [h("div", "figures"), h("div"), h("div", "rows"), h("div", "shares")];
  const legend = h("div", "legend", ...SERIES.map(([name, text]) => h("span", name, text)));
  const range = menu("Period", RANGES);
  range.value = sessionStorage.getItem(RANGE) ?? "day";
  return {
    title: "Overview",
    about: "What your agents have been doing.",
    tools: [range, haltButton()],
    body: [figures, card("Activity", plot, legend), h("div", "split", card("Latest", recent), card("Most called", tools))],
    ticks: true,
    async load() {
      sessionStorage.setItem(RANGE, range.value);
      const [data, state] = await Promise.all([get("overview", { range: range.value }), get("state")]);
      const sum = (/** @type {keyof Bar} */ name) => /** @type {Bar[]} */ (data.bars).reduce((sum, bar) => sum + bar[name], 0);
      drawFigures(figures, [
        ["Waiting for you", state.pending, "#/approvals"],
        ["Clients now", data.clients, "#/clients"],
        ["Sessions started", data.sessions, "#/sessions"],
        ["Calls", sum("calls") + sum("failed")],
        ["Failed", sum("failed")],
        ["Refused", sum("refused")],
      ]);
      sync(plot, [{ bars: data.bars, barMs: data.barMs }], chart);
      sync(recent, data.recent, recentRow, empty("Nothing in this period", "`evokore setup` connects your agents. What they do then appears here as it happens."));
      drawTools(tools, data.tools);
    },
  };
}
