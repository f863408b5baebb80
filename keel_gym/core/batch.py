"""The episode loop over a batch of worlds: act, tick, reward, end, observe, reset."""

import dataclasses
import inspect
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode

from keel_gym.core import building
from keel_gym.core.acting import Actors
from keel_gym.core.codec import SnapshotCodec
from keel_gym.core.divergence import Divergences
from keel_gym.core.observing import Observer, has_picture, put, take
from keel_gym.core.parameters import Parameters
from keel_gym.core.registry import find_task
from keel_gym.core.rollback import Rollback
from keel_gym.core.scoring import NO_WORLDS, Scorer
from keel_gym.core.snapshot import Snapshot
from keel_gym.core.state import Start, State, Variable
from keel_gym.ecs import Phase
from keel_gym.errors import BlowUpError, PhysicsError
from keel_gym.physics.model.soft import choose_integrator
from keel_gym.render.renderer import SceneRenderer, check_size
from keel_gym.task.base import Task
from keel_gym.task.declarations import number
from keel_gym.task.fields import Options
from keel_gym.task.randomness import DRAWN, EPISODE, SEED, Streams, as_seed
from keel_gym.task.world import TaskWorld

NO_LIMIT = 2**62
_SETTINGS = [
    "engine",
    "gravity",
    "dt",
    "substeps",
    "frame_skip",
    "max_steps",
    "observation_noise",
    "action_delay",
    "camera",
    "image_size",
]
_ONE = np.ones((), np.int64)
_NEXT_STEP, _SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


class Step(NamedTuple):
    """All of it is new memory, which the batch never touches again."""

    observation: Any
    reward: np.ndarray  # by world, and within that by agent
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, Any]
    ended: np.ndarray  # the indices of the worlds whose episode ended; the rest has one row for each
    summary: dict[str, Any]
    final_observation: Any = None  # these two only when the worlds were reset in the same step
    final_info: Any = None


class Batch:
    """`num_worlds` worlds of one task. With `autoreset=None` an ended episode simply goes on.

    Threads that share a batch take turns.
    """

    def __init__(
        self,
        task: Any,
        num_worlds: int,
        autoreset: AutoresetMode | None,
        *,
        engine: str | None = None,
        workers: int | None = None,
        integrator: str | None = None,
        obs_type: str = "state",
        observation_width: int | None = None,
        observation_height: int | None = None,
        observation_noise: float | None = None,
        action_delay: int | tuple[int, int] | None = None,
        pin: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        self.task = task = building.make_task(find_task(task), fields, KEYWORDS)
        self.num_worlds, self.autoreset = building.whole_number("num_envs", num_worlds, 1), autoreset
        self.max_steps = task.max_steps or NO_LIMIT
        size = check_size(
            *(
                own if given is None else given
                for given, own in zip((observation_width, observation_height), task.image_size)
            )
        )
        noise = number(
            task, task.observation_noise if observation_noise is None else observation_noise, "observation_noise"
        )
        if noise < 0:
            raise ValueError(f"observation_noise must be 0 or more, not {noise}")
        delay = building.delay_range("action_delay", task.action_delay if action_delay is None else action_delay)
        self.world = world = TaskWorld(task)
        self.fields = world.fields
        with self.fields.building():
            for setting in _SETTINGS:  # a task may have made any of these a field
                getattr(task, setting)
            declared = task.observations_for(obs_type)
            building.load_world(task, world)
        choose_integrator(world, integrator)
        bridge = building.physics_for(world)
        engine = building.choose_engine(task, engine)
        building.refuse_if_too_large(world, bridge, engine, num_worlds, 4 * size[0] * size[1] * has_picture(declared))
        world.replicate(num_worlds)
        self.physics = bridge(world, task.gravity, engine, workers, task.substeps)
        self._simulation = self.physics.simulation
        self._renderers: dict[Any, SceneRenderer] = {}
        self.streams, self.steps = Streams(num_worlds), np.zeros(num_worlds, np.int64)
        self._ended, self._ready = np.zeros(num_worlds, bool), np.zeros(num_worlds, bool)
        self._waiting, self._blown = NO_WORLDS, list[BlowUpError]()
        self._all_ready = self.closed = False
        self.always_summarize = False  # whether resets, and steps that end nothing, give a summary of every world
        self.divergences, self._lock = Divergences(num_worlds), threading.RLock()
        self._has_update, self._has_info = (
            getattr(type(task), hook) is not getattr(Task, hook) for hook in ("update", "info")
        )
        world.insert_resource(self.physics)
        world.schedule.add(Phase.POST_UPDATE, self._tick_physics, None, first=True)
        world.start(self.physics, self.streams, self.steps)
        try:
            self._push_scene()
            with self.fields.building():
                self.actors = world.actors = Actors(world, delay)
            self.parameters = Parameters(world)
            self.parameters.pins = self.parameters.checked(pin)
            self._simulation.push()
            with self.fields.building():
                self.observer = Observer(world, declared, size, self.renderer, noise, self._draw_noise)
            self.scorer = Scorer(world, self.steps)
            self.fields.refuse_varying_the_built_in()
            self._simulation.contacts.duration = task.dt * task.frame_skip
            state = State(world.store, self._simulation, self._episode_variables(), task.persistent)
            self._rollback, self._codec = Rollback(state), SnapshotCodec(task, state)
            self._rehearse()
        except BaseException:
            self.close()
            raise

    def _episode_variables(self) -> list[Variable]:
        zeroed = {"steps": self.steps, "ended": self._ended, "reward_totals": self.scorer.totals}
        zeroed |= {f"delayed_actions/{index}": actor.queue for index, actor in enumerate(self.actors.each)}
        kept = {"random": self.streams.state, "parameters": self.parameters.factors}
        newer = {f"memory/{name}": array for name, array in self.world.memories.items()}
        for index, actor in enumerate(self.actors.each):
            newer |= {f"actions/{index}": actor.latest, f"previous_actions/{index}": actor.before}
        if self.actors.delays is not None:
            zeroed["action_delay"] = self.actors.delays
        return [
            *(Variable(name, array, Start.ZERO, optional=True) for name, array in newer.items()),
            *(Variable(name, array, Start.ZERO) for name, array in zeroed.items()),
            *(Variable(name, array, Start.KEPT) for name, array in kept.items()),
        ]

    def _save_before_replacing(self, worlds: np.ndarray) -> None:
        try:
            self._simulation.push()
        except PhysicsError:  # a bad write, which does no harm if it is in these worlds
            self._ready[worlds] = self._all_ready = False
            self._rollback.restart(worlds)
            self._simulation.push()
        self._rollback.save()

    def _push_scene(self) -> None:
        try:
            self._simulation.push()
        except PhysicsError as error:
            source = building.scene_source(self.task) if isinstance(self.task.scene, str) else type(self.task).__name__
            raise PhysicsError(f"{source}: {error}") from None

    def _rehearse(self) -> None:
        """Run the hooks once on a first episode, so that their mistakes surface in `make`."""
        seeds, world = self.streams.state.copy(), self.world
        self.streams.state[:] = 0
        view = self._restart(world.indices[:2], {})
        self.observer.read(view)
        self.scorer.info(view)
        self.scorer.summary(view)
        self._rollback.forget(view.indices)
        self._rollback.restart(view.indices)
        self.streams.state[:] = seeds

    def _draw_noise(self, worlds: np.ndarray, count: int) -> np.ndarray:
        return self.streams.draw(worlds, count, True, self.steps)

    def _tick_physics(self, world: TaskWorld, dt: float) -> None:
        try:
            self._simulation.tick(world, dt)
        except BlowUpError as error:  # raised once the step is over, so that the other worlds lose nothing
            self._blown.append(error)

    def renderer(self, camera: Any = None) -> SceneRenderer:
        if camera not in self._renderers:
            self._renderers[camera] = SceneRenderer(self._simulation.sync, camera or self.task.camera)
        return self._renderers[camera]

    # Episodes

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
        worlds: Any = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Restart some worlds, or all. Returns every world's observation, and the restarted ones' info."""
        with self._lock:
            return self._reset(seed, dict(options or {}), self.select(worlds))

    def _reset(self, seed: Any, options: dict[str, Any], worlds: np.ndarray) -> tuple[Any, dict[str, Any]]:
        self._require_open()
        seeded, seeds = self._seeds(seed, worlds)
        pins = self.parameters.checked(options.get("pin"))
        episode = building.whole_number("episode", options.get("episode", 0), 0)
        state = self.streams.state
        self._save_before_replacing(worlds)
        try:
            state[worlds, EPISODE] += self._ready[worlds]
            self.streams.refresh(worlds)
            state[seeded, SEED], state[seeded, EPISODE] = seeds, episode
            self._rollback.forget(seeded)
            view = self._restart(worlds, given := Options(options), pins)
            for name in sorted(given.unread & self.fields.nominal.keys() - {"pin", "episode", "reset_mask"}):
                raise ValueError(
                    f'"{name}" is a field of the task, whose reset reads no such option; use set_fields({name}=...)'
                )
            observation, info = self.observer.read(self.world), self.scorer.info(view)
            result = observation, info | self._summary(view) if self.always_summarize else info
            self._mark_ready(worlds)
            self.streams.seeded[seeded] = True
        except BaseException:
            self._undo()
            raise
        return result

    def _seeds(self, seed: Any, worlds: np.ndarray) -> tuple[np.ndarray, Any]:
        if seed is None:
            return NO_WORLDS, 0
        if not isinstance(seed, Sequence | np.ndarray) or isinstance(seed, str):
            if as_seed(seed) + self.num_worlds < 2**63 and as_seed(seed) == seed:
                return worlds, worlds + int(seed)
            seed = [int(seed) + world for world in range(self.num_worlds)]
        if len(seed) != self.num_worlds:
            raise ValueError(f"give one seed, or one for each of {self.num_worlds} worlds, not {len(seed)}")
        seeded = [world for world in worlds.tolist() if seed[world] is not None]
        return np.array(seeded, np.int64), np.array([as_seed(seed[world]) for world in seeded], np.uint64)

    def _restart(self, worlds: np.ndarray, options: dict[str, Any], pins: Any = None) -> TaskWorld:
        simulation, view = self._simulation, self.world[worlds]
        self._rollback.restart(worlds)
        self.streams.state[worlds, DRAWN] = 0
        simulation.push()
        simulation.sync.restarting, view.options = worlds, options
        self.parameters.draw(view, pins or {})
        self.actors.draw_delays(view)
        self.task.reset(view, view.rng)
        simulation.push()
        simulation.sync.restarting = None
        return view

    def _next_episode(self, worlds: np.ndarray) -> TaskWorld:
        self.streams.state[worlds, EPISODE] += np.uint64(1)
        return self._restart(worlds, {})

    def _mark_ready(self, worlds: np.ndarray) -> None:
        self._set_waiting(np.flatnonzero(self._ended))
        self._ready[worlds] = True
        self._all_ready = False not in self._ready  # unlike `all()`, it runs no Python for Ctrl-C to land in

    def _undo(self) -> None:
        self._rollback.undo()
        self._set_waiting(np.flatnonzero(self._ended))

    def _set_waiting(self, worlds: np.ndarray) -> None:
        """Note the worlds whose episodes are over. If the next step is to reset them, it ignores their results."""
        self._waiting = worlds if self.autoreset not in (None, _SAME_STEP) else NO_WORLDS
        if self.autoreset is _NEXT_STEP:
            self.world.store.ignored[:] = self._ended

    def step(self, action: Any, single: bool = False) -> Step:
        """One step of every world. If it fails, it did not happen; only a blow-up lets the other worlds go on.

        Where worlds reset by themselves, one that blows up is truncated instead, with no reward for the step.
        """
        with self._lock:
            return self._step(action, single)

    def _step(self, action: Any, single: bool) -> Step:
        if not self._all_ready or (len(self._waiting) and self.autoreset is not _NEXT_STEP):
            raise self._not_ready()
        self.actors.read(action, single)
        self._simulation.push()
        self._rollback.save()
        try:
            step = self._advance()
            if len(step.ended) or len(self._waiting):
                self._ended[step.ended] = self.autoreset is not _SAME_STEP
                self._set_waiting(step.ended)
                self.divergences.record(step.ended, step.summary.get("diverged"))
        except BaseException:
            self._blown.clear()
            self._undo()
            raise
        if self._blown:
            raise self._blow_up()
        return step

    def _advance(self) -> Step:
        task, world, simulation = self.task, self.world, self._simulation
        np.add(self.steps, _ONE, self.steps)
        ticks, dt = (1, task.dt * task.frame_skip) if task.single_tick else (task.frame_skip, task.dt)
        for tick in range(ticks):
            self.actors.apply(tick == 0, self.steps)
            simulation.continuing = tick > 0
            self.fields.call(world.schedule.run, world, dt)
        if simulation.continuing:
            simulation.continuing = False
            simulation.emit(whole_step=True)
        if world.memories:
            world.time_flights(simulation.contacts.duration)
        if self._has_update:
            task.update(world)
        diverged = self._take_diverged() if self._blown and self.autoreset in (_NEXT_STEP, _SAME_STEP) else None
        reward, terminated, truncated, ended = self.scorer.score(self.max_steps, diverged)
        if len(self._waiting):
            self._rollback.rewind(self._waiting)  # this step was not theirs
            self._next_episode(self._waiting)
        observation, info = self.observer.read(world), self.scorer.info(world) if self._has_info else {}
        if not len(ended):
            summary = self._summary(world) if self.always_summarize else {}
            return Step(observation, reward, terminated, truncated, info, ended, summary)
        summary = self._summary(world[ended])
        if diverged is not None:
            summary["diverged"] = np.isin(ended, diverged)
            if "is_success" in summary:
                put(summary["is_success"], summary["diverged"], False)
        if self.autoreset is not _SAME_STEP:
            return Step(observation, reward, terminated, truncated, info, ended, summary)
        finals, view = (take(observation, ended), take(info, ended)), self._next_episode(ended)
        put(observation, ended, self.observer.read(view))
        put(info, ended, self.scorer.info(view) if info else {})
        return Step(observation, reward, terminated, truncated, info, ended, summary, *finals)

    def _summary(self, view: TaskWorld) -> dict[str, Any]:
        summary = self.scorer.summary(view)
        if self.parameters.names:
            summary["parameters"] = self.parameters.of(view.indices)
        return summary

    def _take_blown(self) -> tuple[BlowUpError, list[int]]:
        """The step's first blow-up, and every world that had one."""
        errors, self._blown = self._blown, []
        return errors[0], sorted({world for error in errors for world in error.worlds})

    def _take_diverged(self) -> np.ndarray:
        error, worlds = self._take_blown()
        self.divergences.warn(error)
        return np.array(worlds)

    def _blow_up(self) -> BlowUpError:
        error, worlds = self._take_blown()
        self._ready[worlds] = self._all_ready = False
        return BlowUpError(f"{error}. Reset world(s) {worlds} to go on; the others took their step", tuple(worlds))

    def _not_ready(self) -> Exception:
        self._require_open()
        if not self._ready.any():
            return ResetNeeded("call reset() before step()")
        world = self._ready.argmin() if not self._all_ready else self._waiting[0]
        return ResetNeeded(
            f'world {world} needs a reset before the next step; use reset(options={{"reset_mask": mask}})'
        )

    def _require_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError("this env is closed; make a new one")

    def select(self, worlds: Any) -> np.ndarray:
        return self.world.indices if worlds is None else self.world[worlds].indices

    def set_fields(self, fields: Mapping[str, Any]) -> None:
        """Change some of the task's fields. If one is refused, none changes."""
        with self._lock:
            task = self.task
            now = {each.name: getattr(task, each.name) for each in dataclasses.fields(task) if each.init}
            like = building.make_task(type(task), now | dict(fields), ())
            try:
                self.parameters.follow(like)
                self.fields.change(like)
            finally:
                self.parameters.follow(task)

    # Snapshots

    def get_state(self, worlds: Any = None) -> Snapshot:
        with self._lock:
            self._require_open()
            worlds = self.select(worlds)
            if not self._ready[worlds].all():
                raise ResetNeeded("call reset() before get_state()")
            return self._codec.capture(worlds)

    def set_state(self, snapshot: Snapshot, worlds: Any = None) -> Any:
        """Returns every world's observation."""
        with self._lock:
            self._require_open()
            worlds = self.select(worlds)
            arrays = self._codec.decode(snapshot, len(worlds))
            self._save_before_replacing(worlds)
            try:
                self._codec.restore(arrays, worlds)
                self._mark_ready(worlds)
                self.streams.seeded[worlds] = True
            except BaseException:
                self._undo()
                raise
            return self.observer.read(self.world)

    def draw(self, worlds: Any, width: int, height: int) -> np.ndarray:
        """Pictures of some worlds from the task's camera."""
        with self._lock:
            return self.renderer().draw(self.select(worlds), width, height)

    @property
    def started(self) -> bool:
        return self._all_ready

    def close(self) -> None:
        with self._lock:
            self.closed, self._all_ready = True, False
            self.physics.disconnect()
            for renderer in self._renderers.values():
                renderer.close()


KEYWORDS = [
    *(name for name, each in inspect.signature(Batch).parameters.items() if each.kind is each.KEYWORD_ONLY),
    "render_mode",
    "max_episode_steps",
    "autoreset_mode",
]
