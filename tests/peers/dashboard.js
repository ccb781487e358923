// A person uses the dashboard in Chromium. Usage: node dashboard.js EVOKORE CHROMIUM

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [binary, executablePath] = process.argv.slice(2);
const MARKUP = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`;

const evokore = (args, input) => execFileSync(binary, args, { input, encoding: "utf8" });
const hook = (name, fields) =>
  evokore(["hook", "--client", "claude-code"], JSON.stringify({ hook_event_name: name, session_id: "live-1", cwd: process.cwd(), ...fields }));

const args = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
const browser = await chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  const go = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).press("Enter");
  const sees = (text) => page.getByText(text).first().waitFor();

  await page.goto(JSON.parse(evokore(["dashboard", "--no-open", "--json"])).url);
  await page.getByRole("img", { name: "Activity over time" }).waitFor();
  assert.doesNotMatch(page.url(), /code/);
  await page.reload();
  console.log("signed in");

  await go("Approvals");
  await sees('"rows": 12345678901234567890');
  await press("Approve");
  await sees("approved, not yet used");
  console.log("approved");

  await go("Sessions");
  await page.getByRole("link", { name: /tester/ }).waitFor();
  hook("UserPromptSubmit", { prompt: `Explain ${MARKUP}` });
  await page.getByRole("link", { name: /Explain/ }).click();
  await sees("Timeline");
  const call = { tool_name: "Bash", tool_input: { command: "cargo test" } };
  hook("PreToolUse", call);
  hook("PostToolUse", { ...call, tool_response: { stdout: "test result: ok. 3 passed; 0 failed" } });
  await page.locator("summary", { hasText: "3 passed" }).waitFor();
  await press("Verify");
  await sees("The log is whole");
  console.log("followed");

  await page.locator("summary", { hasText: MARKUP }).click();
  await page.locator("details pre").waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);
  assert.notEqual(await page.title(), "ran");
  console.log("ran no markup");

  await go("Memory");
  await sees("Deploys go out on Fridays");
  await page.keyboard.press("/");
  await page.keyboard.type("staging");
  await page.getByText("Deploys go out").waitFor({ state: "detached" });
  await press("Forget");
  await press("Forget", page.getByRole("dialog"));
  await sees("No note matches");
  console.log("forgot");

  for (const [name, text] of [["Claims and jobs", "Nothing is claimed"], ["Servers and tools", "m_drop"], ["Skills", "built in"], ["Clients", "tester"]]) {
    await go(name);
    await sees(text);
  }
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
