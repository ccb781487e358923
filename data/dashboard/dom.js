// The parts that pages are made of. A string only ever becomes a text node.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Record<string, unknown>} Props Attributes, and listeners such as `onclick`. */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {string} [about]
 * @property {Child[]} [tools] Beside the title.
 * @property {Child[]} body
 * @property {() => Promise<void>} load Fetches and draws; called again whenever the log grows.
 * @property {boolean} [ticks] Whether it also shows what changes with no event.
 */

/** @template {Element} E @param {E} element @param {Props} props @param {Child[]} children */
function fill(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {string | Props} [props] A string is the class. @param {Child[]} children */
export const h = (tag, props = {}, ...children) =>
  fill(document.createElement(tag), typeof props === "string" ? { class: props } : props, children);

/** @param {string} tag @param {Props} props @param {Child[]} children */
export const svg = (tag, props, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);

/** Has the page that is open load again. */
export const refresh = () => void dispatchEvent(new Event("refresh"));

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Draws a list. An item that is as it was keeps its element, and so its focus and whether it is open.
 * @template T @param {Element} parent @param {T[]} items @param {(item: T) => Element} draw @param {Element} [ifNone]
 */
export function sync(parent, items, draw, ifNone) {
  const old = new Map([...parent.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const source = JSON.stringify(item);
    const element = old.get(source) ?? draw(item);
    old.delete(source);
    drawnFrom.set(element, source);
    return element;
  });
  if (!wanted.length && ifNone) wanted.push(ifNone);
  const kept = new Set(wanted);
  const focused = [...parent.children].findIndex((child) => !kept.has(child) && child.contains(document.activeElement));
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of wanted) {
    if (element === next) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  // The item that takes its place gets the focus, and not its button, which a second Enter would press.
  const heir = wanted[Math.min(focused, wanted.length - 1)];
  if (heir instanceof HTMLElement) {
    heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }
}

/** Our own words, with `code` between backticks. @param {string} text */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {string} title @param {string} advice */
export const empty = (title, advice) => h("div", "empty", h("strong", {}, title), h("p", {}, ...prose(advice)));

/** @param {Child} text @param {string} [tone] good, warn, bad or info. */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {string} text @param {string} [tone] */
export const notice = (text, tone = "bad") => h("p", { class: `notice ${tone}`, role: "alert" }, ...prose(text));

/** Small facts in a row. @param {Child[]} facts */
export const meta = (...facts) => h("div", "meta", ...facts.map((fact) => fact && h("span", {}, fact)));

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => h("section", "card", h("h2", {}, title), ...children);

/** @param {string} id @param {string} text */
export const sessionLink = (id, text) => h("a", { href: `#/sessions/${encodeURIComponent(id)}` }, text);

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

/** @param {[string, number, string?][]} figures Each a label, a number and where it leads. @param {Element} parent */
export function drawFigures(parent, figures) {
  sync(parent, figures, ([label, number, href]) =>
    h(href ? "a" : "div", { class: "figure", href }, h("strong", {}, number.toLocaleString()), h("span", {}, label)),
  );
}

/** The most called tools, as bars. @param {Element} parent @param {[string, number][]} tools */
export function drawTools(parent, tools) {
  const most = Math.max(...tools.map(([, calls]) => calls));
  sync(
    parent,
    tools.map(([name, calls]) => ({ name, calls, most })),
    ({ name, calls }) => h("div", "share", h("code", {}, name), h("span", {}, calls.toLocaleString()), h("progress", { value: calls, max: most, "aria-hidden": "true" })),
    empty("No calls", "Tools are ranked here once they are called."),
  );
}

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

/** @param {Date} date */
function fromNow(date) {
  const seconds = (date.getTime() - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  if (unit) return relative.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 2 ? "in under a minute" : "just now";
}

/** A time relative to now, which stays true. @param {string | number} time */
export function when(time) {
  const date = new Date(time);
  return h("time", { class: "relative", datetime: date.toISOString(), title: date.toLocaleString() }, fromNow(date));
}

setInterval(() => {
  for (const time of document.querySelectorAll("time.relative")) time.textContent = fromNow(new Date(time.getAttribute("datetime") ?? 0));
}, 10_000);

/** Indents JSON without parsing it, so that what is shown is what was sent. @param {string} json */
export function indent(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}

/** Text as it is, in a box that the keyboard can scroll. @param {string} text */
export const block = (text) => h("pre", { tabindex: 0 }, text);

/** @param {string} text @param {string} [tone] */
export function toast(text, tone = "") {
  const element = h("div", `toast ${tone}`, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), tone ? 8000 : 4000);
}

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error)).replace(/^./, (first) => first.toUpperCase());

/** A button that shows what `act` returns, or why it failed. @param {string} label @param {string} style @param {() => unknown} act */
export function button(label, style, act) {
  const element = h("button", { type: "button", class: style }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      const said = await act();
      if (typeof said === "string") toast(said);
    } catch (error) {
      toast(causeOf(error), "bad");
    }
    element.ariaBusy = null;
    refresh();
  });
  return element;
}

/**
 * Asks before acting. If `act` fails, the dialog stays open with what was typed.
 * @param {{title: string, verb: string, style: string, body: Child[], act: () => Promise<string>}} question
 */
export function confirm({ title, verb, style, body, act }) {
  const fault = h("div");
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    try {
      toast(await act());
      dialog.close();
      refresh();
    } catch (error) {
      fault.replaceChildren(notice(causeOf(error)));
    }
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", { class: "stack", onsubmit }, h("h2", {}, title), ...body, fault, h("div", "actions end", cancel, h("button", style, verb)));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} label */
export const searchBox = (label) => h("input", { type: "search", placeholder: label, "aria-label": label, oninput: refresh });

/** @param {string} label @param {string[][]} options Each a value and its text. */
export const menu = (label, options) =>
  h("select", { "aria-label": label, onchange: refresh }, ...options.map(([value, text]) => h("option", { value }, text)));

/** @param {string} label @param {Element} input */
export const field = (label, input) => h("label", "field", h("span", {}, label), input);

/** A button that lengthens a list by `step`. @param {string} label @param {number} step */
export function pager(label, step) {
  const paging = { limit: step, button: button(label, "more", () => void (paging.limit += step)) };
  paging.button.hidden = true;
  return paging;
}
