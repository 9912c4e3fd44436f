// Task names are other users' text: they go into the page only as text nodes, never as markup.
const POLL_MS = 1000;
const PATIENCE_MS = 10000;
const HISTORY_SAMPLES = 600;
const GAP_MS = 3500; // samples further apart than this are not joined
const COLOURS = 8;
const MOST_ROWS = 200;

const panels = new Map(); // by UUID
let samples = [];

// ---- Text ----

function sizeText(bytes) {
  if (bytes === null || bytes === undefined) return "–";
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let step = 0;
  while (bytes >= 1024 ** (step + 1) && step + 1 < units.length) step++;
  const amount = bytes / 1024 ** step;
  return `${Number(amount.toFixed(amount < 10 ? 2 : amount < 100 ? 1 : 0))}\u00a0${units[step]}`;
}

function durationText(seconds) {
  const [d, h, m, s] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const pair = (large, unit, small, smallUnit) => `${large}${unit} ${String(small).padStart(2, "0")}${smallUnit}`;
  return d ? pair(d, "d", h, "h") : h ? pair(h, "h", m, "m") : m ? pair(m, "m", s, "s") : `${s}s`;
}

// Spelt out, as in the terminal, so that a name can neither hide nor turn its neighbours round.
function visible(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, (character) => {
    const code = character.codePointAt(0);
    return (code < 0x80 ? "\\x" : "\\u") + code.toString(16).padStart(code < 0x80 ? 2 : 4, "0");
  });
}

const sum = (items, field) => items.reduce((total, each) => total + (each[field] ?? 0), 0);

// ---- Elements ----

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const nameOf = (text) => html("bdi", {}, visible(text));

function tinted(node, band) {
  node.style.setProperty("--band", `var(--band-${band})`);
  return node;
}

const swatch = (band) => tinted(html("span", { class: "swatch" }), band);

// These two leave alone what has not changed, so that a selection or a screen reader keeps its place.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setChildren(parent, wanted) {
  wanted.forEach((node, index) => {
    const present = parent.children[index];
    if (!present) parent.append(node);
    else if (present.isEqualNode(node)) return;
    else if (node.tagName === "TR" && present.cloneNode().isEqualNode(node.cloneNode())) setChildren(present, [...node.children]);
    else present.replaceWith(node);
  });
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
}

// ---- The timeline ----

// A holder keeps its colour while it is in the history, and gets the one that is least in use.
function dealColours(panel, points) {
  const ids = new Set(points.flatMap((point) => point.holders.map((holder) => holder.id)));
  const present = points.at(-1)?.holders.map((holder) => holder.id) ?? [];
  for (const id of panel.colours.keys()) if (!ids.has(id)) panel.colours.delete(id);
  const uses = new Array(COLOURS).fill(0);
  const count = (id) => (uses[panel.colours.get(id)] += present.includes(id) ? ids.size : 1);
  [...panel.colours.keys()].forEach(count);
  for (const id of new Set([...present, ...ids])) {
    if (panel.colours.has(id)) continue;
    panel.colours.set(id, uses.indexOf(Math.min(...uses)));
    count(id);
  }
}

// From the bottom up.
function bandsAt(panel, point) {
  const outside = { reserved_bytes: point.outside_bytes, held_bytes: point.outside_bytes };
  return [
    { ...outside, id: "outside", task: "No lease", band: "outside" },
    ...point.holders.map((holder) => ({ ...holder, band: panel.colours.get(holder.id) })),
    { ...point.others, id: "others", task: "Other leases", band: "others" },
  ].filter((each) => each.reserved_bytes > 0);
}

// One outline for each run of touching steps, since abutting rectangles would show seams.
function outline(steps, low, high) {
  const runs = [];
  for (const step of steps) {
    if (runs.at(-1)?.at(-1).right === step.left) runs.at(-1).push(step);
    else runs.push([step]);
  }
  const there = (run) => run.map((step) => `V${step[high]}H${step.right}`).join("");
  const back = (run) => run.map((step) => `V${step[low]}H${step.left}`).reverse().join("");
  return runs.map((run) => `M${run[0].left} ${run[0][low]}${there(run)}${back(run)}Z`).join("");
}

function drawBands(panel, points, x, y) {
  const bands = new Map();
  points.forEach((point, index) => {
    const before = points[index - 1]?.time_ms;
    const left = x(point.time_ms - before < GAP_MS ? before : point.time_ms - POLL_MS);
    let below = 0;
    for (const each of bandsAt(panel, point)) {
      if (!bands.has(each.id)) bands.set(each.id, { band: each.band, steps: [] });
      const held = y(below + Math.min(each.held_bytes ?? 0, each.reserved_bytes));
      bands.get(each.id).steps.push({ left, right: x(point.time_ms), base: y(below), held, top: y((below += each.reserved_bytes)) });
    }
  });
  return [...bands].map(([id, { band, steps }]) =>
    tinted(
      svg("g", { "data-id": id },
        svg("path", { class: "pale", d: outline(steps, "base", "top") }),
        svg("path", { d: outline(steps, "base", "held") })),
      band));
}

function drawAxes(device, spanMs, box, y) {
  const across = (bytes, attributes) => svg("line", { x1: box.left, x2: box.right, y1: y(bytes), y2: y(bytes), ...attributes });
  const tick = 2 ** Math.ceil(Math.log2(device.total_bytes / 5));
  const under = [];
  for (let bytes = 0; bytes <= device.total_bytes; bytes += tick)
    under.push(across(bytes), svg("text", { x: box.left - 6, y: y(bytes) + 4, "text-anchor": "end" }, bytes ? sizeText(bytes) : "0"));
  ["start", "middle", "end"].forEach((anchor, index) => {
    const seconds = (spanMs / 1000) * (1 - index / 2);
    const place = { x: box.left + ((box.right - box.left) * index) / 2, y: box.bottom + 16, "text-anchor": anchor };
    under.push(svg("text", place, seconds ? `${durationText(seconds).replace(" 00s", "")} ago` : "now"));
  });
  const capacity = device.capacity_bytes;
  const label = svg("text", { class: "halo", x: box.left + 6, y: y(capacity) - 4 }, `capacity ${sizeText(capacity)}`);
  return { under, over: [across(capacity, { class: "limit" }), label] };
}

function drawLegend(panel, point, isChosen) {
  const items = (point ? bandsAt(panel, point) : []).map((each) => {
    const isPartly = each.held_bytes !== null && each.held_bytes < each.reserved_bytes;
    const amount = (isPartly ? `${sizeText(each.held_bytes)} of ` : "") + sizeText(each.reserved_bytes);
    return html("li", {}, swatch(each.band), nameOf(each.task), html("small", {}, amount));
  });
  if (isChosen) items.unshift(html("li", {}, html("b", {}, `At ${new Date(point.time_ms).toLocaleTimeString()}`)));
  setChildren(panel.find(".legend"), items);
}

function drawTimeline(panel) {
  const { device } = panel;
  const chart = panel.find("svg");
  const spanMs = panel.find(".span").value * 1000;
  const endMs = samples.at(-1)?.time_ms ?? 0;
  const box = { left: 58, right: chart.clientWidth - 1, top: 16, bottom: chart.clientHeight - 20 };
  const x = (timeMs) => Math.round(box.right - (box.right - box.left) * Math.min((endMs - timeMs) / spanMs, 1));
  const y = (bytes) => Math.round(box.bottom - (box.bottom - box.top) * Math.min(bytes / device.total_bytes, 1));
  const all = samples.flatMap(({ time_ms, devices }) =>
    devices.filter((each) => each.uuid === device.uuid).map((each) => ({ time_ms, ...each })));
  dealColours(panel, all);
  panel.points = all.filter((point) => point.time_ms > endMs - spanMs).map((point) => ({ ...point, x: x(point.time_ms) }));

  const { under, over } = drawAxes(device, spanMs, box, y);
  const chosen = panel.points.find((point) => point.time_ms === panel.chosenMs);
  if (chosen) over.push(svg("line", { class: "cursor", x1: chosen.x, x2: chosen.x, y1: box.top, y2: box.bottom }));
  chart.replaceChildren(...under, ...drawBands(panel, panel.points, x, y), ...over);
  chart.setAttribute("aria-label", `Memory by holder over the last ${durationText(spanMs / 1000)}. The arrow keys choose a moment, and the list below gives its figures.`);
  drawLegend(panel, chosen ?? panel.points.at(-1), Boolean(chosen));
}

function wireTimeline(panel) {
  const chart = panel.find("svg");
  const choose = (point) => {
    panel.chosenMs = point?.time_ms;
    drawTimeline(panel);
  };
  const point = (event) => choose(panel.points.find((each) => each.x >= event.clientX - chart.getBoundingClientRect().left));
  chart.addEventListener("pointermove", point);
  chart.addEventListener("pointerdown", point);
  chart.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && choose(null));
  chart.addEventListener("blur", () => choose(null));
  chart.addEventListener("keydown", (event) => {
    const found = panel.points.findIndex((each) => each.time_ms === panel.chosenMs);
    const at = found < 0 ? panel.points.length : found;
    const next = { ArrowLeft: Math.max(at - 1, 0), ArrowRight: at + 1, Home: 0, End: -1, Escape: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    choose(panel.points[next]);
  });
  panel.find(".span").addEventListener("change", () => choose(null));
  new ResizeObserver(() => panel.root.isConnected && drawTimeline(panel)).observe(chart);
}

// ---- The tables ----

function taskCell(entry, band) {
  const isTroubled = entry.damaged || entry.overdue || entry.underused;
  const notes = (entry.notes ?? []).flatMap((note, index) => [html("span", isTroubled && !index ? { class: "trouble" } : {}, note), " · "]);
  const details = html("small", {}, ...notes, entry.id ? `id\u00a0${entry.id}` : `PID\u00a0${entry.pid}`);
  return html("td", { class: "task" }, ...(band === undefined ? [] : [swatch(band)]), nameOf(entry.task), details);
}

function row(entry, band, figures, attributes = {}) {
  const state = html("span", { class: "state", "data-state": entry.state }, entry.state.replaceAll("_", " "));
  const cells = Object.entries(figures).map(([title, text]) => html("td", { class: "number", "data-title": title }, text));
  return html("tr", attributes, taskCell(entry, band), html("td", {}, nameOf(entry.user)), html("td", {}, state), ...cells);
}

// By the server's clock, which need not be ours.
function ageText(entry) {
  const nowMs = samples.at(-1)?.time_ms ?? Date.now();
  return entry.start_time ? durationText(Math.max(nowMs / 1000 - entry.start_time, 0)) : "–";
}

function leaseRows(entry, band) {
  const figures = { Promised: sizeText(entry.budget_bytes), Held: sizeText(entry.held_bytes), Live: sizeText(entry.live_bytes), Time: ageText(entry) };
  const own = row(entry, band, figures, band === undefined ? { class: "nested" } : {});
  return [own, ...(entry.nested ?? []).flatMap((inner) => leaseRows(inner))];
}

function fillTable(section, rows) {
  section.hidden = rows.length === 0;
  const rest = rows.splice(MOST_ROWS).length;
  if (rest) rows.push(html("tr", { class: "rest" }, html("td", { class: "task" }, `${rest} more; vramlet status lists them all`)));
  setChildren(section.querySelector("tbody"), rows);
}

function drawTables(panel) {
  const { leases, queue, outside } = panel.device;
  const outsiders = outside.map((each) => ({ ...each, task: each.name, state: "no_lease", held_bytes: each.used_bytes }));
  fillTable(panel.find(".leases"), [
    ...leases.flatMap((lease) => leaseRows(lease, panel.colours.get(lease.id) ?? "others")),
    ...outsiders.flatMap((each) => leaseRows(each, "outside")),
  ]);
  fillTable(panel.find(".queue"), queue.map((entry, index) =>
    row(entry, undefined, { Place: `${index + 1}`, "Asks for": sizeText(entry.budget_bytes), Waited: ageText(entry) })));
  panel.find(".nobody").hidden = leases.length + queue.length > 0;
}

// ---- Keep-free ----

function outcomeText(answer) {
  if (answer.reserve_mib === null)
    return answer.keep_free_bytes ? `Cleared, but another user keeps ${sizeText(answer.keep_free_bytes)} free.` : "The default is restored.";
  return [
    `Freed ${sizeText(answer.freed_bytes)} in ${Math.round(answer.took_ms)} ms; ${sizeText(answer.free_bytes)} is free.`,
    ...answer.unanswered.map((each) => `${visible(each.task)} has not answered.`),
    ...(answer.missing_bytes ? [`${sizeText(answer.missing_bytes)} is still missing; the setting stays.`] : []),
  ].join(" ");
}

function wireKeepFree(panel) {
  const form = panel.find("form");
  const { size, token } = form.elements;
  const output = form.querySelector("output");
  let latest = 0;
  const tell = (text, hasFailed, culprit) => {
    output.textContent = text;
    output.classList.toggle("failed", hasFailed);
    culprit?.focus();
  };
  const send = async (reserve_mib) => {
    const turn = ++latest;
    const secret = token.value.trim();
    if (/[^!-~]/.test(secret)) return tell("A token has only ASCII characters, and no blank.", true, token);
    tell("Waiting for the holders…", false);
    try {
      const headers = secret ? { Authorization: `Bearer ${secret}` } : {};
      const body = JSON.stringify({ reserve_mib, gpu: panel.device.uuid });
      const answer = await (await fetch("v1/vram", { method: "POST", headers, body })).json();
      if (turn !== latest) return;
      if (answer.error) tell(`Nothing was changed: ${visible(answer.error.message)}.`, true, answer.error.code === "unauthorized" ? token : size);
      else tell(outcomeText(answer), answer.missing_bytes > 0);
    } catch {
      tell("The server did not answer, so the setting may or may not have been made.", true);
    }
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (/^(\d{1,6}\.?\d*|\.\d+)$/.test(size.value.trim())) send(Math.ceil(size.value * 1024));
    else tell("The size must be a number of GiB, such as 8 or 1.5.", true, size);
  });
  panel.find(".restore").addEventListener("click", () => send(null));
}

// ---- A device ----

function makePanel(device) {
  const root = document.getElementById("device").content.firstElementChild.cloneNode(true);
  const panel = { root, device, points: [], colours: new Map(), find: (selector) => root.querySelector(selector) };
  const seconds = [60, 180].find((span) => samples.length <= span) ?? 600;
  panel.find(".span").value = seconds;
  root.setAttribute("aria-label", visible(device.name || device.uuid));
  wireTimeline(panel);
  wireKeepFree(panel);
  return panel;
}

function drawPanel(panel) {
  const { device } = panel;
  const held = sum(device.leases, "held_bytes");
  const texts = {
    ".name": visible(device.name || device.uuid),
    ".uuid": `${device.name ? `${visible(device.uuid)} · ` : ""}${sizeText(device.total_bytes)}${device.unified ? " unified" : ""}`,
    ".reserved": sizeText(device.reserved_bytes),
    ".capacity": `of ${sizeText(device.capacity_bytes)}`,
    ".held": sizeText(held),
    ".held-share": device.reserved_bytes ? `${Math.round((100 * held) / device.reserved_bytes)}% of reserved` : "by leases",
    ".available": sizeText(device.available_bytes),
    ".waiting": `${device.queue.length}`,
    ".asked": device.queue.length ? `for ${sizeText(sum(device.queue, "budget_bytes"))}` : "the queue is empty",
    ".kept": device.keep_free_bytes ? `${sizeText(device.keep_free_bytes)} is kept free.` : "",
    ".nobody code": `vramlet run ${/^host:\w+$/.test(device.uuid) ? `--gpu ${device.uuid} ` : ""}--vram 25% -- sleep 60`,
  };
  for (const [selector, text] of Object.entries(texts)) setText(panel.find(selector), text);
  drawTimeline(panel);
  drawTables(panel);
}

// A panel is never moved, since that would take the focus from its form.
function drawDevices(devices) {
  for (const [uuid, panel] of panels) {
    if (devices.some((device) => device.uuid === uuid)) continue;
    panel.root.remove();
    panels.delete(uuid);
  }
  for (const device of devices) {
    if (!panels.has(device.uuid)) {
      panels.set(device.uuid, makePanel(device));
      document.getElementById("devices").append(panels.get(device.uuid).root);
    }
    drawPanel(Object.assign(panels.get(device.uuid), { device }));
  }
  document.getElementById("no-device").hidden = devices.length > 0;
}

// ---- Polling ----

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("the server does not answer");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

// The last few samples, unless those do not join ours: then all, as after a sleep or a restart.
async function updateSamples() {
  const recent = samples.length ? (await get("v1/history?last=5")).samples : [];
  const joint = recent.findIndex((sample) => sample.time_ms === samples.at(-1).time_ms);
  samples = joint < 0 ? (await get("v1/history")).samples : [...samples, ...recent.slice(joint + 1)].slice(-HISTORY_SAMPLES);
}

async function poll() {
  let failure = null;
  try {
    if (!document.hidden) {
      const [status] = await Promise.all([get("v1/status"), updateSamples()]);
      drawDevices(status.devices);
    }
  } catch (error) {
    failure = error;
  }
  document.body.classList.toggle("offline", Boolean(failure));
  setText(document.getElementById("connection"), failure ? `Out of date: ${visible(failure.message)}. Trying again…` : "Live");
  setTimeout(poll, POLL_MS);
}

poll();
