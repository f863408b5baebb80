"""keel_gym against its peers, in one run on the same cores. Linux only.

    python scripts/bench/compare.py --install     put the peers into environments of their own
    python scripts/bench/compare.py --compile     compile all that the cases need, and time nothing
    python scripts/bench/compare.py [CASE ...]    time all cases, or those named: hopper 'robot-*-1'
    python scripts/bench/compare.py --report      write the table and the chart of docs/performance.md

Each result is appended to the results file as it comes, and the report takes each case's latest.
"""

import argparse
import contextlib
import fnmatch
import json
import sys
import time
from pathlib import Path

import report
from cases import all_cases
from sides import Bench, SideError, install

DOCS = Path(__file__).parents[2] / "docs"
# Between them, these reach all the compiled code.
COMPILING = "robot-hum*-1 robot-go1rough*-1 robot-panda*-1 hopper sphere-* lander-* soccer pictures-* lidar-*"


def measure(bench, cases, results):
    """Returns the names of the cases that failed."""
    failed = []
    for case in cases:
        row, started = {key: value for key, value in vars(case).items() if key != "run"}, time.perf_counter()
        try:
            row |= case.run(bench)
        except (SideError, OSError, ValueError) as error:
            row["error"] = str(error)
            failed.append(case.name)
        with contextlib.suppress(SideError):
            bench.clear()
        row["seconds"] = time.perf_counter() - started
        outcome = f"FAILED: {row['error']}" if "error" in row else report.line(row)
        print(f"{case.name} ({row['seconds']:.1f} s) {outcome}", file=sys.stderr, flush=True)
        if results:
            with results.open("a") as file:
                print(json.dumps(row), file=file)
    return failed


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help="names or patterns")
    for flag in ("--install", "--compile", "--report"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("--resume", action="store_true", help="skip the cases that have a result")
    parser.add_argument("--results", type=Path, default=Path("runs/bench.jsonl"))
    parser.add_argument("--peers", type=Path, default=Path(".peers"))
    parser.add_argument("--policy", help="Playground's go1_policy.onnx, to time Go1 as it walks")
    parser.add_argument("--seconds", type=float, default=0.25, help="of one window")
    parser.add_argument("--rounds", type=int, default=3, help="windows for each side")
    parser.add_argument("--patience", type=float, default=60, help="seconds after which a silent side has failed")
    return parser.parse_args()


def choose(cases, patterns):
    for pattern in patterns:
        if not fnmatch.filter([case.name for case in cases], pattern):
            sys.exit(f'no case is named "{pattern}"; see --list')
    return [case for case in cases if not patterns or any(fnmatch.fnmatch(case.name, each) for each in patterns)]


def main(arguments):
    results, order = arguments.results, [case.name for case in all_cases("any policy")]
    cases = choose(all_cases(arguments.policy), arguments.cases)
    if arguments.install:
        return install(arguments.peers)
    if arguments.list:
        return print("\n".join(f"{case.name:32}{case.title}" for case in cases))
    if arguments.compile:
        with contextlib.closing(Bench(arguments.peers, 0, 1, None)) as bench:
            return ", ".join(measure(bench, choose(all_cases(), COMPILING.split()), None)) or None
    if arguments.report:
        if not results.exists():
            return f"there are no results in {results}; run the cases first"
        report.write_page(report.read(results, order), DOCS / "performance.md")
        return report.chart(report.read(results, order), DOCS / "images/speed.png")
    results.parent.mkdir(parents=True, exist_ok=True)
    results.touch()
    done = {row["name"] for row in report.read(results, order)} if arguments.resume else ()
    with contextlib.closing(Bench(arguments.peers, arguments.seconds, arguments.rounds, arguments.patience)) as bench:
        failed = measure(bench, [case for case in cases if case.name not in done], results)
    print(report.table(report.read(results, order)))
    return f"failed: {' '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(parse()))
