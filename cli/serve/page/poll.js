// Asks the server once a second, and draws the answer.
const POLL_MS = 1000;
const PATIENCE_MS = 10000;
const HISTORY_SAMPLES = 600;

let samples = [];
let latestStatus = null;

async function get(path) {
  const response = await fetch(path, {signal: AbortSignal.timeout(PATIENCE_MS)}).catch(() => {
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
  samples = joint < 0 ? (await get("v1/history")).samples :
                        [...samples, ...recent.slice(joint + 1)].slice(-HISTORY_SAMPLES);
}

function drawAll() {
  if (latestStatus) drawDevices(latestStatus);
  drawOwnJobs();
}

async function poll() {
  let failure = null;
  try {
    if (!document.hidden) {
      [latestStatus] = await Promise.all([get("v1/status"), updateSamples()]);
      drawAll();
      updateOwnJobs();
    }
  } catch (error) {
    failure = error;
  }
  document.body.classList.toggle("offline", Boolean(failure));
  setText(
    document.getElementById("connection"),
    failure ? `Out of date: ${visible(failure.message)}. Trying again…` : "Live");
  setTimeout(poll, POLL_MS);
}

poll();
