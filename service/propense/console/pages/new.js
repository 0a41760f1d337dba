// Makes an experiment from the job that it is for, and asks only what that job needs.

import { change } from "../editing/changing.js";
import { submitting, valuesOf, watchEdits } from "../editing/fields.js";
import { JOBS } from "../editing/jobs.js";
import { experimentNameField } from "../editing/name-field.js";
import { call, requireAdmin } from "../shared/api.js";
import { el, fill, hint } from "../shared/dom.js";
import { pageOf } from "../shared/words.js";
import { continueInForm } from "./form.js";

/** The address may name a job, and a catalogue for it. */
export async function newPage(wanted, chosen) {
  await requireAdmin();
  const { catalogues } = await call("GET", "catalogues");
  // Each job keeps its own answers, so that looking at another loses nothing.
  const jobs = Object.entries(JOBS).map(([id, job]) => {
    const fields = job.questions({ catalogues, chosen });
    const node = el("div", {}, ...Object.values(fields).map((one) => one.node), hint(job.defaults));
    return { ...job, id, fields, node };
  });
  const naming = experimentNameField(() => Object.values(job.fields)[0].input.focus());
  const questions = el("div");
  let [job, isLeaving] = [null, false];

  function choose(one) {
    job = one;
    fill(questions, job.node);
  }

  async function create(button) {
    const answers = valuesOf(job.fields);
    const config = job.config(answers);
    if (button === more) {
      isLeaving = true;
      const isBegun = Boolean(config.catalogue ?? config.arms?.length);
      return continueInForm({ name: naming.input.value, config: isBegun ? config : {} });
    }
    const name = naming.value();
    job.check(answers);
    await change({ name, version: 0, method: "PUT", body: config, isDone: Boolean });
    isLeaving = true;
    location.hash = pageOf(name);
  }

  choose(jobs.find(({ id }) => id === wanted) ?? jobs[0]);
  const option = (one) =>
    el(
      "label",
      {},
      el("input", {
        type: "radio",
        name: "job",
        checked: one === job,
        onchange: () => choose(one),
      }),
      el("strong", {}, one.title),
      el("span", { class: "hint" }, one.about),
    );
  const { submit, failure } = submitting(() => ({ name: naming, ...job.fields }), create);
  const more = el("button", {}, "Show all settings");
  const form = el(
    "form",
    { class: "slim", onsubmit: submit },
    el("h1", {}, "New experiment"),
    el("fieldset", { class: "jobs" }, el("legend", {}, "What is it for?"), jobs.map(option)),
    el("div", { class: "card" }, naming.node, questions),
    failure,
    el(
      "div",
      { class: "actions" },
      el("button", { class: "primary" }, "Create"),
      more,
      el("a", { class: "button", href: "#/" }, "Cancel"),
    ),
  );
  const edits = [naming, ...jobs].map(({ node }) => watchEdits(node));
  const isUnsaved = () => !isLeaving && edits.some((isEdited) => isEdited());
  return { title: "New experiment", content: form, isUnsaved };
}
