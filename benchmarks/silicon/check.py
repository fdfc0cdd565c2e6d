"""Give recorded GEMMs to golden.check with no schedule; needs no GPU: python benchmarks/silicon/check.py gemms.npz"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

from studies import FAULTS, Recorded, load

import golden


def outcome(recorded: Recorded, report: golden.Report) -> str:
    kinds = {cause.kind for cause in report.causes}
    if fault := recorded.study.options.get("fault"):
        return "named" if not report.ok and FAULTS[fault] in kinds else "NOT NAMED"
    if report.ok:
        return report.verdict
    explained = any(cause.kind == "precision" and cause.outputs == report.mismatches for cause in report.causes)
    return "precision" if explained else "NOT REPRODUCED"


def main(path: Path, containing: str = "") -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for recorded in load(path, containing):
        report = golden.check(recorded.op, recorded.a, recorded.b, recorded.actual, epilogue=recorded.epilogue)
        word = outcome(recorded, report)
        counts[recorded.study.kernel][word] += 1
        found = [cause.kind for cause in report.causes] or (report.reproduce or {}).get("flags", "")
        print(f"{word:15}{recorded.study.name}  {found}", flush=True)
    for kernel, words in counts.items():
        print(f"{kernel}: {words.total()} in all; " + ", ".join(f"{count} {word}" for word, count in words.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
