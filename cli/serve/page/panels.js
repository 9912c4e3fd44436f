// A panel for each device.
const panels = new Map(); // by UUID

const titleOf = (device) =>
  (device.index === null ? "" : `#${device.index} `) + visible(device.name || device.uuid);

function makePanel(device) {
  const root = document.getElementById("device").content.firstElementChild.cloneNode(true);
  const panel = {
    root,
    device,
    points: [],
    colours: new Map(),
    find: (selector) => root.querySelector(selector)
  };
  const seconds = [60, 180].find((span) => samples.length <= span) ?? 600;
  panel.find(".span").value = seconds;
  wireTimeline(panel);
  wireKeepFree(panel);
  return panel;
}

function drawPanel(panel) {
  const {device} = panel;
  const held = sum(device.leases, "held_bytes");
  const size = sizeText(device.total_bytes) + (device.unified ? " unified" : "");
  const heldPercent = Math.round((100 * held) / device.reserved_bytes);
  const asked = sum(device.queue, "budget_bytes");
  const paused = device.leases.filter((each) => each.paused).length;
  const waits = [asked && `for ${sizeText(asked)}`, paused && `${paused} paused`];
  const choice = /^host:\w+$/.test(device.uuid) ? `--gpu ${device.uuid} ` : "";
  const texts = {
    ".name": titleOf(device),
    ".uuid": device.name ? `${visible(device.uuid)} · ${size}` : size,
    ".reserved": sizeText(device.reserved_bytes),
    ".capacity": `of ${sizeText(device.capacity_bytes)}`,
    ".held": sizeText(held),
    ".held-share": device.reserved_bytes ? `${heldPercent}% of reserved` : "by leases",
    ".available": device.responding ? sizeText(device.available_bytes) : "No answer",
    ".waiting": `${device.queue.length + paused}`,
    ".asked": waits.filter(Boolean).join(", and ") || "the queue is empty",
    ".kept": device.keep_free_bytes ?
      `${sizeText(device.keep_free_bytes)} is kept free by ${visible(device.keep_free_user)}.` :
      "",
    ".nobody code": `vramlet run ${choice}--vram 25% -- sleep 60`,
  };
  for (const [selector, text] of Object.entries(texts)) setText(panel.find(selector), text);
  panel.root.setAttribute("aria-label", titleOf(device));
  drawTimeline(panel);
  drawTables(panel);
}

// A panel is never moved, since that would take the focus from its form.
function drawDevices({devices, faults}) {
  for (const [uuid, panel] of panels) {
    if (devices.some((device) => device.uuid === uuid)) continue;
    panel.root.remove();
    panels.delete(uuid);
  }
  for (const device of devices.toSorted((a, b) => (a.index ?? 1e9) - (b.index ?? 1e9))) {
    if (!panels.has(device.uuid)) {
      panels.set(device.uuid, makePanel(device));
      document.getElementById("devices").append(panels.get(device.uuid).root);
    }
    drawPanel(Object.assign(panels.get(device.uuid), {device}));
  }
  document.getElementById("no-device").hidden = devices.length + faults.length > 0;
  const warning = document.getElementById("faults");
  setChildren(warning, faults.map((each) => html("p", {}, visible(each.message))));
  warning.hidden = faults.length === 0;
}
