// Runs the official conformance suite's default server scenarios: conformance.js URL TOKEN.
// The suite cannot send a token, so a proxy on loopback adds it and changes nothing else.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const [url, token] = process.argv.slice(2);
assert(url && token, "usage: conformance.js URL TOKEN");
const target = new URL(url);

const proxy = createServer((asked, reply) => {
  const headers = { ...asked.headers, authorization: `Bearer ${token}` };
  const onward = request(target, { method: asked.method, path: asked.url, headers }, (answer) => {
    // A stream may be silent at first, and its client waits for the headers.
    reply.writeHead(answer.statusCode, answer.headers).flushHeaders();
    pipeline(answer, reply, () => {});
  });
  onward.on("error", (error) => {
    if (reply.headersSent) reply.destroy();
    else reply.writeHead(502).end(error.message);
  });
  reply.on("close", () => onward.destroy());
  asked.pipe(onward);
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

const suite = fileURLToPath(import.meta.resolve("@modelcontextprotocol/conformance/dist/index.js"));
const front = `http://127.0.0.1:${proxy.address().port}${target.pathname}${target.search}`;
const results = fs.mkdtempSync(join(tmpdir(), "conformance-"));
const run = spawn(process.execPath, [suite, "server", "--url", front, "--output-dir", results], {
  stdio: ["ignore", "pipe", "inherit"],
});
const [output, [status]] = await Promise.all([text(run.stdout), once(run, "close")]);
proxy.close().closeAllConnections();
console.log(output.slice(Math.max(0, output.indexOf("=== SUMMARY ==="))).trim());

// The summary gives no reasons, and leaves out warnings.
const checks = fs
  .readdirSync(results)
  .flatMap((file) => JSON.parse(fs.readFileSync(join(results, file, "checks.json"), "utf8")));
fs.rmSync(results, { recursive: true });
for (const { id, status, errorMessage, details } of checks) {
  if (status === "FAILURE" || status === "WARNING") {
    console.log(`${status} ${id}: ${errorMessage ?? details?.message}`);
  }
}
process.exitCode = status === 0 && checks.some((check) => check.status === "SUCCESS") ? 0 : 1;
