// The page at /docs, which lays out the service's OpenAPI document.

import { card, el, fill, hint } from "../shared/dom.js";
import { table } from "../shared/tables.js";

const { info, paths, components } = await (await fetch("openapi.json")).json();
const base = new URL(".", location.href).href.replace(/\/$/, "");

const nameOf = (reference) => reference.split("/").at(-1);

/** The document's prose, in which backticks mark code. */
const prose = (text = "") =>
  text.split("`").map((part, place) => (place % 2 ? el("code", {}, part) : part));

const between = (parts, word) => parts.flatMap((part, place) => (place ? [word, part] : [part]));

function typeOf(schema) {
  const options = schema.anyOf ?? schema.oneOf;
  if (schema.$ref) return el("a", { href: `#${nameOf(schema.$ref)}` }, nameOf(schema.$ref));
  if (options) return between(options.map(typeOf), " or ");
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).join(" | ");
  if (schema.prefixItems) return ["[", between(schema.prefixItems.map(typeOf), ", "), "]"];
  if (schema.items) return ["list of ", typeOf(schema.items)];
  const values = schema.additionalProperties;
  return values?.$ref || values?.type ? ["map to ", typeOf(values)] : (schema.type ?? "any");
}

function fieldsTable({ properties = {}, required = [] }) {
  const rows = Object.entries(properties).map(([name, schema]) => [
    [el("code", {}, name), required.includes(name) && hint("required")],
    typeOf(schema),
    [
      prose(schema.description),
      schema.default != null && hint(`By default ${JSON.stringify(schema.default)}`),
    ],
  ]);
  return rows.length > 0 && table(["Field", "Type", "Meaning"], rows, "text reference");
}

function requestBody(method, path, content) {
  const [[type, { schema, examples = {} }]] = Object.entries(content);
  const curl = ({ value }) =>
    el("pre", {}, `curl -X ${method} ${base}${path} -d '${JSON.stringify(value)}'`);
  return [
    el("h3", {}, "Body"),
    schema.$ref ? fieldsTable(components.schemas[nameOf(schema.$ref)]) : el("p", {}, type),
    Object.values(examples).map(curl),
  ];
}

function route(method, path, { summary, description, parameters = [], requestBody: body, responses }) {
  const given = parameters.map(({ name, in: place, schema, description: meaning }) => [
    [el("code", {}, name), hint(`in the ${place}`)],
    typeOf(schema),
    prose(meaning),
  ]);
  const replies = Object.entries(responses).map(([status, reply]) => {
    const schema = reply.content?.["application/json"]?.schema;
    return [status, schema ? typeOf(schema) : "no body", prose(reply.description)];
  });
  return el(
    "details",
    { class: "entry" },
    el("summary", {}, el("code", {}, el("strong", {}, method), ` ${path}`), hint(summary)),
    el("p", {}, prose(description)),
    given.length > 0 && table(["Parameter", "Type", "Meaning"], given, "text reference"),
    body && requestBody(method, path, body.content),
    el("h3", {}, "Replies"),
    table(["Status", "Body", "Meaning"], replies, "text reference"),
  );
}

const groups = new Map();
for (const [path, operations] of Object.entries(paths))
  for (const [method, operation] of Object.entries(operations)) {
    const tag = operation.tags[0].replace(/^./, (first) => first.toUpperCase());
    groups.set(tag, [groups.get(tag), route(method.toUpperCase(), path, operation)]);
  }

const byName = Object.entries(components.schemas).sort(([a], [b]) => a.localeCompare(b));
const types = byName.map(([name, schema]) =>
  el(
    "details",
    { class: "entry", id: name },
    el("summary", {}, el("code", {}, name)),
    el("p", {}, prose(schema.description)),
    fieldsTable(schema),
  ),
);

function openAddressed() {
  const entry = document.getElementById(location.hash.slice(1));
  entry?.setAttribute("open", "");
  entry?.scrollIntoView();
}

fill(
  document.querySelector("main"),
  el("h1", {}, "API reference"),
  el("p", {}, `Propense ${info.version}. If it has keys, send one as `, prose("`X-API-Key`.")),
  [...groups].map(([tag, routes]) => card(tag, routes)),
  card("Types", types),
);
addEventListener("hashchange", openAddressed);
openAddressed();
