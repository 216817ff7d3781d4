// A real OpenID provider for machine clients: provider.js HOST ADDRESS CERTIFICATE KEY
//
// Each client's secret is "secret", and its group is "staff". The tokens of the client "brief" last a second.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const [host, address, cert, key] = process.argv.slice(2);
const signer = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const client = (id) => ({
  client_id: id,
  client_secret: "secret",
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
});
const getResourceServerInfo = (_, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt" });
const provider = new Provider(`https://${host}`, {
  clients: ["ada", "bob", "brief"].map(client),
  jwks: { keys: [signer] },
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: { enabled: true, getResourceServerInfo },
  },
  ttl: { ClientCredentials: (_, token) => (token.clientId === "brief" ? 1 : 600) },
  extraTokenClaims: (_, token) => ({ groups: token.clientId === "bob" ? [] : ["staff"] }),
});
createServer({ cert, key }, provider.callback()).listen(443, address);
