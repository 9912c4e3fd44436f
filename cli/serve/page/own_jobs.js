// What only the token shows: command lines, submitted jobs that wait, and recent jobs.
let ownJobs = null; // the answer of v1/jobs, while the token is right
let session = null; // a new object each time that the page is unlocked

// Apart from the other requests, since the history may be slow to answer.
async function updateOwnJobs() {
  const own = session;
  if (!own || own.isAsking) return;
  own.isAsking = true;
  const {code, ok, answer} =
    await askWithToken("v1/jobs", {signal: AbortSignal.timeout(PATIENCE_MS)}).catch(() => ({}));
  own.isAsking = false;
  if (own !== session) return;
  if (code === 401) return lock(`Not unlocked: ${visible(answer.error.message)}.`);
  if (ok) ownJobs = answer;
  drawAll();
}

function lock(cause) {
  session = ownJobs = null;
  tell(access.querySelector("output"), cause, true);
  drawAll();
}

const commandOf = (id) => ownJobs?.listed.find((each) => each.id === id)?.command_line;

function submittedRow(job) {
  const notes = [job.reason && visible(job.reason), job.priority && `priority ${job.priority}`];
  const entry = {...job, uid: ownJobs.uid, notes: notes.filter(Boolean)};
  const cells = numberCells({Waited: ageText(job.submit_time)});
  return html("tr", {}, taskCell(entry), ...cells, actionCell(entry));
}

function recentRow(job) {
  const ending =
    job.signal ? `signal ${job.signal}` : job.exit_code && `exit code ${job.exit_code}`;
  const notes = [job.reason ? visible(job.reason) : ending].filter(Boolean);
  const span = (ms) => (ms === null ? "–" : durationText(ms / 1000));
  const cells = numberCells({
    Peak: sizeText(job.peak_bytes || null),
    Waited: span(job.waiting_ms),
    Ran: span(job.running_ms),
    Paused: span(job.paused_ms),
    Ended: job.end_time ? `${ageText(job.end_time)} ago` : "–",
  });
  return html("tr", {}, taskCell({...job, notes}), stateCell(job.state), ...cells);
}

function drawOwnJobs() {
  const {submitted = [], submitted_count = 0, recent = []} = ownJobs ?? {};
  document.body.classList.toggle("unlocked", Boolean(ownJobs));
  setText(access.querySelector("button"), ownJobs ? "Lock" : "Unlock");
  setText(document.querySelector(".submitted .count"), `${submitted_count} waiting`);
  fillTable(document.querySelector(".submitted"), submitted.map(submittedRow), submitted_count);
  fillTable(document.querySelector(".recent"), recent.toReversed().map(recentRow));
}

access.addEventListener("submit", () => {
  if (ownJobs) tokenField.value = "";
  lock(ownJobs || hasUsableToken() ? "" : "A token has ASCII characters, and no blank.");
  session = hasUsableToken() ? {} : null;
  updateOwnJobs();
});
