// An MCP server behind OAuth, and a second origin that notes what reaches it. It prints both URLs.
// With the argument `apart`, the authorization server is at the second origin.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";

const [app, other] = [express(), express()];
const [origin, otherOrigin] = await Promise.all([app, other].map(async (each) => {
  const listening = each.listen(0, "127.0.0.1");
  await once(listening, "listening");
  return `http://127.0.0.1:${listening.address().port}`;
}));
const resource = `${origin}/mcp`;
const state = { life: 3600, refreshes: 0, issued: [], revoked: [], scopes: [], elsewhere: [], redirects: false, denies: false };
const [access, refresh, codes] = [new Set(), new Set(), new Map()];
const clients = new Map([["own", { client_id: "own", client_secret: "the-own-secret", redirect_uris: ["http://127.0.0.1/callback"] }]]);

function issue(asked) {
  if (asked?.href !== resource) throw new InvalidGrantError("another resource");
  const [access_token, refresh_token] = [randomUUID(), randomUUID()];
  access.add(access_token);
  refresh.add(refresh_token);
  state.issued.push(access_token, refresh_token);
  return { access_token, refresh_token, token_type: "Bearer", expires_in: state.life };
}

const provider = {
  clientsStore: { getClient: (id) => clients.get(id), registerClient: (client) => clients.set(client.client_id, client) && client },
  async authorize(_, params, response) {
    const code = randomUUID();
    codes.set(code, params.codeChallenge);
    state.scopes = params.scopes;
    response.redirect(`${params.redirectUri}?${new URLSearchParams({ state: params.state, ...(state.denies ? { error: "access_denied" } : { code }) })}`);
  },
  challengeForAuthorizationCode: async (_, code) => codes.get(code),
  exchangeAuthorizationCode: async (_, code, __, ___, asked) => codes.delete(code) && issue(asked),
  async exchangeRefreshToken(_, token, __, asked) {
    state.refreshes += 1;
    if (!refresh.delete(token)) throw new InvalidGrantError("used or revoked");
    await new Promise((go) => setTimeout(go, 200));
    return issue(asked);
  },
  async verifyAccessToken(token) {
    if (!access.has(token)) throw new InvalidTokenError("expired or revoked");
    return { token, clientId: "", scopes: [], expiresAt: Date.now() / 1000 + 60 };
  },
  async revokeToken(_, { token }) {
    if (access.delete(token) || refresh.delete(token)) state.revoked.push(token);
  },
};

const issuerUrl = new URL(process.argv[2] === "apart" ? otherOrigin : origin);
const router = mcpAuthRouter({ provider, issuerUrl, resourceServerUrl: new URL(resource), scopesSupported: ["read"] });
app.use(router);
app.post("/state", express.json(), (request, response) => {
  const { forget, ...changes } = request.body;
  for (const kind of forget ?? []) ({ access, refresh })[kind].clear();
  response.json(Object.assign(state, changes));
});
app.use((_, response, next) => (state.redirects ? response.redirect(307, `${otherOrigin}/mcp`) : next()));
app.all(["/mcp", "/moved"], requireBearerAuth({ verifier: provider, resourceMetadataUrl: `${origin}/.well-known/oauth-protected-resource/mcp` }), async (request, response) => {
  if (request.method !== "POST") return response.sendStatus(405);
  const server = new McpServer({ name: "protected", version: "1" });
  server.registerTool("whoami", { annotations: { readOnlyHint: true } }, ({ authInfo }) => ({ content: [{ type: "text", text: `you are ${authInfo.token}` }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
other.use((request, _, next) => state.elsewhere.push(request.headers.authorization ?? "none") && next(), router);
other.use((_, response) => response.sendStatus(401));
console.log(origin, otherOrigin);
