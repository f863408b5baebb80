import csv
import json
import signal
import subprocess
import sys
import time

import imageio.v3 as iio
import numpy as np
import pytest

from keel_gym.cli import main
from keel_gym.errors import require

SPHERE = ["keel/FallingSphere-v0", "--engine", "simd"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def last_line(capsys):
    return capsys.readouterr().out.splitlines()[-1]


def logged_steps(folder):
    with (folder / "progress.csv").open() as file:
        return [float(row["steps"]) for row in csv.DictReader(file)]


def test_train_eval_and_record(tmp_path, capsys):
    assert main(["train", *SPHERE]) == 0
    folder = tmp_path / last_line(capsys)
    assert sorted(path.name for path in folder.iterdir()) == [
        "learning_curve.png",
        "model.zip",
        "progress.csv",
        "run.json",
        "tensorboard",
    ]
    assert "reward/landed" in (folder / "progress.csv").read_text()
    assert main(["eval", str(folder), "--json"]) == 0
    assert json.loads(last_line(capsys))["success_rate"] >= 0.9
    for name in ("a.gif", "a.MP4"):
        assert main(["record", str(folder), "--out", name, "--envs", "4", "--steps", "10", "--width", "64"]) == 0
        assert iio.imread(name).shape[1:3] == (96, 128)
    before = (folder / "model.zip").read_bytes()
    for arguments in (["train", *SPHERE, "--out", str(folder)], ["record", str(folder), "--out", "a.gif"]):
        assert main(arguments) == 1
        assert "exists" in capsys.readouterr().err
    assert (folder / "model.zip").read_bytes() == before


@pytest.mark.parametrize("arguments", [["keel/PushBox-v0", "--engine", "simd"], ["keel/Forage-v0"]])
def test_off_policy_recipes_train_and_resume(tmp_path, arguments):
    def rewards():
        with np.load(tmp_path / "run" / "replay_buffer.npz") as buffer:
            return buffer["rewards"]

    command = ["train", *arguments, "--envs", "24", "--out", "run", "--hyper", "gradient_steps=1"]
    assert main([*command, "--steps", "5400"]) == 0
    before = rewards()
    assert main([*command, "--steps", "10800", "--resume"]) == 0
    assert (before.shape, rewards().shape) == ((225, 24), (450, 24))
    assert before.any() and (rewards()[:225] == before).all()
    assert logged_steps(tmp_path / "run")[-1] > 9000


@pytest.mark.parametrize("stop, code", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes(tmp_path, stop, code):
    # Checkpointing on every step makes it all but certain that the signal lands in one.
    script = "import sys, keel_gym.cli, keel_gym.training.progress as p; p._CHECKPOINT_SECONDS = 0"
    script += "; sys.exit(keel_gym.cli.main())"
    command, folder = ["train", "keel/Pong-v0", "--out", "run"], tmp_path / "run"
    with subprocess.Popen([sys.executable, "-c", script, *command], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not ((folder / "progress.csv").exists() and logged_steps(folder)):
            time.sleep(0.1)
        process.send_signal(stop)
    assert process.returncode == code
    assert main(["eval", "run", "--episodes", "2"]) == 0
    assert main([*command, "--resume", "--steps", "60000"]) == 0
    steps = logged_steps(folder)
    assert steps == sorted(set(steps))
    assert steps[-1] >= 60000
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["train", "keel/Pnog-v0"], 'did you mean "keel/Pong-v0"'),
        (["train", "keel/Pong-v0", "--set", "speed=3"], 'takes no keyword "speed"'),
        (["train", "keel/Pong-v0", "--out", "file/run"], "file/run"),
        (["train", "keel/Pong-v0", "--hyper", "learning_rat=0.1"], 'did you mean "learning_rate"'),
        (["train", "keel/Pong-v0", "--hyper", "policy_kwargs.netarch=[8]"], 'did you mean "net_arch"'),
        (["train", "keel/Pong-v0", "--hyper", "n_steps=many"], '"n_steps" must be a whole number'),
        (["train", "keel/Pong-v0", "--hyper", "gamma=9"], "from 0 to 1"),
        (["train", "keel/Pong-v0", "--opponent", "self"], "has one agent"),
        (["train", "keel/PongDuel-v0", "--opponent", "slef"], '"self", "baseline"'),
        (["export", "."], "no run.json"),
        (["eval", "nowhere"], "neither a run folder nor a task"),
        (["eval", "."], "no run.json"),
        (["record", "keel/Pong-v0", "--out", "file/a.gif"], "cannot write"),
        (["record", "keel/Pong-v0", "--out", "a.avi"], ".gif or .mp4"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(tmp_path, capsys, arguments, message):
    (tmp_path / "file").touch()
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_list_bench_and_check(tmp_path, capsys):
    main(["list"])
    assert "keel/PushT-v0" in capsys.readouterr().out
    main(["bench", "keel/Lander-v0", "--envs", "4", "--seconds", "0.05", "--json"])
    (result,) = json.loads(last_line(capsys))["results"]
    assert {"engine", "observations"} < set(result["shares"])
    source = "import numpy as np\nimport toys\nclass Mine(toys.Puck):\n    def reset(self, world, rng):\n"
    (tmp_path / "mine.py").write_text(source + "        world.physics.set_position('puck', np.random.rand(), 0)\n")
    assert main(["check", "mine.py"]) == 1
    assert "draw only from `rng`" in capsys.readouterr().out


def test_a_missing_extra_names_the_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[video\]"'):
        require("no_such_library", "Writing a video", "video")
