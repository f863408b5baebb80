"""Tasks with several agents: their batch, their sides, and their joint state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.adapters.vector import KeelVectorEnv
from keel_gym.core.batch import Batch
from keel_gym.errors import TaskError
from keel_gym.task.base import Task


class JointVectorEnv(KeelVectorEnv):
    """Spaces are dicts by agent, and rewards have the shape (worlds, agents), which Gymnasium has no place for."""

    takes_teams = True

    def _rewards(self, rewards: np.ndarray) -> np.ndarray:
        return rewards.reshape(self.num_envs, -1)


def teams_of(task: Task | type[Task]) -> list[list[int]]:
    """Each team's members, as indices into `task.agents`. Without declared teams, each agent plays for itself."""
    teams = [list(team) for team in task.teams] or [[agent] for agent in task.agents]
    if len(teams) < 2 or sorted(agent for team in teams for agent in team) != sorted(task.agents):
        raise TaskError(
            f"an opponent needs two or more `teams` that hold each agent once, and these are {task.teams or teams}"
        )
    return [[task.agents.index(agent) for agent in team] for team in teams]


def own_side(task: Task, numbers: np.ndarray) -> np.ndarray:
    """A mask (len(numbers), agents) of whom a policy plays against an opponent. It takes each team in turn."""
    teams = teams_of(task)
    return np.array([np.isin(range(len(task.agents)), team) for team in teams])[numbers % len(teams)]


def merge_actions(agents: Sequence[str], side: np.ndarray, own: Any, other: Any) -> dict[str, Any]:
    """`own` actions where `side` is true, and `other` ones elsewhere."""

    def pick(mask: np.ndarray, a: Any, b: Any) -> Any:
        if isinstance(a, dict):
            return {key: pick(mask, a[key], b[key]) for key in a}
        return np.where(mask.reshape(-1, *[1] * (np.ndim(a) - 1)), a, b)

    return {agent: pick(side[:, index], own[agent], other[agent]) for index, agent in enumerate(agents)}


def seen_by(agent: str, info: dict[str, Any]) -> dict[str, Any]:
    """An info in which a success that was judged by agent is that agent's own."""
    success = info.get("is_success")
    return info | {"is_success": success[agent]} if isinstance(success, dict) else info


def _leaves(tree: Any) -> list[Any]:
    return [leaf for each in tree.values() for leaf in _leaves(each)] if hasattr(tree, "values") else [tree]


def state_space(batch: Batch) -> spaces.Box:
    boxes = _leaves(batch.observer.space)
    low, high = (np.concatenate([getattr(box, side).ravel() for box in boxes]) for side in ("low", "high"))
    return spaces.Box(low, high, dtype=low.dtype)


def joint_state(batch: Batch) -> np.ndarray:
    """Every agent's observation side by side, in the order of the observation space: (worlds, columns)."""
    return np.concatenate([each.reshape(len(each), -1) for each in _leaves(batch.observer.read(batch.world))], axis=1)
