// Under the chart, a lane for each job with no size: when it had the turn, and when it was paused.
const MOST_LANES = 16;
const TURN_WORDS = {turn: "has the turn", running: "runs", paused: "paused", parked: "parked"};

// By id, each with its runs of one state.
function lanesOf(points) {
  const lanes = new Map();
  for (const point of points) {
    for (const {id, task, state} of point.turns) {
      if (!lanes.has(id)) lanes.set(id, {id, task, runs: []});
      const {runs} = lanes.get(id);
      if (runs.at(-1)?.state === state && runs.at(-1).right === point.left)
        runs.at(-1).right = point.x;
      else
        runs.push({state, left: point.left, right: point.x});
    }
  }
  return [...lanes.values()];
}

function laneItem(panel, lane, shown, cursor) {
  const state = shown.turns.find((each) => each.id === lane.id)?.state;
  const band = panel.colours.get(lane.id) ?? "others";
  const label =
    html("p", {}, swatch(band), nameOf(lane.task), html("small", {}, TURN_WORDS[state] ?? ""));
  const bars = lane.runs.map(
    (run) => svg("rect", {"data-turn": run.state, x: run.left, width: run.right - run.left}));
  if (cursor) bars.push(svg("line", {class: "cursor", x1: cursor.x, x2: cursor.x, y2: "100%"}));
  return html("li", {}, label, tinted(svg("svg", {"aria-hidden": "true"}, ...bars), band));
}

function drawTurns(panel, chosen) {
  const lanes = lanesOf(panel.points);
  const hasTurns = lanes.some((lane) => lane.runs.some((run) => run.state !== "running"));
  const latest = lanes.toSorted((a, b) => b.runs.at(-1).right - a.runs.at(-1).right)
                   .slice(0, hasTurns ? MOST_LANES : 0);
  const kept = lanes.filter((lane) => latest.includes(lane));
  const shown = chosen ?? panel.points.at(-1);
  panel.find(".turns").hidden = !hasTurns;
  setChildren(panel.find(".lanes"), kept.map((lane) => laneItem(panel, lane, shown, chosen)));
}
