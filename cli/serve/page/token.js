// The token, which stays in its field, and the requests that need it.
const access = document.getElementById("access");
const tokenField = access.elements.token;
let afterToken = null; // what was refused for want of it, while the field keeps the focus

const hasUsableToken = () => /^[!-~]+$/.test(tokenField.value.trim());

function tell(output, text, hasFailed) {
  setText(output, text);
  output.classList.toggle("failed", hasFailed);
}

// A token that no header could carry is left out, and the server then asks for one.
async function askWithToken(path, options) {
  const headers = hasUsableToken() ? {Authorization: `Bearer ${tokenField.value.trim()}`} : {};
  const response = await fetch(path, {headers, ...options});
  return {code: response.status, ok: response.ok, answer: await response.json()};
}

const post = (path, body) => askWithToken(path, {method: "POST", body: JSON.stringify(body)});

function askForToken(retry) {
  tokenField.focus();
  afterToken = retry;
}

tokenField.addEventListener("blur", () => (afterToken = null));
access.addEventListener("submit", (event) => {
  event.preventDefault();
  const retry = afterToken;
  afterToken = null;
  retry?.();
});
