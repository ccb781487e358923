// The two pages that stand alone: signing in, and letting an MCP client sign in.

import { get, identify, keepToken, me, post, signOut } from "./api.js";
import { button, causeOf, field, h, notice, prose } from "./dom.js";

export const brand = () => h("span", "brand", h("img", { src: "/assets/icon.svg", alt: "" }), "evokore");

/** @param {string} title @param {import("./dom.js").Child[]} children */
const alone = (title, ...children) => h("main", "alone card stack", brand(), h("h1", {}, title), ...children);

/** @param {string} fault Why the last try failed. */
export function signIn(fault) {
  const token = h("input", { type: "password", required: true, autofocus: true, autocomplete: "off" });
  const faults = h("div", {}, fault && notice(fault));
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    keepToken(token.value.trim());
    try {
      if (!(await identify())) throw new Error("That token is wrong, expired or revoked.");
      if (location.pathname === "/login") history.replaceState(null, "", `/${location.hash}`);
      location.reload();
    } catch (error) {
      keepToken(null);
      faults.replaceChildren(notice(causeOf(error)));
    }
  };
  return alone(
    "Sign in",
    h("p", "muted", ...prose("Run `evokore dashboard` on the server's machine for a link that signs you in, or paste a token.")),
    h("form", { class: "stack", onsubmit }, field("Token", token), faults, h("button", "primary", "Sign in")),
  );
}

/** @param {string} id */
export async function consent(id) {
  const [path, title] = [`consent/${encodeURIComponent(id)}`, "Let this client in?"];
  const other = button("Use another token", "quiet", signOut);
  const asked = await get(path).catch(causeOf);
  if (typeof asked === "string") return alone(title, notice(asked), h("p", "muted", "Start signing in again from the client."), other);

  const target = new URL(asked.redirectUri);
  const name = h("input", { value: asked.clientName ?? "", maxlength: 64 });
  const role = h("select", {}, ...asked.roles.map((/** @type {string} */ role) => h("option", { selected: role === "developer" }, role)));
  const answer = async (/** @type {boolean} */ allow) => {
    const { redirect } = await post(path, { allow, role: role.value || null, name: name.value });
    location.assign(redirect);
  };
  // Only an id that is an address tells a person anything.
  const clientId = URL.canParse(asked.clientId) ? asked.clientId : "It registered itself";
  const facts = [["Calls itself", asked.clientName], ["Client id", clientId], ["Returns to", asked.redirectUri], ["Workspace", asked.tenant], ["You are", me.name]];
  return alone(
    title,
    h("p", "notice warn", "Access goes to ", h("strong", {}, target.host || target.protocol), ". Allow it only if you have just started signing in there. A client chooses its own name."),
    h("dl", {}, ...facts.flatMap(([term, value]) => [h("dt", {}, term), h("dd", {}, value)])),
    field("Name in the log", name),
    asked.roles.length > 0 && field("Role", role),
    h("div", "actions end", other, button("Refuse", "", () => answer(false)), button("Allow", "primary", () => answer(true))),
  );
}
