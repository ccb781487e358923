// An MCP server with all that the server scenarios of the official conformance suite call.
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as mcp from "@modelcontextprotocol/sdk/types.js";

// One pixel, and two samples of silence.
const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
const WAV = "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQQAAAAAAAAA";

const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: PNG };
const embedded = (uri) => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text: "An embedded resource." },
});
const string = { type: "string" };
const strings = (...names) => ({
  type: "object",
  properties: Object.fromEntries(names.map((name) => [name, string])),
  required: names,
});

async function notifyEach(call, method, notifications) {
  for (const params of notifications) {
    await call.sendNotification({ method, params });
    await sleep(50);
  }
  return [text("Done.")];
}

function log(_, call) {
  const lines = ["started", "working", "finished"].map((data) => ({ level: "info", data }));
  return notifyEach(call, "notifications/message", lines);
}

function progress(_, call) {
  const progressToken = call._meta?.progressToken;
  const steps = [0, 50, 100].map((progress) => ({ progressToken, progress, total: 100 }));
  return notifyEach(call, "notifications/progress", progressToken === undefined ? [] : steps);
}

async function sample({ prompt }, call) {
  const params = { messages: [{ role: "user", content: text(prompt) }], maxTokens: 100 };
  const request = { method: "sampling/createMessage", params };
  const { content } = await call.sendRequest(request, mcp.CreateMessageResultSchema);
  return [text(`LLM response: ${content.text}`)];
}

function elicit(requestedSchema) {
  return async ({ message = "Fill this in." }, call) => {
    const request = { method: "elicitation/create", params: { message, requestedSchema } };
    return [text(JSON.stringify(await call.sendRequest(request, mcp.ElicitResultSchema)))];
  };
}

const defaults = {
  name: { type: "string", default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
  verified: { type: "boolean", default: true },
};
const untitled = { type: "string", enum: ["option1", "option2", "option3"] };
const titled = [1, 2, 3].map((n) => ({ const: `value${n}`, title: `Choice ${n}` }));
const enums = {
  untitledSingle: untitled,
  titledSingle: { type: "string", oneOf: titled },
  legacyEnum: { type: "string", enum: ["opt1", "opt2"], enumNames: ["One", "Two"] },
  untitledMulti: { type: "array", items: untitled },
  titledMulti: { type: "array", items: { anyOf: titled } },
};
const schema2020 = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { type: "object", properties: { street: string, city: string } } },
  properties: { name: string, address: { $ref: "#/$defs/address" } },
  additionalProperties: false,
};

// Each is what makes its content, then its input schema if it takes arguments.
const tools = {
  test_simple_text: [() => [text("Some text.")]],
  test_image_content: [() => [image]],
  test_audio_content: [() => [{ type: "audio", mimeType: "audio/wav", data: WAV }]],
  test_embedded_resource: [() => [embedded("test://embedded-resource")]],
  test_multiple_content_types: [() => [text("Three kinds."), image, embedded("test://mixed")]],
  test_tool_with_logging: [log],
  test_tool_with_progress: [progress],
  test_error_handling: [() => Promise.reject(new Error("This tool always fails."))],
  test_sampling: [sample, strings("prompt")],
  test_elicitation: [elicit(strings("username", "email")), strings("message")],
  test_elicitation_sep1034_defaults: [elicit({ type: "object", properties: defaults })],
  test_elicitation_sep1330_enums: [elicit({ type: "object", properties: enums })],
  // Only the transport in front can close a stream, so this just takes a while.
  test_reconnection: [() => sleep(100, [text("Done.")])],
  json_schema_2020_12_tool: [(args) => [text(JSON.stringify(args))], schema2020],
};

// Each is what makes its messages, then the names of its arguments.
const prompts = {
  test_simple_prompt: [() => [text("A prompt.")]],
  test_prompt_with_arguments: [({ arg1, arg2 }) => [text(`${arg1} and ${arg2}`)], "arg1", "arg2"],
  test_prompt_with_embedded_resource: [({ resourceUri }) => [embedded(resourceUri)], "resourceUri"],
  test_prompt_with_image: [() => [image, text("Describe the image.")]],
};

const resources = {
  "test://static-text": { mimeType: "text/plain", text: "A text resource." },
  "test://static-binary": { mimeType: "image/png", blob: PNG },
  "test://watched-resource": { mimeType: "text/plain", text: "This never changes." },
};

function find(table, name) {
  if (Object.hasOwn(table, name)) return table[name];
  throw new mcp.McpError(mcp.ErrorCode.InvalidParams, `${name} is unknown`);
}

const named = (name) => ({ name, description: `The conformance suite's ${name}` });
const server = new Server(
  { name: "conformance", version: "1" },
  {
    capabilities: {
      tools: {},
      prompts: {},
      resources: { subscribe: true },
      completions: {},
      logging: {},
    },
  },
);
server.setRequestHandler(mcp.ListToolsRequestSchema, () => ({
  tools: Object.entries(tools).map(([name, [, inputSchema = { type: "object" }]]) => ({
    ...named(name),
    inputSchema,
    annotations: { readOnlyHint: true },
  })),
}));
server.setRequestHandler(mcp.CallToolRequestSchema, async ({ params }, call) => {
  const [run] = find(tools, params.name);
  try {
    return { content: await run(params.arguments ?? {}, call) };
  } catch (error) {
    return { isError: true, content: [text(error.message)] };
  }
});
server.setRequestHandler(mcp.ListPromptsRequestSchema, () => ({
  prompts: Object.entries(prompts).map(([name, [, ...names]]) => ({
    ...named(name),
    arguments: names.map((name) => ({ name, required: true })),
  })),
}));
server.setRequestHandler(mcp.GetPromptRequestSchema, ({ params }) => {
  const [write] = find(prompts, params.name);
  return { messages: write(params.arguments ?? {}).map((content) => ({ role: "user", content })) };
});
server.setRequestHandler(mcp.CompleteRequestSchema, ({ params }) => ({
  completion: { values: [`${params.argument.value}-completed`] },
}));
server.setRequestHandler(mcp.ListResourcesRequestSchema, () => ({
  resources: Object.entries(resources).map(([uri, { mimeType }]) => ({
    ...named(new URL(uri).host),
    uri,
    mimeType,
  })),
}));
server.setRequestHandler(mcp.ListResourceTemplatesRequestSchema, () => ({
  resourceTemplates: [{ ...named("template"), uriTemplate: "test://template/{id}/data" }],
}));
server.setRequestHandler(mcp.ReadResourceRequestSchema, ({ params: { uri } }) => {
  const id = uri.match(/^test:\/\/template\/([^/]+)\/data$/)?.[1];
  const body = id ? { mimeType: "text/plain", text: `Data for ${id}` } : find(resources, uri);
  return { contents: [{ uri, ...body }] };
});
server.setRequestHandler(mcp.SubscribeRequestSchema, () => ({}));
server.setRequestHandler(mcp.UnsubscribeRequestSchema, () => ({}));
await server.connect(new StdioServerTransport());
