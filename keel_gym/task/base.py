"""The classes that a task derives from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from keel_gym.errors import suggest
from keel_gym.task.observations import Computed, Image

if TYPE_CHECKING:
    from keel_gym.task.randomness import Rng
    from keel_gym.task.world import TaskWorld

GOAL_KEYS = ("achieved_goal", "desired_goal")


@dataclass(frozen=True)
class Recipe:
    """How `keel-gym train` trains a task."""

    algorithm: str = "PPO"  # PPO, SAC or DQN; an off-policy one replays a goal task with hindsight
    steps: int = 1_000_000
    num_envs: int = 256
    settings: Mapping[str, Any] = field(default_factory=dict)  # over the algorithm's defaults for wide batches
    normalize: bool = True
    learner: str = "sb3"  # or "sbx", which has the same algorithms in JAX
    opponent: str | None = None  # for teams: "self" (frozen copies), "baseline" or "random"; None trains every agent


@dataclass(frozen=True)
class Task:
    """The rules of an episode, written once over all worlds. A subclass's fields become arguments of `make`.

    Hooks get arrays whose first axis is the world, and must keep all episode state in components.
    """

    scene: ClassVar[Any] = None  # a file's name or path, or a scene as a dict
    actions: ClassVar[Any] = ()  # declared actions or a space for `act`; or a dict of either
    observations: ClassVar[Any] = ()  # terms for a flat space, or a dict of them for a Dict space
    privileged: ClassVar[Any] = ()  # exact terms for a critic, which obs_type="privileged" adds to the policy's
    randomize: ClassVar[Any] = ()
    persistent: ClassVar[tuple[type, ...]] = ()  # components that outlive an episode, until a seeded reset
    agents: ClassVar[tuple[str, ...]] = ()  # with several, actions, observations and rewards are dicts by agent
    teams: ClassVar[tuple[tuple[str, ...], ...]] = ()  # who plays with whom against an opponent; by default each alone

    engine: ClassVar[str | None] = None  # None: simd
    gravity: ClassVar[tuple[float, ...] | None] = None  # None: 980 downwards in 2D, 9.81 in 3D, or the MJCF's
    dt: ClassVar[float] = 1 / 60  # seconds in a tick; unless set, an MJCF model's timestep
    substeps: ClassVar[int | None] = None
    frame_skip: ClassVar[int] = 1  # ticks in a step
    single_tick: ClassVar[bool] = False  # whether a step is instead one tick, frame_skip times as long
    max_steps: ClassVar[int | None] = 500
    observation_dtype: ClassVar[type] = np.float32
    observation_noise: ClassVar[float] = 0.0  # a standard deviation
    action_delay: ClassVar[int | tuple[int, int]] = 0  # steps, or the least and the most that an episode draws

    camera: ClassVar[Any] = None  # None frames the whole scene
    image_size: ClassVar[tuple[int, int]] = (84, 84)  # of pixel observations: width, height
    keys: ClassVar[Mapping[str, Any]] = {}  # for `keel-gym play`: key names to actions
    recipe: ClassVar[Recipe] = Recipe()

    def setup(self, world: "TaskWorld") -> None:
        """Add entities and systems to the scene, once, before its layout is fixed."""

    def reset(self, world: "TaskWorld", rng: "Rng") -> None:
        """Vary the scene. Sees only the worlds that restart; `world.options` has the caller's options."""

    def act(self, world: "TaskWorld", action: np.ndarray) -> None:
        """Runs before each tick, after any declared actions."""

    def update(self, world: "TaskWorld") -> None:
        """Runs after a step's ticks: the place to keep score, spawn and despawn."""

    def reward(self, world: "TaskWorld") -> Any:
        """The step's reward: a dict of named terms, which are summed and logged; or one array.

        Each is a number or has the shape (worlds,).
        """
        return {}

    def terminated(self, world: "TaskWorld") -> Any:
        """Which worlds' episodes end in this step: bools of shape (worlds,). `max_steps` truncates by itself."""
        return False

    def success(self, world: "TaskWorld") -> Any:
        """Judged as an episode ends, for `info["is_success"]`. None if the task has no goal.

        A task with several agents may give a dict by agent, which then decides who has won.
        """
        return None

    def observe(self, world: "TaskWorld") -> Any:
        """More columns, after the declared ones."""
        return None

    def info(self, world: "TaskWorld") -> dict[str, Any]:
        """Arrays for every step's `info`."""
        return {}

    def baseline(self, observation: Any) -> Any:
        """A scripted policy, from a batch of state observations to a batch of actions."""
        raise NotImplementedError(f"{type(self).__name__} has no scripted baseline")

    def observations_for(self, obs_type: str) -> Any:
        """The terms behind each `obs_type`. Extend it to offer more."""
        if obs_type == "state":
            return self.with_hook(self.observations)
        if obs_type == "privileged":
            if not self.privileged or self.agents:
                raise ValueError(
                    f'obs_type="privileged" needs one agent, and terms in {type(self).__name__}.privileged'
                )
            terms = self.observations_for("state")
            return {**(terms if isinstance(terms, Mapping) else {"policy": terms}), "privileged": self.privileged}
        if obs_type not in Image.KINDS:
            raise ValueError(f'unknown obs_type "{obs_type}"{suggest(obs_type, ("state", "privileged", *Image.KINDS))}')
        return {agent: Image(obs_type) for agent in self.agents} or Image(obs_type)

    def with_hook(self, terms: Any) -> Any:
        """`terms`, and then whatever `observe` gives."""
        if type(self).observe is Task.observe:
            return terms
        if isinstance(terms, Mapping):
            return {**terms, "observe": Computed("observe")}
        return (*(terms if isinstance(terms, tuple | list) else [terms]), Computed("observe"))


@dataclass(frozen=True)
class GoalTask(Task):
    """A task whose reward depends only on an achieved and a desired goal, as hindsight replay needs."""

    achieved_goal: ClassVar[Any] = ()
    desired_goal: ClassVar[Any] = ()

    tolerance: float = 0.05

    def reached(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Whether each achieved goal is within `tolerance` of the desired one. Goals run along the last axis."""
        return np.linalg.norm(achieved - desired, axis=-1) <= self.tolerance

    def goal_reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Serves both `step` and `compute_reward`, so the two always agree."""
        return self.reached(achieved, desired) - 1.0

    def reward(self, world: "TaskWorld") -> Any:
        return {"goal": self.goal_reward(world.observe(self.achieved_goal), world.observe(self.desired_goal))}

    def success(self, world: "TaskWorld") -> Any:
        return self.reached(world.observe(self.achieved_goal), world.observe(self.desired_goal))

    def observations_for(self, obs_type: str) -> Any:
        terms = super().observations_for(obs_type)
        if obs_type != "state":
            return terms
        return {"observation": terms, "achieved_goal": self.achieved_goal, "desired_goal": self.desired_goal}
