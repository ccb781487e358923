// Calls that wait for a person, and the halt.

import { get, may, post } from "./api.js";
import { badge, block, button, confirm, empty, field, h, indent, meta, sessionLink, sync, when } from "./dom.js";

/**
 * @typedef {{id: string, toolName: string, status: string, arguments?: string, agent: string, session: string,
 *   dir: string, rule: string, executionId: string | null, expiresAt: number}} Request
 */

export function haltButton() {
  const ask = () => {
    const reason = h("input", { maxlength: 200 });
    confirm({
      title: "Halt all work?",
      verb: "Halt",
      style: "danger solid",
      body: [h("p", "muted", "Agents can only read until a person resumes."), field("Reason, which they are told", reason)],
      act: () => post("halt", { reason: reason.value }).then(() => "Halted."),
    });
  };
  return may("admin") && button("Halt all work", "danger halt", ask);
}

/** @param {{since: string, reason: string | null} | string} halt The workspace's, or a halted caller's name. */
export const haltBanner = (halt) => (typeof halt === "string" ? h("p", "notice warn banner", `${halt} is halted. "evokore status" shows how to resume.`) : workspaceHalt(halt));

/** @param {{since: string, reason: string | null}} halt */
const workspaceHalt = ({ since, reason }) =>
  h(
    "div",
    { class: "notice bad banner", role: "alert" },
    h("span", {}, h("strong", {}, "All work is halted"), reason && `: ${reason}`, " (", when(since), ")"),
    may("admin") && button("Resume", "", () => post("resume").then(({ changed }) => (changed ? "Resumed." : "This workspace has no halt of its own to end."))),
  );

/** @param {Request} request */
function draw(request) {
  const { id, toolName, executionId } = request;
  const waits = request.status === "pending";
  /** @param {string} verb @param {string} done @param {boolean} [forRun] */
  const decide = (verb, done, forRun) => () => post(`approvals/${verb}`, { token: id, forRun }).then(() => `${done} ${toolName}.`);
  return h(
    "article",
    `card stack ${waits ? "waiting" : ""}`,
    h("div", "title", h("h2", {}, h("code", {}, toolName)), waits ? badge("waiting", "warn") : badge("approved, not yet used", "good"), executionId && badge("from a script", "info")),
    meta(sessionLink(request.session, request.agent), request.dir, `rule: ${request.rule}`, h("span", {}, "expires ", when(request.expiresAt)), h("code", {}, id)),
    request.arguments ? block(indent(request.arguments)) : h("p", "muted", "Only a person's token can see the arguments."),
    h(
      "div",
      "actions",
      waits && may("developer") && button("Approve", "primary", decide("approve", "Approved")),
      waits && may("developer") && executionId && button("Approve for this run", "", decide("approve", "For this run, approved", true)),
      may("admin") && button("Deny", "danger", decide("deny", "Denied")),
    ),
  );
}

/** @returns {import("./dom.js").Page} */
export function approvals() {
  const list = h("div", "stack");
  const none = h("div", "card", empty("Nothing is waiting", "A call that needs approval appears here with its arguments. `permissions.yml` says which tools ask."));
  return {
    title: "Approvals",
    about: "An approval is good for one call, by that caller, with exactly these arguments.",
    tools: [haltButton()],
    body: [list],
    ticks: true,
    async load() {
      // In order of arrival, so that a new request does not slide under the pointer.
      sync(list, await get("approvals"), draw, none);
    },
  };
}
