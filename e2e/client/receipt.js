// Checks a receipt as an outsider would, with none of Germline's code: receipt.js KEYS RECEIPT SALT [TEXT...]
// It prints the payload, and the digest of each text under the salt.
import { createHmac } from "node:crypto";
import { calculateJwkThumbprint, createLocalJWKSet, jwtVerify } from "jose";

const [keys, receipt, salt, ...texts] = process.argv.slice(2);
const options = { algorithms: ["EdDSA"], typ: "germline-receipt+jwt" };
const { payload, protectedHeader, key } = await jwtVerify(receipt, createLocalJWKSet(JSON.parse(keys)), options);
if (protectedHeader.kid !== (await calculateJwkThumbprint(key))) throw new Error("the key's id is not its thumbprint");
const digests = texts.map((text) => `hmac-sha256:${createHmac("sha256", salt).update(text).digest("hex")}`);
console.log(JSON.stringify({ payload, digests }));
