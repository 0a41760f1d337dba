// The form with every setting, which creates or edits an experiment.

import { change } from "../editing/changing.js";
import { differences, differencesTable, merged, same } from "../editing/differences.js";
import { boxField, submitting, valuesOf, watchEdits } from "../editing/fields.js";
import { experimentNameField } from "../editing/name-field.js";
import { policySchemas } from "../editing/policy.js";
import { settingCards, settingFields } from "../editing/settings.js";
import { surprises } from "../editing/surprises.js";
import { call, experimentPath, requireAdmin } from "../shared/api.js";
import { el, fill } from "../shared/dom.js";
import { listed, pageOf } from "../shared/words.js";

let draft = null;

/** Opens the form for a new experiment, with this {name, config} filled in. */
export function continueInForm(begun) {
  draft = begun;
  location.hash = "#/new/custom";
}

export async function formPage(name) {
  const begun = name ? null : draft;
  draft = null;
  await requireAdmin();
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
  const naming = experimentNameField(() => fields.arms.input.focus(), begun?.name);
  naming.input.autofocus = true;
  const hasNoArms = found && !hasOwnArms(found.config);
  const bringsArms = boxField("Every request brings its own arms", hasNoArms);
  let version = found?.version ?? 0;
  let base = asSent(found?.config ?? Object.fromEntries(defaults));
  let fields;
  let tries = []; // what has been sent for this version, any of which may have been stored
  let [clashes, replacing, isSaved] = [[], null, false]; // what someone else has changed too

  function show(config) {
    fields = settingFields(config, described, choices);
    fill(cards, settingCards(fields, config, !name && naming.node, bringsArms.node));
  }

  function checkedValues() {
    const values = valuesOf(fields);
    const refusal = (field, message) => Object.assign(new Error(message), { field });
    if (!hasOwnArms(values) && !bringsArms.value())
      throw refusal(fields.arms, "Give some arms, or tick the box below.");
    if (values.arms.length && bringsArms.value())
      throw refusal(
        bringsArms,
        "Arms are listed above, and a request without its own gets those. Delete them, or untick this.",
      );
    const changed = differences(base, values).map(({ path }) => `${path.split(",")[0]}.`);
    const replaced = clashes.filter((path) =>
      changed.some((one) => one.startsWith(`${path}.`) || `${path}.`.startsWith(one)),
    );
    if (replaced.length && !replacing.value())
      throw refusal(
        replacing,
        `Tick this to replace their ${listed(replaced)}, or put their value back in the form.`,
      );
    return {
      ...values,
      initial_counts: withRemovedAtZero(base.initial_counts, values.initial_counts),
    };
  }

  async function save() {
    const [target, mine] = [name ?? naming.value(), checkedValues()];
    for (const surprise of await surprises(name, base, mine))
      if (!confirm(`${surprise} Save anyway?`)) return;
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
      isSaved = true;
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
    const theirs = asSent(newer.config);
    const both = merged(base, mine, theirs, (path) => (clashes = [...new Set([...clashes, path])]));
    replacing = clashes.length
      ? boxField(`Replace their ${listed(clashes)} with mine`, false)
      : null;
    fill(conflict, conflictCard(differences(base, theirs), differences(theirs, both), replacing));
    [version, base, tries] = [newer.version, theirs, []];
    show(both);
    const next = clashes.length
      ? `You both changed ${listed(clashes)}. Theirs stays, unless you tick the box above.`
      : "The form now has their changes and yours. Save again to keep both.";
    return new Error(`Not saved yet. Someone else has made version ${version}. ${next}`);
  }

  show({ ...base, ...begun?.config });
  const others = () => ({ name: naming, bringsArms, ...(replacing && { replacing }) });
  const { submit, failure } = submitting(() => ({ ...others(), ...fields }), save);
  const title = name ? `Edit ${name}` : "New experiment";
  const actions = el(
    "div",
    { class: "actions" },
    el("button", { class: "primary" }, name ? "Save" : "Create"),
    el("a", { class: "button", href: name ? pageOf(name) : "#/" }, "Cancel"),
  );
  const parts = [el("h1", {}, title), cards, conflict, failure, actions];
  const form = el("form", { class: "slim", onsubmit: submit }, parts);
  const isEdited = watchEdits(form);
  return { title, content: form, isUnsaved: () => !isSaved && (Boolean(begun) || isEdited()) };
}

const hasOwnArms = ({ arms, catalogue, policy }) =>
  Boolean(arms.length || catalogue || policy.type === "model");

/** Counts stay in what was learned until others replace them, so removing them must set them to 0. */
function withRemovedAtZero(before, after) {
  const given = Object.keys(before).filter((arm) => before[arm].pulls > 0);
  const none = { pulls: 0, reward_sum: 0, reward_sd: null };
  return { ...Object.fromEntries(given.map((arm) => [arm, none])), ...after };
}

const hasAll = (base, mine, theirs) => same(merged(base, mine, theirs), theirs);

function conflictCard(theirs, mine, replacing) {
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
    replacing?.node,
  );
}
