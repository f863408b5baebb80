"""Episodes played for watching: by a policy, or from the keyboard."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from keel_gym.adapters.common import BatchAccess
from keel_gym.adapters.flat_actions import FlatActions
from keel_gym.adapters.teams import merge_actions, own_side, seen_by
from keel_gym.core.acting import choices_of
from keel_gym.keys import KEYS
from keel_gym.policies import as_policy


class Player(BatchAccess):
    """Unlike the Gymnasium adapters, it also takes tasks with several agents."""

    metadata: dict[str, Any] = {}

    def __init__(self, task: Any, count: int, policy: Any, seed: int, env: dict[str, Any]) -> None:
        self._open(task, count, AutoresetMode.SAME_STEP, None, dict(env))
        self.unwrapped, self._space = self, self.batch.actors.space
        self._policy = as_policy(policy, self, seed) if policy else self._from_keys
        self._keys = {} if policy else dict(self.task.keys) or self._usual_keys()
        self._observation, _ = self.batch.reset(seed)

    def face(self, opponent: Any, seed: int) -> None:
        """From now on play one team in each world, the first in world 0, and leave the rest to `opponent`."""
        own, other, side = self._policy, as_policy(opponent, self, seed), own_side(self.task, self.world.indices)
        self._policy = lambda seen: merge_actions(self.task.agents, side, own(seen), other(seen))

    def advance(self) -> Any:
        step = self.batch.step(self._policy(self._observation))
        self._observation = step.observation
        return step

    def restart(self) -> None:
        self._observation, _ = self.batch.reset()

    def play(self, steps: int | None) -> None:
        keyboard, total = self.window().keyboard, 0.0
        print("keys:", *(f"{name}={action}" for name, action in self._keys.items() if name), "ESCAPE=quit", flush=True)
        for _ in range(steps) if steps else itertools.count():
            if self.window().closed or keyboard.is_key_down(KEYS["ESCAPE"]):
                return
            step = self.advance()
            total += step.reward[0]
            if len(step.ended):
                success = seen_by(next(iter(self.task.agents), ""), step.summary).get("is_success", False)
                print(f"return {total:.2f}" + ", success" * bool(success), flush=True)
                total = 0.0
            self._show()

    def close(self) -> None:
        self._shut()

    def _usual_keys(self) -> dict[str, Any]:
        """Digits choose among discrete actions; arrows, then letters, push each continuous one either way."""
        if isinstance(self._space, spaces.Discrete):
            return {str(digit): self._space.start + digit for digit in range(min(self._space.n, 10))}
        names = np.concatenate([actor.names for actor in self.batch.actors.each])[: FlatActions(self._space).width]
        pairs = [("RIGHT", "LEFT"), ("UP", "DOWN"), *zip("QWERTYUIO", "ASDFGHJKL")]
        keys: dict[str, Any] = {}
        for row, name, pair in zip(np.eye(len(names), dtype=int), names, pairs):
            away = pair[0] == "UP" and name.endswith("_z")  # Z points at the viewer
            keys |= dict(zip(pair[::-1] if away else pair, (row.tolist(), (-row).tolist())))
        return keys

    def _from_keys(self, _: Any) -> Any:
        """Held keys add up, from -1 to 1 across a Box. Among discrete actions the last wins, and "" is the default."""
        keyboard = self.window().keyboard
        held = [action for name, action in self._keys.items() if name and keyboard.is_key_down(KEYS[name.upper()])]
        if isinstance(self._space, spaces.Discrete):
            return np.array(held[-1:] or [self._keys.get("", self._space.start)])
        flat = FlatActions(self._space)
        push = np.sum(held, axis=0) + np.zeros((1, flat.width))
        if not isinstance(flat.space, spaces.Box):
            return flat(push.astype(np.int64) % choices_of(flat.space)[1])
        low, high = np.clip([flat.space.low, flat.space.high], -1e6, 1e6)
        return flat((low + high) / 2 + (high - low) / 2 * push)
