// Creates or edits an experiment.

import { change } from "../editing/changing.js";
import { differences, differencesTable, merged, same } from "../editing/differences.js";
import { boxField, field, submitting, valuesOf } from "../editing/fields.js";
import { policySchemas } from "../editing/policy.js";
import { settingCards, settingFields } from "../editing/settings.js";
import { call, experimentPath } from "../shared/api.js";
import { el, fill } from "../shared/dom.js";
import { listed, pageOf } from "../shared/words.js";

export async function formPage(name) {
  const [openapi, { models }, found] = await Promise.all([
    call("GET", "openapi.json"),
    call("GET", "models"),
    name && call("GET", experimentPath(name)),
  ]);
  const { schemas } = openapi.components;
  const described = schemas.ExperimentConfig.properties;
  const defaults = Object.entries(described).map(([key, one]) => [key, one.default ?? null]);
  const choices = { schemas: policySchemas(schemas), models: models.map((model) => model.name) };
  // A configuration as this form would send it, so that the two can be compared.
  const asSent = (config) => valuesOf(settingFields(config, described, choices));

  const [cards, conflict] = [el("div"), el("div")];
  const naming = nameField(() => fields.arms.input.focus());
  const hasNoArms = found?.config.arms.length === 0 && !found.config.catalogue;
  const bringsArms = boxField("Every request brings its own arms", hasNoArms);
  let version = found?.version ?? 0;
  let base = asSent(found?.config ?? Object.fromEntries(defaults));
  let fields;
  let tries = []; // what has been sent for this version, any of which may have been stored

  function show(config) {
    fields = settingFields(config, described, choices);
    fill(cards, settingCards(fields, config, !name && naming.node, bringsArms.node));
  }

  function checkedValues() {
    const values = valuesOf(fields);
    const hasArms = values.arms.length || values.catalogue || values.policy.type === "model";
    if (hasArms || bringsArms.value()) return values;
    const problem = new Error("Give some arms, or tick the box below.");
    throw Object.assign(problem, { field: fields.arms });
  }

  async function save() {
    const [target, mine] = [name ?? naming.value(), checkedValues()];
    const edits = Object.entries(mine).filter(([key, one]) => !name || !same(one, base[key]));
    const [earlier, isRepeat] = [tries, tries.every((one) => same(one, mine))];
    const isIn = (stored) => (isRepeat ? hasAll(base, mine, stored) : same(mine, stored));
    tries = [...tries, mine];
    try {
      await change({
        name: target,
        version,
        method: name ? "PATCH" : "PUT",
        body: Object.fromEntries(edits),
        isDone: (newer) => newer && isIn(asSent(newer.config)),
      });
      location.hash = pageOf(target);
    } catch (error) {
      if (!error.newer) throw error;
      const stored = asSent(error.newer.config);
      if (!earlier.some((one) => same(one, stored))) throw rebased(mine, error.newer);
      // That version is an earlier save from this form, whose reply was lost.
      [version, base, tries] = [error.newer.version, stored, []];
      await save();
    }
  }

  /** Puts the user's changes on top of a newer version, and shows both. */
  function rebased(mine, newer) {
    const [theirs, clashes] = [asSent(newer.config), []];
    const both = merged(base, mine, theirs, (path) => clashes.push(path));
    fill(conflict, conflictCard(differences(base, theirs), differences(theirs, both)));
    [version, base, tries] = [newer.version, theirs, []];
    show(both);
    const next = clashes.length
      ? `You both changed ${listed(clashes)}. If you save again, your value replaces theirs.`
      : "The form now has their changes and yours. Save again to keep both.";
    return new Error(`Not saved yet. Someone else has made version ${version}. ${next}`);
  }

  show(base);
  const { submit, failure } = submitting(() => (name ? fields : { name: naming, ...fields }), save);
  const title = name ? `Edit ${name}` : "New experiment";
  const actions = el(
    "div",
    { class: "actions" },
    el("button", { class: "primary" }, name ? "Save" : "Create"),
    el("a", { class: "button", href: name ? pageOf(name) : "#/" }, "Cancel"),
  );
  const parts = [el("h1", {}, title), cards, conflict, failure, actions];
  return { title, content: el("form", { class: "slim", onsubmit: submit }, parts) };
}

const hasAll = (base, mine, theirs) => same(merged(base, mine, theirs), theirs);

/** Enter goes on to the arms, since a name alone is half an experiment. */
function nameField(next) {
  function onkeydown(event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    next();
  }

  const input = el("input", { autofocus: true, autocomplete: "off", onkeydown });
  const help = "What your app sends as experiment. Letters, digits, _ . and -.";
  return field("Name", input, help, (text) => {
    if (/^[^./]/.test(text.trim()) && !text.includes("/")) return text.trim();
    throw new Error("Give a name that starts with a letter or a digit, without /.");
  });
}

function conflictCard(theirs, mine) {
  const part = (heading, found, none) =>
    el(
      "section",
      { "aria-label": heading },
      el("h2", {}, heading),
      found.length ? differencesTable(found) : el("p", {}, none),
    );
  return el(
    "div",
    { class: "card conflict" },
    part("Their changes", theirs, "They undid whatever they changed."),
    part("Your changes", mine, "Their version already has all of yours."),
  );
}
