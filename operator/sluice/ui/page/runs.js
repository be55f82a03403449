// The list of runs. Only the rows in sight are in the document, so its length does not matter.

import { addressWith, queryOf } from "./address.js";
import { get } from "./api.js";
import { board, linkTo, newestFirst, onBoard, unlisted } from "./board.js";
import { h, update } from "./dom.js";
import { button, chips, elapsed, empty, pill, ticking } from "./widgets.js";

const ROW = 44;
const SPARE = 6;
// Deletions come in bursts, so the store is asked at most once in this many milliseconds.
const STORE_DELAY = 2000;
const TYPING_DELAY = 300;
const PHASES = ["NeedsReview", "Failed", "Running", "Waiting", "Suspended", "Pending", "Completed", "Cancelled"];
const COLUMNS = ["Run", "Phase", "Definition", "Status", "Age", "Duration"];
const texts = new WeakMap();

const isLabel = (word) => /^[\w./-]+=[\w.-]+$/.test(word);

// The address has a bound in UTC, so that a link means the same to everyone, and the field has it in local time.
function boundField(label, given, onchange) {
  const time = new Date(given ?? NaN);
  const value = isNaN(time) ? "" : new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  const input = h("input", { type: "datetime-local", value, onchange });
  return { element: h("label", { class: "inline muted" }, label, input), input, time: () => Date.parse(input.value) };
}

function searchable(row) {
  if (!texts.has(row)) {
    texts.set(row, [row.namespace, row.name, row.definition, row.key, row.labels, row.message].join(" ").toLowerCase());
  }
  return texts.get(row);
}

function line(row, index, chosen) {
  const cell = (content, attributes) => h("span", { role: "gridcell", ...attributes }, content);
  const link = linkTo(row);
  const place = !board.place?.namespace && h("span", { class: "muted" }, `${row.namespace}/`);
  return h(
    "div",
    {
      class: "row",
      role: "row",
      id: `row-${index}`,
      "aria-rowindex": index + 2,
      "aria-selected": String(chosen),
      style: { top: `${index * ROW}px` },
    },
    cell([h("a", { href: link, tabindex: -1 }, place, row.name), row.key && h("span", { class: "tag" }, row.key)]),
    cell(pill(row.phase)),
    cell(row.definition),
    cell([row.deleted && h("span", { class: "tag" }, "deleted"), row.deleted && " ", row.message], { class: "muted" }),
    cell(ticking(row.createdAt), { class: "number muted" }),
    cell(elapsed(row.startedAt, row.completedAt), { class: "number" }),
  );
}

export function runsView(main, { query, signal }) {
  let phase = query.get("phase") ?? "";
  let sorted = [];
  let shown = [];
  let cursor = 0;
  // The deleted runs that the store has given, by their ids, and where the latest question's answer stopped.
  const deleted = new Map();
  let [question, oldest] = [];
  let live = null;
  let asking = null;
  const search = h("input", {
    type: "search",
    value: query.get("q"),
    placeholder: "Filter by name, definition, key, label or message",
    "aria-label": "Filter runs",
    "aria-keyshortcuts": "/",
    oninput: () => refilter(phase),
    onkeydown: (event) => ["ArrowDown", "Enter"].includes(event.key) && (event.preventDefault(), grid.focus()),
  });
  const from = boundField("From", query.get("from"), () => refilter(phase));
  const to = boundField("To", query.get("to"), () => refilter(phase));
  const phases = h("div", { class: "chips", role: "group", "aria-label": "Phase" });
  const rows = h("div", { class: "rows", role: "rowgroup" });
  const notice = h("div");
  const storeNote = h("p", { class: "inline muted", hidden: true });
  const head = h("div", { class: "row head", role: "row" });
  head.append(...COLUMNS.map((name, index) => h("span", { role: "columnheader", class: index > 3 && "number" }, name)));
  const attributes = { class: "grid", role: "grid", tabindex: 0, "aria-label": "Runs" };
  const grid = h("div", { ...attributes, onscroll: paint, onkeydown: move }, head, rows, notice);
  const tools = h("div", { class: "tools" }, search, from.element, to.element, phases);
  main.append(h("section", { class: "page runs" }, tools, grid, storeNote));

  // Both bounds are on a run's start, and the minute of the second counts whole.
  const range = () => ({ since: from.time(), until: to.time() + 59_999 });

  function refilter(wanted) {
    phase = wanted;
    cursor = grid.scrollTop = 0;
    const utc = (field) => field.input.value && new Date(field.time()).toISOString();
    history.replaceState(null, "", addressWith({ q: search.value, phase, from: utc(from), to: utc(to) }));
    if (String(queryOf(wantedOfStore())) !== question) askSoon(TYPING_DELAY);
    render();
  }

  function render() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const { since, until } = range();
    const isOutside = (time) => time < since || time > until;
    const isInRange = (row) => !(since || until) || !isOutside(Date.parse(row.startedAt ?? row.createdAt));
    const matching = sorted.filter((row) => isInRange(row) && words.every((w) => searchable(row).includes(w)));
    const counts = { "": matching.length };
    for (const row of matching) counts[row.phase] = (counts[row.phase] ?? 0) + 1;
    const under = document.activeElement === grid && shown[cursor]?.uid;
    shown = matching.filter((row) => !phase || row.phase === phase);
    // The cursor stays on its run when new ones come in above it.
    cursor = Math.max(under ? shown.findIndex((row) => row.uid === under) : Math.min(cursor, shown.length - 1), 0);
    const present = ["", ...PHASES].filter((name) => name in counts || name === phase);
    update(phases, [counts, phase], () => chips(present, counts, phase, refilter));
    const { listed, trouble } = board.runs;
    update(
      notice,
      [!shown.length, !sorted.length, !question, listed, trouble, board.failure],
      () => !shown.length && nothing(),
    );
    rows.style.height = `${shown.length * ROW}px`;
    grid.ariaRowCount = shown.length + 1;
    paint();
  }

  function nothing() {
    const clear = button(
      "Clear the filter",
      () => ((search.value = from.input.value = to.input.value = ""), refilter("")),
    );
    if (sorted.length || question) return unlisted("runs") ?? empty("No run matches", clear);
    const command = h("code", {}, "sluice start NAME");
    return unlisted("runs") ?? empty("No runs yet", "Start one with the button above, or with ", command, ".");
  }

  function paint() {
    const first = Math.max(Math.floor(grid.scrollTop / ROW) - SPARE, 0);
    const visible = shown.slice(first, first + Math.ceil(grid.clientHeight / ROW) + 2 * SPARE);
    update(rows, [first, cursor, visible], () => visible.map((row, n) => line(row, first + n, first + n === cursor)));
    grid.setAttribute("aria-activedescendant", shown.length ? `row-${cursor}` : "");
  }

  function move(event) {
    if (event.target !== grid || !shown.length) return;
    const page = Math.floor(grid.clientHeight / ROW) - 1;
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Enter") location.hash = linkTo(shown[cursor]);
    if (!step) return;
    event.preventDefault();
    cursor = Math.min(Math.max(cursor + step, 0), shown.length - 1);
    grid.scrollTop = Math.min(Math.max(grid.scrollTop, (cursor + 2) * ROW - grid.clientHeight), cursor * ROW);
    paint();
  }

  function merge() {
    sorted = [...board.runs.rows.values(), ...deleted.values()].sort(newestFirst);
    render();
  }

  // The store can narrow its answer by these. Other words filter only what it has given.
  const wantedOfStore = () => ({ ...range(), phase, labels: search.value.split(/\s+/).filter(isLabel).join(",") });

  function askSoon(delay) {
    asking ??= setTimeout(() => ((asking = null), signal.aborted || askStore()), delay);
  }

  async function askStore(older = {}) {
    const asked = (question = String(queryOf(wantedOfStore())));
    const address = `deleted?${queryOf({ ...wantedOfStore(), ...older })}`;
    const answer = await get(address).catch((error) => ({ rows: [], missing: [error.message] }));
    if (signal.aborted || asked !== question) return;
    for (const row of answer.rows) deleted.set(row.uid, row);
    oldest = answer.more && new Date(answer.rows.at(-1).startedAt);
    update(storeNote, [answer.missing, oldest], () => [
      answer.missing.join(" "),
      oldest && ` Deleted runs are listed back to ${oldest.toLocaleString()}.`,
      oldest && button("List older ones", () => askStore({ until: oldest.getTime() })),
    ]);
    storeNote.hidden = !storeNote.textContent;
    merge();
  }

  function shortcut(event) {
    if (event.key !== "/" || event.target.matches("input, textarea, dialog *")) return;
    event.preventDefault();
    search.focus();
  }

  addEventListener("resize", paint, { signal });
  addEventListener("keydown", shortcut, { signal });
  onBoard(() => {
    // Whoever may no longer list the live runs may not list the deleted ones either.
    if (!board.runs.listed && board.runs.trouble) {
      deleted.clear();
      live = null;
      return merge();
    }
    const now = new Set([...board.runs.rows.values()].map((row) => row.uid));
    if (!live) askStore();
    else if ([...live].some((uid) => !now.has(uid))) askSoon(STORE_DELAY);
    live = now;
    merge();
  }, signal);
}
