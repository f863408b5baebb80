"""Episodes played for watching: by a policy, or from the keyboard."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from keel_gym.adapters.common import BatchAccess
from keel_gym.evaluation import as_policy
from keel_gym.keys import KEYS


class Player(BatchAccess):
    """Unlike the Gymnasium adapters, it also takes tasks with several agents."""

    metadata: dict[str, Any] = {}

    def __init__(self, task: Any, count: int, policy: Any, seed: int, env: dict[str, Any]) -> None:
        self._open(task, count, AutoresetMode.SAME_STEP, None, dict(env))
        self.unwrapped, self._space = self, self.batch.actors.space
        self.action_space = batch_space(self._space, count)
        self._policy = as_policy(policy, self, seed) if policy else self._from_keys
        self._keys = {} if policy else dict(self.task.keys) or self._usual_keys()
        self._observation, _ = self.batch.reset(seed)

    def advance(self) -> Any:
        step = self.batch.step(self._policy(self._observation))
        self._observation = step.observation
        return step

    def play(self, steps: int | None) -> None:
        keyboard, total = self.window().keyboard, 0.0
        print("keys:", *(f"{name}={action}" for name, action in self._keys.items() if name), "ESCAPE=quit", flush=True)
        for _ in range(steps) if steps else itertools.count():
            if self.window().closed or keyboard.is_key_down(KEYS["ESCAPE"]):
                return
            step = self.advance()
            total += step.reward[0]
            if len(step.ended):
                print(f"return {total:.2f}" + ", success" * bool(step.summary.get("is_success", False)), flush=True)
                total = 0.0
            self._show()

    def close(self) -> None:
        self._shut()

    def _usual_keys(self) -> dict[str, Any]:
        """Digits choose among discrete actions; arrows, then letters, push each continuous one either way."""
        if isinstance(self._space, spaces.Discrete):
            return {str(digit): self._space.start + digit for digit in range(min(self._space.n, 10))}
        names = np.concatenate([actor.names for actor in self.batch.actors.each])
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
        box: Any = spaces.flatten_space(self._space)
        low, high = np.clip([box.low, box.high], -1e6, 1e6)
        values = (low + high) / 2 + (high - low) / 2 * np.sum(held, axis=0)
        if not self.task.agents:
            return values[None]
        return {agent: np.asarray(action)[None] for agent, action in spaces.unflatten(self._space, values).items()}
