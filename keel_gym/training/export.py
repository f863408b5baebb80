"""A run's policy as an ONNX graph, from raw observations to actions."""

import json
import logging
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from keel_gym.core.acting import choices_of
from keel_gym.errors import require
from keel_gym.files import PathLike, atomic_path
from keel_gym.training.hyperparameters import ACTIVATIONS
from keel_gym.training.policy import CLIP, TrainedPolicy, load_policy
from keel_gym.training.run import Settings

if not TYPE_CHECKING:
    for _library in ("stable_baselines3", "onnxscript"):
        require(_library, "Exporting a policy", "onnx")
import torch
from stable_baselines3.common.preprocessing import is_image_space

VERSION = 1


def _tensor(array: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(array, np.float32))


class _Sb3Network(torch.nn.Module):
    """From normalised observations to the means, or the scores, that the deterministic action comes from."""

    def __init__(self, policy: Any, algorithm: str) -> None:
        super().__init__()
        self.policy, self.algorithm = policy, algorithm

    def forward(self, seen: Any) -> torch.Tensor:
        if self.algorithm == "DQN":
            return self.policy.q_net(seen)
        if self.algorithm == "SAC":
            return self.policy.actor.get_action_dist_params(seen)[0]
        features = self.policy.extract_features(seen)
        own = features if self.policy.share_features_extractor else features[0]
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(own))


class _SbxNetwork(torch.nn.Module):
    """The same, from the weights of SBX's dense layers."""

    def __init__(self, policy: Any, algorithm: str) -> None:
        import jax.nn

        super().__init__()
        module, state = (policy.qf, policy.qf_state) if algorithm == "DQN" else (policy.actor, policy.actor_state)
        weights = {name: each for name, each in state.params["params"].items() if name != "log_std"}
        activation = next((ours for name, ours in ACTIVATIONS.items() if _same(getattr(jax.nn, name), module)), None)
        if activation is None or not all(name.startswith("Dense_") for name in weights):
            raise ValueError(f"of SBX's networks, only dense ones with {', '.join(ACTIVATIONS)} can be exported")
        layers: list[torch.nn.Module] = []
        for index in range(len(weights) - (algorithm == "SAC")):  # whose last layer gives the deviations
            kernel, bias = (_tensor(weights[f"Dense_{index}"][name]) for name in ("kernel", "bias"))
            layers += [dense := torch.nn.Linear(*kernel.shape), getattr(torch.nn, activation)()]
            dense.weight.data, dense.bias.data = kernel.T.contiguous(), bias
        self.layers = torch.nn.Sequential(*layers[:-1])

    def forward(self, seen: Any) -> torch.Tensor:
        return self.layers(torch.cat(list(seen.values()), 1) if isinstance(seen, dict) else seen)


def _same(activation: Any, module: Any) -> bool:
    """By value, since a function does not keep its identity through a checkpoint."""
    probe = np.linspace(-3, 3, 13)
    return np.allclose(activation(probe), module.activation_fn(probe))


class _Graph(torch.nn.Module):
    def __init__(self, policy: TrainedPolicy, settings: Settings) -> None:
        super().__init__()
        model = policy.model
        self.network = (_SbxNetwork if settings.learner == "sbx" else _Sb3Network)(model.policy, settings.algorithm)
        self.scales = {key: (_tensor(mean), _tensor(deviation)) for key, (mean, deviation) in policy.scales.items()}
        observed = model.observation_space
        self.inputs: Any = dict(observed) if isinstance(observed, spaces.Dict) else {"": observed}
        self.space, self.squashed = model.action_space, model.policy.squash_output
        self.start = torch.tensor(getattr(policy.layout.get("action_space"), "start", 0))
        self.one_logit_a_bit = settings.learner == "sb3" and isinstance(self.space, spaces.MultiBinary)
        if isinstance(self.space, spaces.Box):
            self.low, self.high = _tensor(self.space.low), _tensor(self.space.high)

    def examples(self) -> tuple[torch.Tensor, ...]:
        """Pictures come as the env gives them, with their channels last."""
        return tuple(
            torch.zeros(2, *each.shape[1:], each.shape[0], dtype=torch.uint8)
            if is_image_space(each)
            else torch.zeros(2, *each.shape)
            for each in self.inputs.values()
        )

    def forward(self, *observations: torch.Tensor) -> torch.Tensor:
        seen = {}
        for (key, space), values in zip(self.inputs.items(), observations):
            if key in self.scales:
                values = ((values - self.scales[key][0]) / self.scales[key][1]).clamp(-CLIP, CLIP)
            seen[key] = values.movedim(-1, 1) if is_image_space(space) else values
        scores = self.network(seen.get("", seen))
        if isinstance(self.space, spaces.Box):
            actions = self.low + (scores.tanh() + 1) / 2 * (self.high - self.low) if self.squashed else scores
            return torch.minimum(torch.maximum(actions, self.low), self.high)
        if self.one_logit_a_bit:
            return (scores > 0).long()
        choices = [each.argmax(1) for each in scores.split(choices_of(self.space)[1].tolist(), 1)]
        return (torch.stack(choices, 1) if self.space.shape else choices[0]) + self.start


def export(run: PathLike, out: PathLike, overwrite: bool = False) -> None:
    """Write a run's deterministic policy as ONNX, with its normalisation inside.

    The input "observation", or one input for each key of a `Dict`, takes a batch of raw observations: float32, or uint8
    for pictures. The output "action" is what `step` takes, but flat for a `Dict` of actions, as in `keel_gym.sb3`. The
    metadata's "keel_gym" entry is JSON with the columns' names and the seconds in a step.
    """
    settings, policy = Settings.read(run), load_policy(run)
    graph = _Graph(policy, settings).eval()
    examples, batch = graph.examples(), torch.export.Dim("batch")
    described = {name: each for name, each in policy.layout.items() if name not in ("agents", "action_space")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional libraries that it does without
    with atomic_path(out, overwrite) as draft, warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            graph, examples, input_names=[key or "observation" for key in graph.inputs], output_names=["action"],
            dynamic_shapes=(tuple({0: batch} for _ in examples),), verbose=False,
        )  # fmt: skip
        program.model.metadata_props["keel_gym"] = json.dumps({"version": VERSION, "task": settings.task} | described)
        program.save(draft, external_data=False)
