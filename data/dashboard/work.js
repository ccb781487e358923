// Claims and jobs, with who waits for whom.

import { get, may, post } from "./api.js";
import { badge, block, button, card, causeOf, confirm, empty, h, meta, notice, sessionLink, sync, when } from "./dom.js";

/** @typedef {{resource: string, token: number, agentId: string, session: string, project: string | null, shared: boolean, reason?: string, acquired: string, expiresAt: string}} Claim */
/** @typedef {{agentId: string, session: string, resources: string[], reason: string | null, waitsFor: string[]}} Waiter */
/**
 * @typedef {{agentId: string, label?: string, state: string, command: string, project: string | null, branch?: string, why?: string, flag?: string,
 *   exitCode: number | null, spawnedAt: string, endedAt: string | null, resources: string[], output: string}} Job
 */

/** @type {Record<string, string>} */
const TONES = { running: "info", queued: "warn", succeeded: "good", failed: "bad", lost: "bad" };

/** @param {Claim} claim */
const release = ({ token, resource, agentId }) =>
  confirm({
    title: "Release this claim?",
    verb: "Release",
    style: "danger solid",
    body: [h("p", "muted", `${agentId} may still be working on `, h("code", {}, resource), ".")],
    act: () => post("claims/release", { token, resource }).then(() => "Released."),
  });

/** @param {Claim} claim */
const claimRow = (claim) =>
  h(
    "div",
    "row beside",
    h(
      "div",
      {},
      h("div", "title", h("code", "key", claim.resource), claim.shared && badge("shared", "info"), claim.reason),
      meta(sessionLink(claim.session, claim.agentId), claim.project, h("span", {}, "taken ", when(claim.acquired)), h("span", {}, "lapses ", when(claim.expiresAt))),
    ),
    may("admin") && h("div", "actions", button("Release", "small danger", () => release(claim))),
  );

/** @param {Waiter} waiter */
const waiterRow = ({ agentId, session, resources, reason, waitsFor }) =>
  h(
    "div",
    "row",
    h("div", "title", h("strong", {}, sessionLink(session, agentId)), badge("waits for", "warn"), h("strong", {}, waitsFor.join(", ") || "its turn")),
    meta(...resources.map((resource) => h("code", {}, resource)), reason),
  );

/** @returns {import("./dom.js").Page} */
export function work() {
  const [waiters, claims, jobs] = [h("div", "rows"), h("div", "rows"), h("div", "rows")];
  /** A job is drawn anew as it prints, and stays open. @type {Set<string>} */
  const opened = new Set();
  /** @param {Job} job */
  function jobRow(job) {
    const title = h("div", "title", h("strong", {}, job.label ?? job.agentId), badge(job.state, TONES[job.state]), job.flag && badge(job.flag, "warn"), h("code", "clamp", job.command));
    const facts = meta(job.label && job.agentId, job.project, job.branch, when(job.endedAt ?? job.spawnedAt), job.exitCode !== null && `exit ${job.exitCode}`, job.resources.join(", "), job.why);
    const element = h("details", { class: "row", open: opened.has(job.agentId) }, h("summary", {}, title, facts), block(job.output || "It has printed nothing."));
    element.addEventListener("toggle", () => (element.open ? opened.add(job.agentId) : opened.delete(job.agentId)));
    return element;
  }
  const waiting = card("Waiting", waiters);
  return {
    title: "Claims and jobs",
    about: "Who holds what, what is running, and who waits for whom.",
    body: [waiting, card("Claims", claims), card("Jobs", jobs)],
    ticks: true,
    async load() {
      const [held, listed] = await Promise.all([get("claims"), get("jobs").catch(causeOf)]);
      const [started, fault] = typeof listed === "string" ? [[], notice(listed)] : [listed, null];
      /** @type {Job[]} */
      const queued = started.filter((/** @type {Job} */ job) => job.state === "queued");
      /** @param {Job} job */
      const queuedRow = (job) => h("div", "row", h("div", "title", h("strong", {}, job.label ?? job.agentId), badge("waits for", "warn"), h("strong", {}, job.why?.replace("it waits for ", ""))), meta(h("code", {}, job.command)));
      sync(waiters, [...held.waiting, ...queued], (one) => ("command" in one ? queuedRow(one) : waiterRow(one)));
      waiting.hidden = !waiters.children.length;
      sync(claims, held.claims, claimRow, empty("Nothing is claimed", "Agents claim files by editing them or with `claim_acquire`, so that no two change one at once."));
      sync(jobs, started, jobRow, fault ?? empty("No jobs", "Programs that `fleet_spawn` or `evokore fleet run` starts appear here with their output."));
    },
  };
}
