// Chooses a policy and its parameters. They come from the OpenAPI document, so a new policy appears by itself.

import { el, fill } from "./dom.js";
import { field, jsonField, numberField } from "./fields.js";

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
  const [choice, summary, row] = [
    field(label, select),
    el("p", { class: "hint" }),
    el("div", { class: "row" }),
  ];
  let parameters = [];

  function showParameters() {
    const { description, properties = {} } = schemas.get(select.value) ?? {};
    const given = policy?.type === select.value ? policy : {};
    parameters = Object.entries(properties)
      .filter(([name]) => name !== "type")
      .map(([name, schema]) => [
        name,
        parameterField(name, schema, given[name] ?? schema.default, models),
      ]);
    fill(summary, description?.split("\n\n")[0]);
    fill(
      row,
      parameters.map(([, one]) => one.node),
    );
  }

  showParameters();
  choice.node.append(summary);
  return {
    node: el("div", {}, choice.node, row),
    value: () =>
      select.value
        ? {
            type: select.value,
            ...Object.fromEntries(parameters.map(([name, one]) => [name, one.value()])),
          }
        : null,
    parts: (path) => [
      [path, choice],
      ...parameters.map(([name, one]) => [`${path}.${select.value}.${name}`, one]),
    ],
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
  if (optional === "string") {
    const input = el("input", { value: value ?? "", autocomplete: "off" });
    return field(name, input, description, (text) => text || null);
  }
  if (type === "boolean") {
    const options = [false, true].map((one) =>
      el("option", { selected: one === value }, one ? "yes" : "no"),
    );
    return field(name, el("select", {}, options), description, (text) => text === "yes");
  }
  if (type !== "string") return numberField(name, value, description, usual);
  const options = models.map((model) => el("option", { selected: model === value }, model));
  return field(name, el("select", {}, options), description, (model) => {
    if (!model) throw new Error("There is no model yet. Upload one with: propense models upload");
    return model;
  });
}
