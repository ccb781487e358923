// A plugin with a tool, a resource and an event handler. Put it in ~/.evokore/plugins.
module.exports = {
  name: "counter",
  version: "1.0.0",
  /** @param {any} context */
  register(context) {
    const inputSchema = { type: "object", properties: { text: { type: "string" } }, required: ["text"] };
    context.addTool(
      "count_words",
      { description: "Count the words of a text", inputSchema, annotations: { readOnlyHint: true } },
      async (/** @type {{text: string}} */ { text }) => ({
        content: [{ type: "text", text: String(text.match(/\S+/g)?.length ?? 0) }],
      }),
    );

    /** @type {Record<string, number>} */
    const calls = {};
    context.onWebhookEvent("tool_call", (/** @type {{data: {tool: string}}} */ { data }) => {
      calls[data.tool] = (calls[data.tool] ?? 0) + 1;
    });
    context.addResource("counter://calls", { name: "Calls so far", mimeType: "application/json" }, async () => ({
      text: JSON.stringify(calls),
    }));
    context.log("ready");
  },
};
