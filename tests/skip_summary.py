"""A pytest plugin that ends a run with how many tests were skipped, and why."""

import re
from collections import Counter

# Reasons that are one cause to the reader. Any other is shown as it is.
GROUPS = {
    "it needs a real card": "real card|nvidia-smi|the test driver's",
    "it needs root": "takes root|unshare|mount namespace|cgroup|loop device|mkfs",
    "it needs PyTorch, a large download; see make test-frameworks": (
        "could not import '(torch|transformers|peft|accelerate)"
    ),
}


def reason_of(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    return next((name for name, words in GROUPS.items() if re.search(words, reason)), reason)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("skipped", [])
    if not reports:
        return
    files = sum(report.when == "collect" for report in reports)
    title = f"{len(reports)} skipped" + (f", {files} of them whole files" if files else "")
    terminalreporter.write_sep("-", title)
    for reason, count in Counter(map(reason_of, reports)).most_common():
        terminalreporter.write_line(f"{count:4}  {reason}")
