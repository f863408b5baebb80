"""Train a task with RLlib's PPO on a Ray cluster, each env runner holding one native batch."""

import argparse

import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--address", required=True, help='the cluster\'s, or "auto"')
parser.add_argument("--task", default="keel_gym:keel/FallingSphere-v0")
parser.add_argument("--engine", default="simd")
parser.add_argument("--runners", type=int, default=2)
parser.add_argument("--envs", type=int, default=128, help="worlds in each runner")
parser.add_argument("--iterations", type=int, default=30)
arguments = parser.parse_args()

ray.init(arguments.address)
algorithm = (
    PPOConfig()
    .environment(arguments.task, env_config={"engine": arguments.engine, "workers": 1})
    .env_runners(
        num_env_runners=arguments.runners,
        num_envs_per_env_runner=arguments.envs,
        gym_env_vectorize_mode="vector_entry_point",
        env_to_module_connector=lambda *_: MeanStdFilter(),
    )
    .training(train_batch_size_per_learner=8192, minibatch_size=1024, num_epochs=4, lr=3e-3, gamma=0.98, lambda_=0.95)
    .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], free_log_std=True, vf_share_layers=False))
    .build_algo()
)
for node, batch in algorithm.env_runner_group.foreach_env_runner(
    lambda runner: (ray.get_runtime_context().get_node_id()[:8], repr(runner.env.unwrapped)), local_env_runner=False
):
    print(f"node {node}: {batch}")
for _ in range(arguments.iterations):
    sampled = algorithm.train()["env_runners"]
    steps, mean_return = sampled["num_env_steps_sampled_lifetime"], sampled.get("episode_return_mean", float("nan"))
    print(f"{steps:,.0f} steps, return {mean_return:.2f}", flush=True)
algorithm.stop()
