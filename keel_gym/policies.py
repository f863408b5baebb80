"""Whatever may stand for a policy, as a function of a batch of observations."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium.vector.utils import batch_space

from keel_gym.adapters.flat_actions import FlatActions

Policy = Callable[[Any], Any]


def shared_by(agents: Sequence[str], policy: Policy) -> Policy:
    """One agent's policy, which also answers a dict of observations by agent with a dict of actions."""

    def play(observation: Any) -> Any:
        if isinstance(observation, Mapping) and observation.keys() <= set(agents):
            return {agent: policy(seen) for agent, seen in observation.items()}
        return policy(observation)

    return play


def as_policy(policy: Any, envs: Any, seed: int | None = None) -> Policy:
    """A function of the observations of `envs`, from one, an SB3 model, a run folder, "random" or "baseline"."""
    core = envs.unwrapped
    space, agents = getattr(envs, "single_action_space", core.batch.actors.space), core.task.agents
    if hasattr(policy, "predict"):
        normalizer = getattr(policy, "get_vec_normalize_env", lambda: None)()
        normalize = normalizer.normalize_obs if normalizer else lambda observation: observation
        unflatten = FlatActions(space[agents[0]] if agents else space)
        return shared_by(agents, lambda seen: unflatten(policy.predict(normalize(seen), deterministic=True)[0]))
    if callable(policy):
        return policy
    if policy == "baseline":
        return core.task.baseline
    if policy in (None, "random"):
        actions = batch_space(space, core.batch.num_worlds)
        actions.seed(seed)
        return lambda _: actions.sample()
    if isinstance(policy, str | os.PathLike) and os.path.isdir(policy):
        from keel_gym.training.policy import load_policy

        return load_policy(policy, core.task)
    raise TypeError(f'a policy is a function, an SB3 model, a run folder, "random" or "baseline", not {policy!r}')
