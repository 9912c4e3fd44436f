// The buttons that park, wake and cancel a job.
const VERBS = {
  park: {label: "Park", doing: "Parking", done: "Parked"},
  wake: {label: "Wake", doing: "Waking", done: "Woke"},
  cancel: {label: "Cancel", doing: "Cancelling", done: "Cancelled"},
};
const OUTCOME_MS = 10000;
const outcome = document.getElementById("outcome");
const question = document.getElementById("question");
let latestAction = 0;

function verbsFor(entry) {
  if (!entry.id || !ownJobs || (ownJobs.uid !== 0 && entry.uid !== ownJobs.uid)) return [];
  if (entry.state === "parked" && !entry.paused) return ["wake", "cancel"];
  return entry.parkable && (entry.no_size || entry.state !== "waiting") ? ["park", "cancel"] :
                                                                          ["cancel"];
}

function actionCell(entry) {
  const name = visible(entry.task);
  const button = (verb) => html(
    "button", {
      "data-verb": verb,
      "data-id": entry.id,
      "data-name": name,
      "aria-label": `${VERBS[verb].label} ${name}`
    },
    VERBS[verb].label);
  return html("td", {class: "actions"}, ...verbsFor(entry).map(button));
}

async function act({verb, id, name}) {
  const {doing, done} = VERBS[verb];
  const turn = ++latestAction;
  tell(outcome, `${doing} ${name}…`, false);
  try {
    const {ok, answer} = await post(`v1/${verb}`, {id: Number(id)});
    if (!ok)
      return tell(outcome, `Cannot ${verb} ${name}: ${visible(answer.error.message)}.`, true);
    if (turn !== latestAction) return;
    const text = answer.done ? `${done} ${name}.` : `${doing} ${name} goes on.`;
    tell(outcome, `${text} ${answer.done ? "" : visible(answer.message)}`, false);
    const shown = outcome.textContent;
    setTimeout(() => outcome.textContent === shown && tell(outcome, "", false), OUTCOME_MS);
  } catch {
    tell(outcome, `The server did not answer, so ${name} may or may not have been told.`, true);
  }
}

// The job is fixed now, since the rows may move before the answer comes.
function askToCancel(job) {
  question.querySelector("bdi").textContent = job.name;
  question.querySelector(".id").textContent = job.id;
  question.returnValue = "";
  question.onclose = () => question.returnValue === "yes" && act(job);
  question.showModal();
}

document.querySelector("main").addEventListener("click", ({target}) => {
  const job = {...target.dataset};
  if (job.verb) (job.verb === "cancel" ? askToCancel : act)(job);
});
outcome.addEventListener("click", () => tell(outcome, "", false));
