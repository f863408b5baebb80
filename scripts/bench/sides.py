"""Runs each side of a comparison in a process of its own, pinned to the same cores, and times them in turn."""

import json
import os
import select
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CORES = sorted(os.sched_getaffinity(0))[:2]
ENVIRONMENTS = {
    "main": ["keelpy[physics3d]==0.8.5", "envpool==1.2.5", "rapier3d==0.36.*"],
    "pusht": ["gym-pusht==0.1.*", "pymunk<7"],
    "vmas": ["vmas==1.5.*"],
}


def install(peers):
    for name, requirements in ENVIRONMENTS.items():
        folder = peers / name
        if not (folder / "ready").exists():
            venv.create(folder, with_pip=True)
            if name == "vmas":  # it borrows our torch, where pip would fetch gigabytes of CUDA
                (next(folder.glob("lib/*/site-packages")) / "ours.pth").write_text(sysconfig.get_path("purelib"))
            subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *requirements], check=True)
            (folder / "ready").touch()


@dataclass(frozen=True)
class Side:
    """A function of this folder, as "module.function", with its arguments and the place where it runs."""

    function: str
    arguments: tuple = ()
    cores: int = 1
    environment: str | None = None  # None is ours
    label: str = ""


class SideError(RuntimeError):
    pass


class Worker:
    def __init__(self, python, cores, patience):
        self.errors, self.patience = tempfile.TemporaryFile("w+"), patience  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, HERE / "worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: os.sched_setaffinity(0, CORES[:cores]),
        )

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answered = select.select([self.process.stdout], [], [], self.patience)[0]
        if answered and (line := self.process.stdout.readline()):
            return json.loads(line)
        self.end()
        self.errors.seek(0)
        raise SideError(self.errors.read()[-1500:] if answered else f"no answer to {request} in {self.patience} s")

    def end(self):
        self.process.kill()
        self.process.wait()


class Bench:
    """Keeps a worker for each environment and count of cores, since starting one takes longer than most cases."""

    def __init__(self, peers, seconds, rounds, patience):
        self.peers, self.seconds, self.rounds, self.patience = peers, seconds, rounds, patience
        self.workers = {}

    def start(self, side):
        if side.cores > len(CORES):
            raise SideError(f"this case needs {side.cores} cores")
        if side.environment and not (self.peers / side.environment / "ready").exists():
            raise SideError(f"the peers in {self.peers / side.environment} are not installed; run with --install")
        python = self.peers / side.environment / "bin/python" if side.environment else sys.executable
        return Worker(python, side.cores, self.patience)

    def worker(self, side):
        key = side.environment, side.cores
        if key not in self.workers or self.workers[key].process.poll() is not None:
            self.workers[key] = self.start(side)
        return self.workers[key]

    def call(self, side):
        return self.worker(side).ask("call", side.function, *side.arguments)

    def call_afresh(self, side):
        """In a new process, whose memory holds nothing of earlier cases."""
        worker = self.start(side)
        try:
            return worker.ask("call", side.function, *side.arguments)
        finally:
            worker.end()

    def race(self, ours, *others, beside=None):
        """Our median rate over that of the fastest of the others. `beside` is timed too, and only shown."""
        sides = [ours, *others]
        opened = [self.call(side) for side in sides]
        if beside:
            try:
                opened.append(self.call(beside))
                sides.append(beside)
            except SideError as error:
                print(f"{beside.label} is left out: {error}", file=sys.stderr)
                beside = None
        rates = [[] for _ in sides]
        for _ in range(self.rounds):
            for side, (number, _), windows in zip(sides, opened, rates):
                windows.append(self.worker(side).ask("rate", number, self.seconds))
        medians = [statistics.median(windows) for windows in rates]
        best = max(range(1, 1 + len(others)), key=medians.__getitem__)
        return {
            "value": medians[0] / medians[best],
            "ours": medians[0],
            "other": medians[best],
            "against": ", ".join(filter(None, [sides[best].label, opened[best][1]])),
            "ratios": [mine / theirs for mine, theirs in zip(rates[0], rates[best])],
            "envpool": medians[-1] if beside else None,
        }

    def clear(self):
        for worker in self.workers.values():
            if worker.process.poll() is None:
                worker.ask("clear")

    def close(self):
        for worker in self.workers.values():
            worker.end()
