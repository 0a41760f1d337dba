// Tables. On a narrow screen a row becomes a block, in which each cell shows its column's heading.

import { el, hint, renew } from "./dom.js";
import { count } from "./words.js";

const [FIRST_ROWS, MORE_ROWS] = [25, 200];
const collator = new Intl.Collator("en", { numeric: true });

const headingCell = (content, more) => el("th", { scope: "col", ...more }, content);

const bodyRows = (headings, rows) =>
  rows.map((row) =>
    el(
      "tr",
      {},
      row.map((content, column) =>
        column
          ? el("td", { "data-heading": headings[column] }, content)
          : el("th", { scope: "row" }, content),
      ),
    ),
  );

/** Its columns are aligned right, unless its `kind` is "text". */
export function table(headings, rows, kind) {
  const head = el("tr", {}, ...headings.map((text) => headingCell(text)));
  const body = el("tbody", {}, bodyRows(headings, rows));
  return el("table", { class: kind }, el("thead", {}, head), body);
}

/**
 * A table of any length, which can be sorted and searched, and lays out only its first rows.
 * A column is {heading, cell(item), by(item)}. The first one's `by` is the text that is searched.
 */
export function longTable(noun, firstOrder) {
  const [head, body, tally] = [el("tr"), el("tbody"), hint()];
  const search = el("input", { type: "search", "aria-label": `Find ${noun}`, oninput: lay });
  search.placeholder = `Find ${noun}`;
  const sorter = el("select", { class: "narrow-only", "aria-label": "Sort by" });
  sorter.addEventListener("change", () => sortBy(sorter.value));
  const more = el("button", { onclick: showMore }, `Show more ${noun}`);
  let [columns, items, limit, beforeRows] = [[], [], FIRST_ROWS];
  let order = { heading: firstOrder, reversed: false };

  function sortBy(heading) {
    order = { heading, reversed: order.heading === heading && !order.reversed };
    lay();
  }

  function showMore() {
    limit += MORE_ROWS;
    lay();
  }

  function lay() {
    const column = columns.find((one) => one.heading === order.heading) ?? columns[0];
    const wanted = search.value.trim().toLowerCase();
    const found = items.filter((item) => columns[0].by(item).toLowerCase().includes(wanted));
    const isText = items.length > 0 && typeof column.by(items[0]) === "string";
    const shown = sorted(found, column.by, isText, order.reversed).slice(0, limit);
    const direction = isText === order.reversed ? "descending" : "ascending";
    const sortButton = ({ heading }) => el("button", { onclick: () => sortBy(heading) }, heading);
    renew(
      head,
      columns.map((one) =>
        headingCell(one.by ? sortButton(one) : one.heading, {
          "aria-sort": one === column && direction,
        }),
      ),
    );
    const option = ({ heading }) => el("option", { value: heading }, `By ${heading.toLowerCase()}`);
    renew(sorter, columns.filter((one) => one.by).map(option));
    sorter.value = column.heading;
    beforeRows?.(shown);
    const rows = shown.map((item) => columns.map((one) => one.cell(item)));
    const headings = columns.map((one) => one.heading);
    renew(body, bodyRows(headings, rows));
    search.hidden = items.length <= 10 && !wanted;
    more.hidden = found.length <= limit;
    renew(tally, shown.length < items.length && `${count(shown.length)} of ${count(items.length)}`);
  }

  const node = el(
    "div",
    {},
    el("div", { class: "actions tools" }, search, sorter),
    el("table", {}, el("thead", {}, head), body),
    el("div", { class: "actions tools" }, more, tally),
  );

  /** `onRows` is told which items are about to be laid out. */
  function show(newColumns, newItems, onRows) {
    [columns, items, beforeRows] = [newColumns, newItems, onRows];
    lay();
  }

  return { node, show };
}

/** Text from A to Z, and numbers from the highest. Items that have no value come last either way. */
function sorted(items, by, isText, reversed) {
  const compare = isText ? collator.compare : (a, b) => b - a;
  const known = items.filter((item) => by(item) != null);
  known.sort((a, b) => (reversed ? -1 : 1) * compare(by(a), by(b)));
  return [...known, ...items.filter((item) => by(item) == null)];
}
