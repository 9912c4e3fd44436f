// Sizes, times and names as the page writes them.

function sizeText(bytes) {
  if (bytes === null || bytes === undefined) return "–";
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let step = 0;
  while (bytes >= 1024 ** (step + 1) && step + 1 < units.length) step++;
  const amount = bytes / 1024 ** step;
  return `${Number(amount.toFixed(amount < 10 ? 2 : amount < 100 ? 1 : 0))}\u00a0${units[step]}`;
}

function durationText(seconds) {
  const [d, h, m, s] =
    [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const pair = (large, unit, small, smallUnit) =>
    `${large}${unit} ${String(small).padStart(2, "0")}${smallUnit}`;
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
