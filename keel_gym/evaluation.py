"""Judging a policy on fresh episodes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from keel_gym.adapters.teams import JointVectorEnv, merge_actions, own_side
from keel_gym.core.building import whole_number
from keel_gym.policies import Policy, as_policy

_MOST_WORLDS = 100


def evaluate(
    task: Any, policy: Any, episodes: int = 100, seed: int = 0, opponent: Any = None, **env: Any
) -> dict[str, Any]:
    """Judge a policy. Episode i is seeded `seed + i` and played to its end, so short episodes are not favoured.

    `task` is an id or a class, and `env` has keywords for `make`. `policy` is a function of a batch of observations,
    an SB3 model, a run folder, "baseline" or "random". The result has `episodes`, `engine`, `success_rate` (None if
    the task has no goal), `mean_return`, `std_return` and `mean_length`; and `diverged`, a count, if any episode did.

    With several agents the policy plays them all, and figures are means over them. Against an `opponent` it plays each
    team in turn, figures are its own team's, and `win_rate`, `loss_rate` and `draw_rate` are added. A team wins by its
    success, if the task judges that by agent, or else by its return.
    """
    episodes = whole_number("episodes", episodes, 1)
    table = defaultdict(list)
    with closing(JointVectorEnv(task, min(episodes, _MOST_WORLDS), **env)) as envs:
        agents = envs.task.agents
        side = np.ones((episodes, len(agents) or 1), bool)
        act = own = as_policy(policy, envs, seed)
        if opponent is not None:
            side, other = own_side(envs.task, np.arange(episodes)), as_policy(opponent, envs, seed + 1)

            def act(seen: Any) -> Any:
                numbers = np.minimum(first + envs.world.indices, episodes - 1)
                return merge_actions(agents, side[numbers], own(seen), other(seen))

        for first in range(0, episodes, envs.num_envs):
            for finished in _play(envs, act, seed + first, episodes - first):
                finished["side"] = side[first + finished["world"]]
                for name, values in finished.items():
                    table[name].append(values)
    columns = {name: np.concatenate(parts) for name, parts in table.items()}
    side, success = columns["side"], columns.get("success")
    returns = columns["returns"].mean(axis=1, where=side)
    result = {
        "episodes": episodes,
        "engine": envs.physics.engine,
        "success_rate": None if success is None else float(np.broadcast_to(success, side.shape).mean(where=side)),
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "mean_length": float(columns["length"].mean()),
    }
    if opponent is not None:
        merit = success if success is not None and success.shape == side.shape else columns["returns"]
        lead = merit.mean(axis=1, where=side) - merit.mean(axis=1, where=~side)
        outcomes = {"win_rate": lead > 0, "loss_rate": lead < 0, "draw_rate": lead == 0}
        result |= {name: float(flags.mean()) for name, flags in outcomes.items()}
    return result | ({"diverged": int(columns["diverged"].sum())} if columns["diverged"].any() else {})


def _play(envs: JointVectorEnv, act: Policy, seed: int, most: int) -> Iterator[dict[str, np.ndarray]]:
    """One episode in each of the first `most` worlds. Yields columns for those that have just finished."""
    observation, _ = envs.reset(seed=seed)
    playing, totals, never = envs.world.indices < most, np.zeros((envs.num_envs, 1)), np.zeros(envs.num_envs, bool)
    while playing.any():
        observation, rewards, terminated, truncated, info = envs.step(act(observation))
        totals = totals + rewards
        over = np.flatnonzero(playing & (terminated | truncated))
        if len(over):
            playing[over] = False
            columns = {"returns": totals, "length": envs.world.steps, "diverged": info.get("diverged", never)}
            if (success := info.get("is_success")) is not None:
                by_agent = [success[agent] for agent in envs.task.agents] if type(success) is dict else [success]
                columns["success"] = np.stack(by_agent, axis=1)
            yield {"world": over} | {name: values[over] for name, values in columns.items()}
