// The SDK's client signs in from a URL alone, then refreshes: sign-in.js URL PERSON_TOKEN.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, personToken] = process.argv.slice(2);
assert(url && personToken, "usage: sign-in.js URL PERSON_TOKEN");

// Never dialled: the code is read from the address.
const CALLBACK = "http://127.0.0.1:8976/callback";
const state = randomUUID();
const saved = {};
const authProvider = {
  redirectUrl: CALLBACK,
  clientMetadata: {
    client_name: "sign-in test",
    redirect_uris: [CALLBACK],
    grant_types: ["authorization_code", "refresh_token"],
    response_types: ["code"],
    token_endpoint_auth_method: "none",
  },
  state: () => state,
  clientInformation: () => saved.client,
  saveClientInformation: (client) => (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => (saved.discovery = discovery),
  redirectToAuthorization: (page) => (saved.page = page),
};

// Does what a person would in a browser, and gives the code.
async function consent(page) {
  const sent = await fetch(page, { redirect: "manual" });
  const location = sent.headers.get("location");
  const id = location?.match(/\/#\/consent\/([^/?]+)$/)?.[1];
  assert(id, `no consent page: ${sent.status} ${location} ${await sent.text()}`);
  const allowed = await fetch(new URL(`/api/consent/${id}`, page), {
    method: "POST",
    headers: { authorization: `Bearer ${personToken}`, "content-type": "application/json" },
    body: JSON.stringify({ allow: true, role: "developer" }),
  });
  const body = await allowed.text();
  assert(allowed.ok, `consent failed: ${allowed.status} ${body}`);
  const { origin, pathname, searchParams } = new URL(JSON.parse(body).redirect);
  assert.equal(origin + pathname, CALLBACK);
  assert.equal(searchParams.get("state"), state);
  assert.equal(searchParams.get("iss"), saved.discovery.authorizationServerMetadata.issuer);
  assert(searchParams.get("code"), `no code: ${body}`);
  return searchParams.get("code");
}

const newClient = () => new Client({ name: "sign-in", version: "1" });
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const refused = newTransport();
await assert.rejects(newClient().connect(refused), UnauthorizedError);
await refused.finishAuth(await consent(saved.page));
const client = newClient();
await client.connect(newTransport());
console.log("signed in");

async function call(name, args) {
  const result = await client.callTool({ name, arguments: args });
  assert(!result.isError, `${name} failed: ${JSON.stringify(result.content)}`);
  return result.structuredContent ?? JSON.parse(result.content[0].text);
}

const value = "The staging database listens on port 5433.";
async function recall() {
  const { entries } = await call("memory_search", { query: "staging database port" });
  assert.equal(entries[0]?.value, value);
}
await call("memory_store", { value });
await recall();
console.log("remembered");

const before = saved.tokens;
assert(before.refresh_token, "no refresh token was issued");
saved.tokens = { ...before, access_token: "spoiled" };
await recall();
assert.notEqual(saved.tokens.access_token, "spoiled", "a spoiled access token was accepted");
// The SDK keeps the old refresh token when the reply has none, so this catches that too.
assert.notEqual(saved.tokens.refresh_token, before.refresh_token, "the refresh token is the same");
await call("memory_store", { value: "Releases are cut on Tuesdays." });
console.log("refreshed");
await client.close();
