"""The suite that every task must pass. Each check raises `CheckFailed` with what to mend."""

import copy
import dataclasses
import importlib.util
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import env_checker
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space

from keel_gym.adapters.common import BatchAccess
from keel_gym.adapters.env import KeelEnv
from keel_gym.adapters.flat_actions import FlatActions
from keel_gym.adapters.vector import KeelVectorEnv
from keel_gym.core import registry
from keel_gym.core.building import engines_for
from keel_gym.core.observing import take
from keel_gym.errors import PhysicsError, explain

SHORT = 12  # steps in an episode, so that a short run sees several resets
_SHARED_STATE = (
    "A world depends on the others or on the past. Keep episode state in components, not on the task or in globals; "
    "draw only from `rng` or `world[mask].rng`; and never reduce over the world axis"
)


class CheckFailed(AssertionError):
    pass


class _AsOnePlayer(BatchAccess):
    """Shows a task's agents to Gymnasium as one. Their rewards get different weights, or a zero sum would hide them."""

    takes_teams = True

    def _rewards(self, rewards: np.ndarray) -> np.ndarray:
        by_agent = rewards.reshape(self.batch.num_worlds, -1)
        return (by_agent * np.arange(1, by_agent.shape[1] + 1)).sum(axis=1)


class _JointEnv(_AsOnePlayer, KeelEnv):
    pass


class _JointVectorEnv(_AsOnePlayer, KeelVectorEnv):
    pass


def _spec(env_id: str) -> Any:
    if not registry.find_task(env_id).agents:
        return env_id
    entry_points: Any = {"entry_point": _JointEnv, "vector_entry_point": _JointVectorEnv}
    return dataclasses.replace(gymnasium.spec(env_id), **entry_points)


def _make(env_id: str, **make: Any) -> Any:
    return gymnasium.make(_spec(env_id), **make)


def _make_vec(env_id: str, num_envs: int, **make: Any) -> Any:
    return gymnasium.make_vec(_spec(env_id), num_envs, **make)


def difference(a: Any, b: Any, where: str = "") -> str | None:
    """Where two results first differ in any bit, or None."""
    if isinstance(a, dict) and isinstance(b, dict):
        if a.keys() != b.keys():
            return f"{where} (keys {sorted(a.keys() ^ b.keys())})"
        parts = [(a[key], b[key], f"{where}[{key!r}]") for key in a]
    elif isinstance(a, tuple) or (isinstance(a, np.ndarray) and a.dtype == object):
        if len(a) != len(b):
            return f"{where or 'the result'} (in length)"
        names = ("observation", "reward", "terminated", "truncated", "info") if len(a) == 5 and not where else ()
        parts = [(x, y, names[i] if names else f"{where}[{i}]") for i, (x, y) in enumerate(zip(a, b))]
    else:
        x, y = np.asarray(a), np.asarray(b)
        alike = a is b if a is None else (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())
        return None if alike else where or "the result"
    return next(filter(None, (difference(*part) for part in parts)), None)


def _expect_same(a: Any, b: Any, when: str, cure: str = _SHARED_STATE) -> None:
    if place := difference(a, b):
        raise CheckFailed(f"{place} differs {when}. {cure}")


def _actions(env: Any, count: int, seed: int = 0) -> list[Any]:
    """Random actions, each held for a few steps so that bodies get somewhere."""
    env.action_space.seed(seed)
    return [action for _ in range(-(-count // 4)) for action in [env.action_space.sample()] * 4][:count]


def _play(env: Any, actions: list[Any]) -> tuple[Any, ...]:
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
    return tuple(results)


@contextmanager
def _no_warnings(library: str) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for each in caught:
        if issubclass(each.category, UserWarning):
            raise CheckFailed(f"{library} warns: {each.message}")


def gymnasium_checker(env_id: str, **make: Any) -> None:
    """Gymnasium's checker has no complaint"""
    with closing(_make(env_id, **make)) as env, _no_warnings("Gymnasium"):
        _ignore_advice_on_scale(env)
        warnings.filterwarnings("ignore", ".*observation space .* is -?infinity")  # only a task that asks gets those
        env_checker.check_env(env.unwrapped, skip_render_check=True)


def sb3_checker(env_id: str, **make: Any) -> None:
    """Stable-Baselines3's checker has no complaint"""
    from stable_baselines3.common.env_checker import check_env

    from keel_gym.sb3 import make_vec_env

    with closing(_make(env_id, **make)) as env, _no_warnings("Stable-Baselines3"):
        _ignore_advice_on_scale(env)
        if FlatActions(space := env.action_space).space is space:
            check_env(env.unwrapped)
        elif _suits_sb3(env.unwrapped):  # which sees such actions flattened, and one agent at a time
            with closing(make_vec_env(env_id, **make)) as envs:
                check_env(_Row(envs))


def _suits_sb3(core: Any) -> bool:
    """Agents that differ cannot share a policy, and that is no fault of the task."""
    layouts = [(core.batch.observer.space[agent], core.batch.actors.space[agent]) for agent in core.task.agents]
    return all(each == layouts[0] for each in layouts)


class _Row(gymnasium.Env):
    """The first row of SB3's batch, as the single env that its checker takes."""

    def __init__(self, envs: Any) -> None:
        self._envs, self.observation_space, self.action_space = envs, envs.observation_space, envs.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._envs.seed(seed)
        return take(self._envs.reset(), 0), {}

    def step(self, action: Any) -> Any:
        observations, rewards, dones, infos = self._envs.step(np.array([action] * self._envs.num_envs))
        return take(observations, 0), float(rewards[0]), bool(dones[0]), False, infos[0]


def _ignore_advice_on_scale(env: Any) -> None:
    """A task that declares its own Box has chosen its units, as PushT must to match gym-pusht."""
    if any(actor.own_units for actor in env.unwrapped.batch.actors.each):
        warnings.filterwarnings("ignore", ".*symmetric and normalized")


class _SummaryAtTheEnd(gymnasium.Wrapper):
    """A single env sums up its episode in every `info`, and a batch only in the last."""

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return observation, self._own(info)

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(action)
        return *result, info if result[2] or result[3] else self._own(info)

    def _own(self, info: dict[str, Any]) -> dict[str, Any]:
        core: Any = self.unwrapped
        return {key: info[key] for key in core.task.info(core.world)}


def batch_is_its_singles(
    env_id: str,
    mode: AutoresetMode | None = None,
    num_envs: int = 3,
    steps: int = 3 * SHORT,
    limit: int = SHORT,
    workers: int | None = None,
    **make: Any,
) -> None:
    """A batch equals its single envs, bit for bit"""
    make["max_episode_steps"] = limit

    def single() -> gymnasium.Env:
        return _SummaryAtTheEnd(_make(env_id, **make))

    for each in [mode] if mode else AutoresetMode:
        with (
            closing(_make_vec(env_id, num_envs, autoreset_mode=each, workers=workers, **make)) as batch,
            closing(SyncVectorEnv([single] * num_envs, autoreset_mode=each)) as singles,
        ):
            _expect_same(batch.reset(seed=7), singles.reset(seed=7), "between a batch and single envs at a reset")
            for number, action in enumerate(_actions(batch, steps), 1):
                ours, when = batch.step(action), f"between a batch and single envs in step {number}"
                _expect_same(ours, singles.step(action), when)
                if each == AutoresetMode.DISABLED and (over := ours[2] | ours[3]).any():
                    options = {"reset_mask": over}
                    _expect_same(batch.reset(options=options), singles.reset(options=options), when)


def reset_forgets(env_id: str, **make: Any) -> None:
    """After a seeded reset, a used env equals a new one"""
    with closing(_make(env_id, **make)) as used, closing(_make(env_id, **make)) as new:
        used.reset(seed=1)
        _play(used, _actions(used, 90, seed=1))
        actions = _actions(new, 90)
        first, second = ((env.reset(seed=2), _play(env, actions)) for env in (used, new))
        _expect_same(first, second, "between a used env and a new one")


def snapshot_has_one_future(env_id: str, **make: Any) -> None:
    """A snapshot has one future, in any env"""
    with closing(_make(env_id, **make)) as env, closing(_make(env_id, **make)) as other:
        core: Any = env.unwrapped
        env.reset(seed=3)
        other.reset(seed=4)
        _play(env, _actions(env, 30))
        state, actions = core.get_state(), _actions(env, 60, seed=1)
        uninterrupted = _play(env, actions)
        futures = [(each.unwrapped.set_state(state), _play(each, actions)) for each in (env, other)]
        _expect_same(futures[0], futures[1], "between two futures of one snapshot")
        if core.physics.engine == "simd":
            _expect_same(futures[0][1], uninterrupted, "between a restored run and the uninterrupted one")


def results_stay_put(env_id: str, **make: Any) -> None:
    """Returned arrays never change afterwards, and lie within the space"""
    with closing(_make_vec(env_id, 2, max_episode_steps=SHORT, autoreset_mode="SameStep", **make)) as envs:
        results, copies = [envs.reset(seed=0)], []
        for action in _actions(envs, 2 * SHORT):
            copies.append(copy.deepcopy(results[-1]))
            results.append(envs.step(action))
            if not envs.observation_space.contains(results[-1][0]):
                raise CheckFailed("an observation is outside its space; widen the bounds of its Computed term")
        _expect_same(tuple(results[:-1]), tuple(copies), "from when it was returned", "Return new arrays from hooks")


def episodes_are_counted(env_id: str, **make: Any) -> None:
    """Episode lengths are exact, and only time-outs bootstrap"""
    make["max_episode_steps"] = SHORT
    with closing(gymnasium.wrappers.vector.RecordEpisodeStatistics(_make_vec(env_id, 2, **make))) as envs:
        envs.reset(seed=0)
        lengths, over = np.zeros(2, int), np.zeros(2, bool)
        for action in _actions(envs, 3 * SHORT):
            lengths = np.where(over, 0, lengths + 1)
            _, _, terminated, truncated, info = envs.step(action)
            over = terminated | truncated
            if (truncated != (lengths == SHORT)).any() or (
                over.any() and (info["episode"]["l"] != lengths)[over].any()
            ):
                raise CheckFailed("RecordEpisodeStatistics disagrees with the steps taken")
        if has_sb3() and _suits_sb3(envs.unwrapped):
            _sb3_counts_alike(env_id, **make)


def _sb3_counts_alike(env_id: str, **make: Any) -> None:
    from keel_gym.sb3 import make_vec_env

    with (
        closing(make_vec_env(env_id, 2, 0, **make)) as ours,
        closing(_make_vec(env_id, 2, autoreset_mode="SameStep", **make)) as twin,
    ):
        core: Any = ours.unwrapped
        agents, each = core.task.agents, ours.num_envs // 2

        def of_row(observation: Any, row: int) -> Any:
            return observation[agents[row % each]] if agents else observation

        first, expected = ours.reset(), twin.reset(seed=0)[0]
        for row in range(ours.num_envs):
            _expect_same(take(first, row), of_row(take(expected, row // each), row), "between SB3 and Gymnasium")
        lengths, rows = np.zeros(ours.num_envs, int), SimpleNamespace(action_space=batch_space(ours.action_space, 2))
        for action in _actions(rows, 3 * SHORT):
            _, _, dones, infos = ours.step(action.repeat(each, axis=0))
            own = core.unflatten(action)
            _, _, terminated, truncated, finals = twin.step(dict.fromkeys(agents, own) or own)
            lengths += 1
            for row in np.flatnonzero(dones | (terminated | truncated).repeat(each)).tolist():
                info, final = infos[row], of_row(finals["final_obs"][row // each], row)
                _expect_same(info["terminal_observation"], final, "between SB3 and Gymnasium")
                if (info["episode"]["l"], info["TimeLimit.truncated"]) != (lengths[row], not terminated[row // each]):
                    raise CheckFailed("VecMonitor's length, or the time-out flag, disagrees with the steps taken")
                lengths[row] = 0


def closing_is_private(env_id: str, **make: Any) -> None:
    """Closing one env leaves another untouched"""
    with closing(_make(env_id, **make)) as env:
        actions = _actions(env, 20)
        env.reset(seed=5)
        alone, other = _play(env, actions), _make(env_id, **make)
        env.reset(seed=5)
        other.reset(seed=6)
        other.step(actions[0])
        first = _play(env, actions[:10])
        other.close()
        other.close()
        _expect_same(alone, first + _play(env, actions[10:]), "once another env is closed")


def episodes_vary(env_id: str, **make: Any) -> None:
    """Seeds give different episodes, and actions matter"""
    with closing(_make(env_id, **make)) as env:
        first, second = ((env.reset(seed=0)[0], _play(env, _actions(env, 8, seed))) for seed in (0, 1))
        if not difference(first, second):
            raise CheckFailed("different actions give the same results; observe what the actions move")
        if not any(difference(first[0], env.reset(seed=seed)[0]) for seed in range(1, 9)):
            raise CheckFailed("every episode starts with the same observation; vary the scene in `reset`, from `rng`")


def has_a_reward(env_id: str, **make: Any) -> None:
    """There is a reward to learn from"""
    with closing(_make(env_id, **make)) as env:
        if not env.unwrapped.batch.scorer.names:
            raise CheckFailed("the task has no reward; define `reward(self, world)`, and return a dict of named terms")


def pettingzoo_checkers(env_id: str, **make: Any) -> None:
    """PettingZoo's API and seed tests pass"""
    from keel_gym.pettingzoo import parallel_env

    tests = importlib.import_module("pettingzoo.test")
    with closing(parallel_env(env_id, **make)) as env, _no_warnings("PettingZoo"):
        tests.parallel_api_test(env, num_cycles=200)
        tests.parallel_seed_test(lambda: parallel_env(env_id, **make))


def has_sb3() -> bool:
    return importlib.util.find_spec("stable_baselines3") is not None


def checks_for(task: Any) -> list[Callable[..., None]]:
    return [
        has_a_reward, gymnasium_checker, *[sb3_checker] * has_sb3(), *[pettingzoo_checkers] * bool(task.agents),
        batch_is_its_singles, reset_forgets, snapshot_has_one_future, results_stay_put, episodes_are_counted,
        closing_is_private, episodes_vary,
    ]  # fmt: skip


def check(task: Any, **env: Any) -> None:
    """Run the common suite on a task, named by its id or its class, and print a line for each check.

    `env` has keywords for `make`. Without an `engine`, it runs on each one that can simulate the task. Raises
    `CheckFailed`, with what to mend, once all have run and any has failed.
    """
    task, env_id = registry.find_task(task), "check/Task-v0"
    engines = [env["engine"]] if env.get("engine") else engines_for(task)
    failures: list[str] = []
    refusals: list[Exception] = []
    registry.register(env_id, task)
    try:
        for engine in engines:
            print(f"{task.__name__} on {engine}")
            make = env | {"engine": engine}
            try:
                _make(env_id, **make).close()
            except (ImportError, PhysicsError) as error:
                refusals.append(error)
                print(f"  skip  {error}")
            else:
                failures += filter(None, [_run(each, env_id, make) for each in checks_for(task)])
    finally:
        registry.unregister(env_id)
    if len(refusals) == len(engines):
        raise refusals[0]
    if not has_sb3():
        print("Stable-Baselines3 is not installed, so its checks did not run")
    if failures:
        raise CheckFailed(f"{task.__name__} fails {len(failures)} check(s): " + "; ".join(dict.fromkeys(failures)))


def _run(one: Callable[..., None], env_id: str, make: dict[str, Any]) -> str | None:
    """Prints the outcome, and returns what to mend."""
    try:
        with redirect_stdout(io.StringIO()):
            one(env_id, **make)
    except Exception as error:
        print(f"  FAIL  {one.__doc__}\n        {explain(error)}")
        return explain(error)
    print(f"  ok    {one.__doc__}")
    return None
