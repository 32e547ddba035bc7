"""Compares the forecasts for contended atomics with the gains that `atomics.cu` measured.

usage: atomics.py [PAGE]     a raw or details page of that program, as gzipped CSV; the default is the one in fixtures/
"""

import csv
import gzip
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

import profadvisor

HERE = Path(__file__).parent
CASES = re.findall(r'run<\w+>\("([^"]+)"', (HERE / "atomics.cu").read_text())
TUNED_ON = 25  # the first of the cases


def analyse_launch(rows: list[list[str]], launch: int) -> profadvisor.Report:
    with tempfile.NamedTemporaryFile("w", newline="") as file:
        csv.writer(file).writerows(row for row in rows if row[0] in ("ID", "", str(launch)))
        file.flush()
        return profadvisor.analyze(file.name)


def main(page: str | Path = HERE.parent / "fixtures/counters/atomics.raw.csv.gz") -> None:
    with gzip.open(page, "rt", newline="") as file:
        rows = list(csv.reader(file))
    errors, in_range = [], []
    for number, name in enumerate(CASES):
        slow, fixed = analyse_launch(rows, 2 * number), analyse_launch(rows, 2 * number + 1)
        measured, first = slow.summary.kernel_time_us / fixed.summary.kernel_time_us, slow.findings[0]
        errors.append(max(measured / first.speedup.expected, first.speedup.expected / measured))
        in_range.append(first.speedup.low <= measured <= first.speedup.high)
        print(f"{name:22}{first.rule:24}forecast {first.speedup.expected:6.1f}x, measured {measured:5.1f}x")
    for label, part in (("tuned on", slice(TUNED_ON)), ("others", slice(TUNED_ON, None))):
        spread = f"median error {median(errors[part]):.2f}x, worst {max(errors[part]):.1f}x"
        print(f"{label}: {spread}, {sum(in_range[part])} of {len(errors[part])} in range")


if __name__ == "__main__":
    main(*sys.argv[1:])
