"""The common suite, for each built-in task on each of its engines."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from lab import HAS_PYBULLET, needs_pybullet

import keel_gym as keel
from keel_gym import checks
from keel_gym.adapters.vector import KeelVectorEnv
from keel_gym.core.building import engines_for
from keel_gym.core.registry import tasks
from keel_gym.evaluation import evaluate

# The robots are slow to build, and have tests of their own.
OWN = [env_id for env_id, task in tasks.items() if env_id.startswith("keel/") and ".robots." not in task.__module__]
BUILT_IN = [env_id for env_id in OWN if HAS_PYBULLET or "Arm" not in env_id]
PAIRS = [
    (env_id, engine)
    for env_id in BUILT_IN
    for engine in engines_for(tasks[env_id])
    if HAS_PYBULLET or engine != "pybullet"
]
SOLO = [pair for pair in PAIRS if not tasks[pair[0]].agents]


@pytest.mark.parametrize(
    "env_id, engine, check", [(*pair, check) for pair in PAIRS for check in checks.checks_for(tasks[pair[0]])]
)
def test_common_suite(env_id, engine, check):
    check(env_id, engine=engine)


@pytest.mark.parametrize("env_id, engine", SOLO)
def test_long_episodes_in_a_wide_batch_on_two_workers(env_id, engine):
    count, steps = (5, 130) if engine == "pybullet" else (35, 200)
    checks.batch_is_its_singles(env_id, AutoresetMode.NEXT_STEP, count, steps, limit=150, workers=2, engine=engine)


@pytest.mark.parametrize("env_id, engine", SOLO)
def test_a_world_is_the_same_in_any_batch(env_id, engine):
    """Seed 40 is world 0 of one, the last of a full client or block, and one in the middle of a third worker."""
    runs = []
    for count, workers, world in ((1, 1, 0), (16, 1, 15), (37, 3, 29)):
        envs = gymnasium.make_vec(env_id, count, engine=engine, workers=workers, max_episode_steps=45)
        envs.reset(seed=40 - world)
        own = gymnasium.vector.utils.batch_space(envs.single_action_space, 1)
        own.seed(0)
        steps = []
        for _ in range(100):
            actions = envs.action_space.sample()
            actions[world] = own.sample()[0]
            observation, reward, *_ = envs.step(actions)
            parts = observation.values() if isinstance(observation, dict) else [observation]
            steps.append((*(part[world] for part in parts), reward[world]))
        envs.close()
        runs.append(tuple(steps))
    assert checks.difference(runs[0], runs[1]) is checks.difference(runs[0], runs[2]) is None


@pytest.mark.parametrize("env_id", [env_id for env_id in BUILT_IN if not tasks[env_id].agents])
def test_pixels(env_id):
    engine = engines_for(tasks[env_id])[-1]
    checks.batch_is_its_singles(env_id, AutoresetMode.SAME_STEP, 2, 5, limit=3, engine=engine, obs_type="pixels")
    checks.sb3_checker(env_id, engine=engine, obs_type="pixels")


@pytest.mark.parametrize(
    "name, least", [("FallingSphere", 0.95), ("BallBalance", 0.95), ("Lander", 0.9), ("Pong", 0.8)]
)
def test_baselines_succeed_where_chance_does_not(name, least):
    env_id = f"keel/{name}-v0"
    engine = engines_for(tasks[env_id])[-1]
    assert evaluate(env_id, "baseline", engine=engine)["success_rate"] >= least
    assert evaluate(env_id, "random", engine=engine)["success_rate"] < 0.1


def test_the_forage_baseline_beats_chance():
    scripted, random = (evaluate("keel/Forage-v0", policy)["mean_return"] for policy in ("baseline", "random"))
    assert scripted > 3 * random > 0


@needs_pybullet
@pytest.mark.parametrize("policy", ["random", lambda observation: np.zeros((len(observation), 2))])
def test_the_sphere_seldom_lands_by_itself(policy):
    assert evaluate("keel/FallingSphere-v0", policy, 60)["success_rate"] < 0.1


def test_push_t_follows_gym_pusht():
    env = gymnasium.make("keel/PushT-v0", obs_type="environment_state_agent_pos")
    angle = np.pi / 4
    on_goal = [50, 60, 256 - 45 * np.sin(angle), 256 - 45 * (1 - np.cos(angle)), angle]
    observation, _ = env.reset(options={"reset_to_state": on_goal})
    assert observation["environment_state"][:2] == pytest.approx([256 - 60 * np.cos(angle)] * 2)
    observation, reward, terminated, _, info = env.step(np.array([80.0, 60.0]))
    position, velocity = 50.0, 0.0
    for _ in range(10):
        velocity += (100 * (80 - position) - 20 * velocity) * 0.01
        position += velocity * 0.01
    assert observation["agent_pos"] == pytest.approx([position, 60])
    assert (reward, terminated, info["is_success"], info["coverage"]) == (1, True, True, pytest.approx(1))
    slid = np.add(on_goal, [0, 0, 10 * np.cos(angle), 10 * np.sin(angle), 0])
    assert env.reset(options={"reset_to_state": slid})[1]["coverage"] == pytest.approx((110 * 30 + 20 * 90) / 6300)


@pytest.mark.parametrize("name", ["Pong", "PongDuel", "Lander", "Forage", "PushT"])
def test_released_2d_tasks_keep_pymunk_and_others_take_simd(name):
    released = tasks[f"keel/{name}-v0"]
    assert engines_for(released) == ("pymunk", "simd")
    assert engines_for(type("Mine", (released,), {"engine": None})) == ("simd", "pymunk")


@pytest.mark.parametrize("name", ["Pong", "Lander"])
def test_2d_baselines_keep_their_success_across_engines(name):
    rates = [evaluate(f"keel/{name}-v0", "baseline", 200, engine=each)["success_rate"] for each in ("pymunk", "simd")]
    assert rates[0] == pytest.approx(rates[1], abs=0.05)


@pytest.mark.parametrize("engine", ["simd", "pymunk"])
@pytest.mark.parametrize("brick_type", [keel.BodyType.STATIC, keel.BodyType.DYNAMIC])
def test_a_bullet_never_passes_a_brick(engine, brick_type):
    """It covers 42 px in a tick, so the starts are spread over more than that."""

    class Range(keel.Task):
        gravity, actions = (0, 0), keel.Force("bullet")
        observations = keel.View("bullet", keel.Transform2D, "x", relative_to="brick")

        def setup(self, world):
            bullet = keel.RigidBody2D(mass=0.01), keel.Collider2D(radius=2)
            brick = keel.RigidBody2D(body_type=brick_type), keel.Collider2D(keel.ShapeType2D.BOX, 8, 400)
            world.spawn(keel.Transform2D(-100, 0), *bullet, name="bullet")
            world.spawn(keel.Transform2D(), *brick, name="brick")

        def reset(self, world, rng):
            angle = rng.uniform(-0.5, 0.5)
            world.set("bullet", keel.Transform2D, x=rng.uniform(-100, -10))
            world.physics.set_velocity("bullet", 2500 * np.cos(angle), 2500 * np.sin(angle))

        def reward(self, world):
            return {"hit": world.touched("bullet", "brick")}

    envs = KeelVectorEnv(task=Range, num_envs=500, engine=engine)
    envs.reset(seed=0)
    places, hits, *_ = zip(*(envs.step(np.zeros((500, 2))) for _ in range(8)))
    assert np.max(places) < 0 and np.any(hits, axis=0).all()
