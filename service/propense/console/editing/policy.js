// Chooses a policy and its parameters, from the OpenAPI document. A new policy appears by itself.

import { el, fill, hint } from "../shared/dom.js";
import { boxField, field, jsonField, numberField, partsOf, textField, valuesOf } from "./fields.js";

/** From each policy's type to its schema. */
export function policySchemas(schemas) {
  const { mapping } = schemas.ExperimentConfig.properties.policy.discriminator;
  return new Map(
    Object.entries(mapping).map(([type, link]) => [type, schemas[link.split("/").at(-1)]]),
  );
}

/** With `optional`, the policy may be null. */
export function policyField(label, policy, { schemas, models }, optional = false) {
  const options = [...schemas.keys()].map((type) =>
    el("option", { selected: type === policy?.type }, type),
  );
  const select = el(
    "select",
    { onchange: showParameters },
    optional && el("option", { value: "" }, "none"),
    options,
  );
  const [choice, summary, row] = [field(label, select), hint(), el("div", { class: "row" })];
  let parameters = {};

  function showParameters() {
    const { description, properties = {} } = schemas.get(select.value) ?? {};
    const { type: _, ...own } = properties;
    const given = policy?.type === select.value ? policy : {};
    const entries = Object.entries(own).map(([name, schema]) => [
      name,
      parameterField(name, schema, given[name] ?? schema.default, models),
    ]);
    parameters = Object.fromEntries(entries);
    fill(summary, description?.split("\n\n")[0]);
    fill(row, ...entries.map(([, one]) => one.node));
  }

  showParameters();
  choice.node.append(summary);
  return {
    select,
    node: el("div", {}, choice.node, row),
    value: () => (select.value ? { type: select.value, ...valuesOf(parameters) } : null),
    parts: (path) => [[path, choice], ...partsOf(parameters, `${path}.${select.value}.`)],
  };
}

function parameterField(name, { type, anyOf, description, default: usual }, value, models) {
  // A parameter that may be null is left empty for that.
  const optional = anyOf?.[0].type;
  if (optional === "object") {
    const one = jsonField(name, value ?? {}, description);
    const given = one.value;
    return Object.assign(one, { value: () => (Object.keys(given()).length ? given() : null) });
  }
  if (optional === "string") return textField(name, value, description);
  if (type === "boolean") return boxField(name, value, description);
  if (type !== "string") return numberField(name, value, description, usual ?? null);
  if (usual) return field(name, el("input", { value }), description, (text) => text || usual);
  // A model that this key may not list is still the one that is configured.
  const options = [...new Set([...models, value ?? []].flat())].map((model) =>
    el("option", { selected: model === value }, model),
  );
  return field(name, el("select", {}, options), description, (model) => {
    if (!model) throw new Error("There is no model yet. Upload one with: propense models upload");
    return model;
  });
}
