// The form that sets keep-free.

function outcomeText(answer) {
  if (answer.reserve_mib === null)
    return answer.keep_free_bytes ?
      `Cleared, but user ${visible(answer.keep_free_user)} keeps ` +
        `${sizeText(answer.keep_free_bytes)} free.` :
      "The default is restored.";
  const [freed, free, missing] =
    [answer.freed_bytes, answer.free_bytes, answer.missing_bytes].map(sizeText);
  const sentences = [`Freed ${freed} in ${Math.round(answer.took_ms)} ms; ${free} is free.`];
  for (const each of answer.unanswered) sentences.push(`${visible(each.task)} has not answered.`);
  if (answer.missing_bytes) sentences.push(`${missing} is still missing; the setting stays.`);
  return sentences.join(" ");
}

function wireKeepFree(panel) {
  const form = panel.find("form");
  const {size} = form.elements;
  const output = form.querySelector("output");
  let latest = 0;
  const send = async (reserve_mib) => {
    const turn = ++latest;
    tell(output, "Waiting for the holders…", false);
    try {
      const {code, ok, answer} = await post("v1/vram", {reserve_mib, gpu: panel.device.uuid});
      if (turn !== latest) return;
      if (ok) return tell(output, outcomeText(answer), answer.missing_bytes > 0);
      const verdict = code < 500 ? "Nothing was changed" : "The server failed";
      tell(output, `${verdict}: ${visible(answer.error.message)}.`, true);
      if (code === 401)
        askForToken(() => send(reserve_mib));
      else
        size.focus();
    } catch {
      tell(
        output, "The server did not answer, so the setting may or may not have been made.", true);
    }
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (/^(\d{1,6}\.?\d*|\.\d+)$/.test(size.value.trim()))
      return send(Math.ceil(size.value * 1024));
    tell(output, "The size must be a number of GiB, such as 8 or 1.5.", true);
    size.focus();
  });
  panel.find(".restore").addEventListener("click", () => send(null));
}
