// The frame around the pages: signing in, navigation, and loading again when the log grows.

import { follow, get, identify, keepToken, me, post, signOut } from "./api.js";
import { approvals, haltBanner } from "./approvals.js";
import { clients, servers, skills } from "./catalogue.js";
import { button, causeOf, h, notice, svg, sync } from "./dom.js";
import { memory } from "./memory.js";
import { overview } from "./overview.js";
import { session, sessions } from "./sessions.js";
import { brand, consent, signIn } from "./sign-in.js";
import { work } from "./work.js";

/** @typedef {import("./dom.js").Page} Page */

/** Each with its name in the menu, the outline of its icon, and its page. @type {Record<string, [string, string, (id: string) => Page]>} */
const PAGES = {
  overview: ["Overview", "M3 12h4l3-8 4 16 3-8h4", overview],
  approvals: ["Approvals", "M12 3l8 3v6c0 4-3 8-8 9-5-1-8-5-8-9V6zM9 12l2 2 4-4", approvals],
  sessions: ["Sessions", "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2", (id) => (id ? session(id) : sessions())],
  memory: ["Memory", "M6 3h12v18l-6-4-6 4z", memory],
  work: ["Claims and jobs", "M5 11h14v10H5zM8 11V7a4 4 0 018 0v4", work],
  servers: ["Servers and tools", "M4 4h16v7H4zM4 14h16v7H4zM8 7.5h.01M8 17.5h.01", servers],
  skills: ["Skills", "M13 3L5 14h6l-1 7 8-11h-6z", skills],
  clients: ["Clients", "M3 5h18v12H3zM9 21h6M12 17v4", clients],
};
/** A slow page rests for a multiple of the time that it took, so that a busy log cannot load the server. */
const REST = { leastMs: 250, times: 3 };

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

function address() {
  const [name, id] = location.hash.replace(/^#\/?/, "").split("/");
  return { name: name || location.pathname.slice(1), id: decodeURIComponent(id ?? "") };
}

/** Makes `load` run once at a time, and once more if it was asked for meanwhile. @param {() => Promise<void>} load */
function paced(load) {
  let [isBusy, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isBusy) return;
    for (isBusy = true; isWanted; ) {
      isWanted = false;
      const started = performance.now();
      await load();
      await new Promise((rested) => setTimeout(rested, Math.max(REST.leastMs, REST.times * (performance.now() - started))));
    }
    isBusy = false;
  };
}

function frame() {
  const [pending, live, banner] = [h("span", "badge warn"), h("span", "live", "Connecting"), h("div")];
  const main = h("main", { tabindex: -1 });
  const links = Object.entries(PAGES).map(([name, [label, d]]) =>
    h("a", { href: `#/${name}` }, svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d })), label, name === "approvals" && pending),
  );
  const account = h("div", "account", h("span", {}, h("strong", {}, me.name), me.person ? me.role : "an agent's token"), button("Sign out", "quiet", signOut));
  app.replaceChildren(
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h("header", "side", h("div", "top", brand(), live), h("nav", { "aria-label": "Pages" }, ...links), account),
    h("div", "content", banner, main),
  );
  app.className = "frame";

  let [reload, ticks, title] = [async () => {}, false, ""];
  const showTitle = () => (document.title = `${pending.textContent && `(${pending.textContent}) `}${title} · evokore`);
  const reloadFrame = paced(async () => {
    const state = await get("state").catch(() => null);
    if (!state) return;
    pending.textContent = state.pending || "";
    sync(banner, [...(state.halt ? [state.halt] : []), ...state.haltedCallers], haltBanner);
    showTitle();
  });

  function open() {
    const { name: asked, id } = address();
    if (asked === "consent" || asked.startsWith("code=")) return location.reload();
    const name = Object.hasOwn(PAGES, asked) ? asked : "overview";
    const [page, fault] = [PAGES[name][2](id), h("div")];
    const heading = h("div", {}, h("h1", {}, page.title), page.about && h("p", {}, page.about));
    const body = h("div", "stack loading", ...page.body);
    main.replaceChildren(h("div", "heading", heading, h("div", "actions", ...(page.tools ?? []))), fault, body);
    for (const link of links) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    const nav = links[0].parentElement;
    nav?.scrollTo({ left: (links.find((link) => link.ariaCurrent)?.offsetLeft ?? 0) - nav.clientWidth / 3 });
    [ticks, title] = [page.ticks ?? false, page.title];
    reload = paced(async () => {
      const causes = await page.load().then(() => [], (error) => [causeOf(error)]);
      sync(fault, causes, (cause) => notice(cause));
      if (!causes.length) body.classList.remove("loading");
    });
    showTitle();
    reload();
  }

  addEventListener("hashchange", () => {
    open();
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  });
  addEventListener("refresh", () => Promise.all([reload(), reloadFrame()]));
  addEventListener("keydown", (event) => {
    const box = main.querySelector("input[type=search]");
    const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (event.key !== "/" || isTyping || !(box instanceof HTMLElement)) return;
    event.preventDefault();
    box.focus();
  });
  open();
  follow((news) => {
    [live.className, live.textContent] = news === "offline" ? ["live off", "Offline"] : ["live on", "Live"];
    if (news !== "offline") reloadFrame();
    if (news === "change" || (news === "tick" && ticks)) reload();
  });
}

async function start() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  let fault = "";
  if (code) {
    history.replaceState(null, "", "/");
    await post("auth/login", { code }).then(
      ({ token }) => keepToken(token),
      () => (fault = "That link has been used, or has expired."),
    );
  }
  await identify().catch((error) => (fault = causeOf(error)));
  // A link opened in another tab signs this one in too.
  addEventListener("storage", () => location.reload());
  const { name, id } = address();
  if (me.authenticated && name !== "consent") return frame();
  addEventListener("hashchange", () => location.reload());
  app.replaceChildren(me.authenticated ? await consent(id) : signIn(fault));
}

start();
