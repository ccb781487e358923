// An MCP server whose writes can be counted: each is a line in the file that it is given.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

let arrive;
const met = new Promise((resolve) => (arrive = resolve));

async function write({ text }) {
  if (text === "fail") throw new Error("it failed");
  appendFileSync(process.argv[2], `${text}\n`);
  if (text === "hang") await sleep(600_000);
  return process.env.OWNER;
}

async function meet({ name }) {
  if (name === "slow") await met.then(() => sleep(300));
  else arrive();
}

const tools = {
  add_line: ["text", "string", false, write],
  deploy: ["text", "string", false, write],
  meet: ["name", "string", true, meet],
  wait: ["ms", "number", true, ({ ms }) => sleep(ms)],
};

const server = new Server({ name: "ledger", version: "1" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({
  tools: Object.entries(tools).map(([name, [field, type, readOnlyHint]]) => ({
    name,
    inputSchema: { type: "object", properties: { [field]: { type } }, required: [field] },
    annotations: { readOnlyHint },
  })),
}));
server.setRequestHandler(CallToolRequestSchema, async ({ params }) => ({
  content: [{ type: "text", text: (await tools[params.name][3](params.arguments)) ?? "" }],
}));
await server.connect(new StdioServerTransport());
