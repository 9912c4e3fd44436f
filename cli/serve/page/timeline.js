// The stacked chart of memory by holder.
const GAP_MS = 3500; // samples further apart than this are not joined
const COLOURS = 8;

// A holder keeps its colour while it is in the history, and gets the one that is least in use.
function dealColours(panel, points) {
  const ids = new Set(points.flatMap((point) => point.holders.map((holder) => holder.id)));
  const present = points.at(-1)?.holders.map((holder) => holder.id) ?? [];
  for (const id of panel.colours.keys())
    if (!ids.has(id)) panel.colours.delete(id);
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
  const outside = {reserved_bytes: point.outside_bytes, held_bytes: point.outside_bytes};
  return [
    {...outside, id: "outside", task: "No lease", band: "outside"},
    ...point.holders.map((holder) => ({...holder, band: panel.colours.get(holder.id)})),
    {...point.others, id: "others", task: "Other leases", band: "others"},
  ].filter((each) => each.reserved_bytes > 0);
}

// One outline for each run of touching steps, since abutting rectangles would show seams.
function outline(steps, low, high) {
  const runs = [];
  for (const step of steps) {
    if (runs.at(-1)?.at(-1).right === step.left)
      runs.at(-1).push(step);
    else
      runs.push([step]);
  }
  const there = (run) => run.map((step) => `V${step[high]}H${step.right}`).join("");
  const back = (run) => run.map((step) => `V${step[low]}H${step.left}`).reverse().join("");
  return runs.map((run) => `M${run[0].left} ${run[0][low]}${there(run)}${back(run)}Z`).join("");
}

function drawBands(panel, points, y) {
  const bands = new Map();
  for (const point of points) {
    const {left, x: right} = point;
    let below = 0;
    for (const each of bandsAt(panel, point)) {
      if (!bands.has(each.id)) bands.set(each.id, {band: each.band, steps: []});
      const held = y(below + Math.min(each.held_bytes ?? 0, each.reserved_bytes));
      const top = y(below + each.reserved_bytes);
      bands.get(each.id).steps.push({left, right, base: y(below), held, top});
      below += each.reserved_bytes;
    }
  }
  return [...bands.values()].map(({band, steps}) => {
    const promised = svg("path", {class: "pale", d: outline(steps, "base", "top")});
    const held = svg("path", {d: outline(steps, "base", "held")});
    return tinted(svg("g", {}, promised, held), band);
  });
}

function drawAxes(device, spanMs, box, y) {
  const across = (bytes, attributes) =>
    svg("line", {x1: box.left, x2: box.right, y1: y(bytes), y2: y(bytes), ...attributes});
  const tick = 2 ** Math.ceil(Math.log2(Math.max(device.total_bytes / 5, 1)));
  const under = [];
  for (let bytes = 0; bytes <= device.total_bytes; bytes += tick) {
    const place = {x: box.left - 6, y: y(bytes) + 4, "text-anchor": "end"};
    under.push(across(bytes), svg("text", place, bytes ? sizeText(bytes) : "0"));
  }
  ["start", "middle", "end"].forEach((anchor, index) => {
    const seconds = (spanMs / 1000) * (1 - index / 2);
    const place = {
      x: box.left + ((box.right - box.left) * index) / 2,
      y: box.bottom + 16,
      "text-anchor": anchor
    };
    under.push(
      svg("text", place, seconds ? `${durationText(seconds).replace(" 00s", "")} ago` : "now"));
  });
  const capacity = device.capacity_bytes;
  const label = svg(
    "text", {class: "halo", x: box.left + 6, y: y(capacity) - 4}, `capacity ${sizeText(capacity)}`);
  return {under, over: [across(capacity, {class: "limit"}), label]};
}

function drawLegend(panel, point, isChosen) {
  const items = (point ? bandsAt(panel, point) : []).map((each) => {
    const isPartly = each.held_bytes !== null && each.held_bytes < each.reserved_bytes;
    const amount =
      (isPartly ? `${sizeText(each.held_bytes)} of ` : "") + sizeText(each.reserved_bytes);
    return html("li", {}, swatch(each.band), nameOf(each.task), html("small", {}, amount));
  });
  if (isChosen)
    items.unshift(
      html("li", {}, html("b", {}, `At ${new Date(point.time_ms).toLocaleTimeString()}`)));
  setChildren(panel.find(".legend"), items);
}

function drawTimeline(panel) {
  const {device} = panel;
  const chart = panel.find("svg");
  const spanMs = panel.find(".span").value * 1000;
  const endMs = samples.at(-1)?.time_ms ?? 0;
  const box = {left: 58, right: chart.clientWidth - 1, top: 16, bottom: chart.clientHeight - 20};
  const x = (timeMs) =>
    Math.round(box.right - (box.right - box.left) * Math.min((endMs - timeMs) / spanMs, 1));
  const y = (bytes) =>
    Math.round(box.bottom - (box.bottom - box.top) * Math.min(bytes / device.total_bytes, 1));
  const all = samples.flatMap(
    ({time_ms, devices}) =>
      devices.filter((each) => each.uuid === device.uuid).map((each) => ({time_ms, ...each})));
  dealColours(panel, all);
  const inSpan = all.filter((point) => point.time_ms > endMs - spanMs);
  panel.points = inSpan.map((point, index) => {
    const before = inSpan[index - 1]?.time_ms;
    const left = x(point.time_ms - before < GAP_MS ? before : point.time_ms - POLL_MS);
    return {...point, left, x: x(point.time_ms)};
  });

  const {under, over} = drawAxes(device, spanMs, box, y);
  const chosen = panel.points.find((point) => point.time_ms === panel.chosenMs);
  if (chosen)
    over.push(
      svg("line", {class: "cursor", x1: chosen.x, x2: chosen.x, y1: box.top, y2: box.bottom}));
  chart.replaceChildren(...under, ...drawBands(panel, panel.points, y), ...over);
  drawLegend(panel, chosen ?? panel.points.at(-1), Boolean(chosen));
  drawTurns(panel, chosen);
}

function wireTimeline(panel) {
  const chart = panel.find("svg");
  const choose = (point) => {
    panel.chosenMs = point?.time_ms;
    drawTimeline(panel);
  };
  const point = (event) => choose(
    panel.points.find((each) => each.x >= event.clientX - chart.getBoundingClientRect().left));
  for (const area of [chart, panel.find(".lanes")]) {
    area.addEventListener("pointermove", point);
    area.addEventListener("pointerdown", point);
    area.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && choose(null));
  }
  chart.addEventListener("blur", () => choose(null));
  chart.addEventListener("keydown", (event) => {
    const found = panel.points.findIndex((each) => each.time_ms === panel.chosenMs);
    const at = found < 0 ? panel.points.length : found;
    const next =
      {ArrowLeft: Math.max(at - 1, 0), ArrowRight: at + 1, Home: 0, End: -1, Escape: -1}[event.key];
    if (next === undefined) return;
    event.preventDefault();
    choose(panel.points[next]);
  });
  panel.find(".span").addEventListener("change", () => choose(null));
  new ResizeObserver(() => panel.root.isConnected && drawTimeline(panel)).observe(chart);
}
