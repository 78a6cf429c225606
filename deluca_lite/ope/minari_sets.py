"""Minari's data sets, read by Minari itself."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from deluca_lite.core import spaces
from deluca_lite.core.rows import take
from deluca_lite.ope.columns import assemble
from deluca_lite.ope.log import Log, Origin

_INFOS = {"action_prob": "prob", "action_logp": "log_prob"}
_NAMES = {"obs": "observations", "next_obs": "observations", "action": "actions"}
_NAMES |= {"reward": "rewards"} | {field: name for name, field in _INFOS.items()}


def find(folder: Path) -> Path | None:
    """The folder that holds a data set's files: the given one, or `data` in it."""
    return next((f for f in (folder / "data", folder) if (f / "metadata.json").is_file()), None)


def read(folder: Path, source: str) -> Log:
    try:
        import minari
        from minari.dataset.minari_storage import MinariStorage

        # For a data set without them Minari would make the env, and import what the file names.
        if (
            not {"observation_space", "action_space"}
            <= MinariStorage.read_raw_metadata(folder).keys()
        ):
            raise ValueError("its metadata lacks the observation space or the action space")
        dataset = minari.MinariDataset(folder)
        for space in (dataset.observation_space, dataset.action_space):
            spaces.example(space)  # refuses text and graphs
        episodes = [_columns(episode) for episode in dataset.iterate_episodes()]
        if not episodes:
            raise ValueError("it holds no episodes")
        columns = jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)
    except ImportError as error:
        raise ImportError(
            f"{source} is a Minari data set: pip install 'deluca_lite[minari]' ({error})"
        ) from None
    except (AssertionError, AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"{source} cannot be read as a Minari data set: {error}") from None
    columns |= {
        "observation_space": dataset.observation_space,
        "action_space": dataset.action_space,
    }
    present = {field: name for field, name in _NAMES.items() if field in columns}
    return assemble(columns, Origin(source, None, present))


def _columns(episode: Any) -> dict[str, Any]:
    count = len(episode.rewards)
    columns = {
        "obs": take(episode.observations, slice(-1)),
        "next_obs": take(episode.observations, slice(1, None)),
        "action": episode.actions,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
        "episode": np.full(count, episode.id),
    }
    for name, field in _INFOS.items():
        if name in (episode.infos or {}):
            values = episode.infos[name]
            columns[field] = values[1:] if len(values) == count + 1 else values  # reset's is first
    for field, values in columns.items():
        if any(len(leaf) != count for leaf in jax.tree.leaves(values)):
            raise ValueError(
                f"in episode {episode.id}, the column {_NAMES.get(field, field)!r} does not have "
                f"a value for each of the {count} rewards"
            )
    return columns
