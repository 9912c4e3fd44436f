// The leases and the queue.
const MOST_ROWS = 200;

function taskCell(entry, band) {
  const isTroubled = entry.damaged || entry.overdue || entry.underused || entry.deficit_bytes;
  const notes = (entry.notes ?? []).map((note) => html("span", {}, note));
  if (isTroubled) notes[0].className = "trouble";
  const number = entry.id ? `id\u00a0${entry.id}` : `PID\u00a0${entry.pid}`;
  const details = html("small", {}, ...notes.flatMap((note) => [note, " · "]), number);
  const mark = band === undefined ? "" : swatch(band);
  const line = entry.command_line ?? commandOf(entry.id);
  const command = line ? html("code", {title: visible(line)}, nameOf(line)) : "";
  return html("td", {class: "task"}, mark, nameOf(entry.task), details, command);
}

const stateCell = (state) => html(
  "td", {class: "state-cell"},
  html("span", {class: "state", "data-state": state}, state.replaceAll("_", " ")));

const numberCells = (figures) => Object.entries(figures).map(
  ([title, text]) => html("td", {class: "number", "data-title": title}, text));

function row(entry, band, figures, attributes = {}) {
  return html(
    "tr", attributes, taskCell(entry, band), html("td", {class: "user"}, nameOf(entry.user)),
    stateCell(entry.state), ...numberCells(figures), actionCell(entry));
}

// By the server's clock, which need not be ours.
function ageText(unixSeconds) {
  const nowMs = samples.at(-1)?.time_ms ?? Date.now();
  return unixSeconds ? durationText(Math.max(nowMs / 1000 - unixSeconds, 0)) : "–";
}

function leaseRows(entry, band) {
  const figures = {
    Promised: sizeText(entry.budget_bytes),
    Held: sizeText(entry.held_bytes),
    Live: sizeText(entry.live_bytes),
    Time: ageText(entry.start_time)
  };
  const own = row(entry, band, figures, band === undefined ? {class: "nested"} : {});
  return [own, ...(entry.nested ?? []).flatMap((inner) => leaseRows(inner))];
}

function waiterRow(entry, index) {
  const [size, age] = [sizeText(entry.budget_bytes), ageText(entry.start_time)];
  return row(entry, undefined, {Place: `${index + 1}`, "Asks for": size, Waited: age});
}

function fillTable(section, rows, count = rows.length) {
  section.hidden = rows.length === 0;
  rows.splice(MOST_ROWS);
  const rest = count - rows.length;
  const remark = html("td", {class: "task"}, `${rest} more; vramlet status --json lists them all`);
  if (rest) rows.push(html("tr", {class: "rest"}, remark));
  setChildren(section.querySelector("tbody"), rows);
}

function drawTables(panel) {
  const {leases, queue, outside} = panel.device;
  const outsiders = outside.map(
    (each) => ({...each, task: each.name, state: "no_lease", held_bytes: each.used_bytes}));
  fillTable(panel.find(".leases"), [
    ...leases.flatMap((lease) => leaseRows(lease, panel.colours.get(lease.id) ?? "others")),
    ...outsiders.flatMap((each) => leaseRows(each, "outside")),
  ]);
  fillTable(panel.find(".queue"), queue.map(waiterRow));
  panel.find(".nobody").hidden = leases.length + queue.length > 0;
}
