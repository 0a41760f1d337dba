// Loads items from a spreadsheet. The service reads and checks the file, and shows what it found,
// before anything is stored.

import { field, row, submitting, textField } from "../editing/fields.js";
import { nameField } from "../editing/name-field.js";
import { cataloguePath, requireAdmin, send } from "../shared/api.js";
import { card, el, fill, hint, reporting } from "../shared/dom.js";
import { parseJson } from "../shared/quantities.js";
import { count, counted, listed, quoted } from "../shared/words.js";
import { describeItem } from "./describe.js";

const MOST_MEGABYTES = 32;
// A request has at most 1,000 items and 2 MiB, and a character is up to three bytes.
const [BATCH_ITEMS, BATCH_CHARACTERS] = [1000, 600_000];
const SAMPLE = 3;

/** Without a `name`, it asks for one. `onLoaded` is told the name. */
export function loadCard(name, onLoaded) {
  const picker = el("input", {
    type: "file",
    accept: ".xlsx,.xls,.ods,.csv,.tsv,.txt,.jsonl,.parquet,.gz",
  });
  const file = field(
    "File",
    picker,
    "Excel, CSV, Parquet or JSON Lines, with a row for each item. Each other column is a feature.",
    () => {
      const [picked] = picker.files;
      if (!picked) throw new Error("Choose a file.");
      if (picked.size > MOST_MEGABYTES * 2 ** 20)
        throw new Error(
          `It is over ${MOST_MEGABYTES} MB, so load it with: propense catalogue load`,
        );
      return picked;
    },
  );
  const naming = nameField("Name of the catalogue", "A new one, or one to add to.", () =>
    picker.focus(),
  );
  const id = textField("Column of ids", "", "If empty, the column id.");
  const tags = textField(
    "Columns of tags",
    "",
    "Only for lists with commas, such as: colours, sizes",
  );
  const [found, problem] = [
    el("div", { role: "status" }),
    el("p", { class: "error", role: "alert" }),
  ];
  let isUnsaved = false;

  async function read() {
    const [target, picked] = [name ?? naming.value(), file.value()];
    const query = new URLSearchParams({ file: picked.name, id: id.value()?.trim() ?? "id" });
    for (const column of (tags.value() ?? "").split(","))
      if (column.trim()) query.append("tags", column.trim());
    await requireAdmin();
    fill(found, el("progress", { "aria-label": "Reading" }), " Reading and checking the file…");
    const text = await send("POST", `${cataloguePath(target)}/read?${query}`, picked).catch(
      (error) => {
        fill(found);
        throw new Error(inFormsWords(error.message));
      },
    );
    const [head, ...items] = text.split("\n");
    const store = el(
      "button",
      { class: "primary", type: "button" },
      `Load ${counted(items.length, "item")}`,
    );
    store.addEventListener(
      "click",
      reporting(problem, () => load(target, items, store)),
    );
    fill(found, findings(JSON.parse(head).tags, items), store);
    isUnsaved = true;
    store.focus();
  }

  async function load(target, items, button) {
    const [bar, done] = [
      el("progress", { max: items.length, value: 0, "aria-label": "Loading" }),
      el("span"),
    ];
    const progress = el("p", {}, bar, done);
    button.after(progress);
    button.disabled = true;
    try {
      for (const batch of batches(items)) {
        await send("POST", `${cataloguePath(target)}/items`, `{"items":[${batch.join(",")}]}`);
        fill(done, ` ${count((bar.value += batch.length))} of ${count(items.length)}`);
      }
    } catch (error) {
      throw new Error(
        `${error.message} So far ${count(bar.value)} are loaded. It is safe to load them all again.`,
      );
    } finally {
      button.disabled = false;
      progress.remove();
    }
    isUnsaved = false;
    fill(found, el("p", { class: "notice good" }, `Loaded ${counted(items.length, "item")}.`));
    await onLoaded(target);
  }

  function forget() {
    isUnsaved = false;
    for (const part of [found, problem]) fill(part);
  }

  const { submit, failure } = submitting(() => ({ name: naming, file, id, tags }), read);
  const inputs = [!name && naming.node, file.node, row(id, tags)];
  const form = el(
    "form",
    { onsubmit: submit, oninput: forget },
    inputs,
    failure,
    el("button", {}, "Check the file"),
  );
  const note = hint("An item replaces any that has its id, and the others stay.");
  return {
    node: card("Load from a spreadsheet", note, form, found, problem),
    isUnsaved: () => isUnsaved,
  };
}

/** The reader speaks of the command's options, which are fields here. */
const inFormsWords = (message) =>
  message
    .replace(/^file: --tags (.*?): there is no such column/, "tags: there is no column $1")
    .replace(/^file: (.*); if it has another name, pass --id NAME/, "id: the file $1")
    .replace("with --id", "under Column of ids");

function findings(tags, items) {
  const tagged = Object.keys(tags);
  return [
    el(
      "p",
      {},
      `All ${count(items.length)} rows can be read. `,
      tagged.length > 0 && `It takes ${listed(tagged.map(quoted))} as tags. `,
      "The first are:",
    ),
    el(
      "ul",
      {},
      items.slice(0, SAMPLE).map((line) => el("li", {}, describeItem(parseJson(line)))),
    ),
  ];
}

function* batches(lines) {
  let [batch, size] = [[], 0];
  for (const line of lines) {
    if (batch.length === BATCH_ITEMS || (batch.length && size + line.length > BATCH_CHARACTERS)) {
      yield batch;
      [batch, size] = [[], 0];
    }
    batch.push(line);
    size += line.length + 1;
  }
  yield batch;
}
