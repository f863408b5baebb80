"""Rollouts as Minari datasets."""

import dataclasses
import warnings
from typing import Any

import gymnasium
import numpy as np

from keel_gym.core.observing import take
from keel_gym.errors import require
from keel_gym.rollouts import Rollout
from keel_gym.training.run import versions


def _joined(first: Any, rest: Any) -> Any:
    return (
        {key: _joined(first[key], rest[key]) for key in first} if type(first) is dict else np.concatenate([first, rest])
    )


def export(rollout: Rollout, dataset_id: str, **metadata: Any) -> Any:
    """Store a rollout's finished episodes as a new dataset. `metadata` is Minari's: author, description and so on.

    `env.reset(seed=..., options=...)` with an episode's metadata, and then its actions, replay it exactly.
    """
    minari = require("minari", "Exporting a dataset", "minari")
    buffer_class = require("minari.data_collector", "Exporting a dataset", "minari").EpisodeBuffer
    recipe, episodes = rollout.recipe, rollout.episodes
    if recipe is None or recipe["id"] is None or not isinstance(gymnasium.spec(recipe["id"]).kwargs["task"], str):
        raise ValueError("a dataset must be replayable: roll out an unwrapped batch of a one-agent task from a module")
    if not len(episodes["world"]):
        raise ValueError("this rollout finished no episode; run it for more steps")
    if minari.storage.get_dataset_path(dataset_id).exists():
        raise FileExistsError(f'the dataset "{dataset_id}" exists; raise its version, or call minari.delete_dataset')
    registered = gymnasium.spec(recipe["id"])
    spec = dataclasses.replace(
        registered, max_episode_steps=recipe["max_steps"], kwargs=registered.kwargs | recipe["keywords"]
    )
    buffers = []
    for row, (world, start, length) in enumerate(
        zip(*(episodes[key].tolist() for key in ("world", "start", "length")))
    ):
        span = slice(start, start + length), world
        pins = {name: episodes[name][row] for name in recipe["parameters"]}
        buffers.append(
            buffer_class(
                seed=rollout.seed + world,
                options={"episode": int(episodes["episode"][row])} | ({"pin": pins} if pins else {}),
                observations=_joined(
                    take(rollout.observations, (slice(start, start + 1), world)), take(rollout.next_observations, span)
                ),
                actions=take(rollout.actions, span),
                rewards=rollout.rewards[span],
                terminations=rollout.terminated[span],
                truncations=rollout.truncated[span],
            )
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`\w+` is set to None")
        # Minari compresses pictures as JPEG by default, which would not replay.
        dataset = minari.create_dataset_from_buffers(dataset_id, buffers, env=spec, jpeg_encoding=False, **metadata)
    dataset.storage.update_metadata({"keel_gym": {"version": 1, "versions": versions()}})
    return dataset
