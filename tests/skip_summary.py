"""A pytest plugin that ends a run with how many tests were skipped, and why."""

import re
from collections import Counter

FRAMEWORKS = "it needs PyTorch or its kin, a large download; see make test-frameworks"
IMPORT_OF_FRAMEWORK = re.compile(r"could not import '(torch|transformers|peft|accelerate)")


def reason_of(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    return FRAMEWORKS if IMPORT_OF_FRAMEWORK.match(reason) else reason


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("skipped", [])
    if not reports:
        return
    files = sum(report.when == "collect" for report in reports)
    title = f"{len(reports)} skipped" + (f", {files} of them whole files" if files else "")
    terminalreporter.write_sep("-", title)
    for reason, count in Counter(map(reason_of, reports)).most_common():
        terminalreporter.write_line(f"{count:4}  {reason}")
