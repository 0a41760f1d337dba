// Prints src/api.ts from a service's OpenAPI document: node scripts/types.js URL > src/api.ts

import openapiTS, { astToString } from "openapi-typescript";

const USED = ["ChooseRequest", "ChooseReply", "ActivateRequest", "RewardRequest", "EventBatch"];
USED.push("MergeRequest", "RewardResults", "ErrorReply");

const document = await (await fetch(`${process.argv[2]}/openapi.json`)).json();
const schemas = {};

function include(name) {
  if (name in schemas) return;
  schemas[name] = document.components.schemas[name];
  for (const [, other] of JSON.stringify(schemas[name]).matchAll(/schemas\/([^"]+)"/g))
    include(other);
}

USED.forEach(include);
const part = { openapi: document.openapi, info: document.info, components: { schemas } };
console.log("// Made from the service's OpenAPI document by scripts/types.js. Do not edit it.\n");
console.log(astToString(await openapiTS(part, { defaultNonNullable: false })).trimEnd());
