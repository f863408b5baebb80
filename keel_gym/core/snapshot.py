"""Snapshots: the whole state of some worlds, and its file format."""

import json
import zipfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib import recfunctions

from keel_gym.errors import SnapshotError
from keel_gym.files import PathLike, atomic_path

VERSION = 2
MAX_BYTES = 4 * 2**30


def _from_version_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Its engines' memory is of no use to today's, and its contacts were by body."""
    kept = {key: array for key, array in arrays.items() if not key.startswith(("engine/", "physics/orientation"))}
    kept["physics/changes"] = kept.pop("physics/newborn")
    kept["physics/motion"] = recfunctions.rename_fields(kept["physics/motion"], {"spin": "angular_velocity"})
    old = kept["contacts/entries"]
    fields = [(name, np.int32 if name == "flags" else old.dtype[name]) for name in old.dtype.names or ()]
    entries = kept["contacts/entries"] = np.zeros(old.shape, [*fields, ("shape_a", np.int32), ("shape_b", np.int32)])
    for name in entries.dtype.names or ():
        entries[name] = old[name.replace("shape", "slot")]
    return kept


@dataclass(frozen=True, eq=False)
class Snapshot:
    """From `get_state`. Every array has the world axis first; `snapshot[selection]` picks worlds."""

    task: str
    engine: str
    layout: str  # a hash of the entities' names and components
    arrays: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.arrays["steps"])

    def __getitem__(self, selection: Any) -> Self:
        worlds = np.atleast_1d(np.arange(len(self))[selection])
        return type(self)(self.task, self.engine, self.layout, {key: each[worlds] for key, each in self.arrays.items()})

    def __repr__(self) -> str:
        return f"Snapshot({len(self)} world(s) of {self.task} on {self.engine})"

    def save(self, path: PathLike) -> None:
        """Write a NumPy archive, replacing `path` only once it is whole."""
        if sum(each.nbytes for each in self.arrays.values()) > MAX_BYTES - 2**20:
            raise SnapshotError(f"{path}: a snapshot file holds at most {MAX_BYTES // 2**30} GB; save it in slices")
        header = {"version": VERSION, "task": self.task, "engine": self.engine, "layout": self.layout}
        arrays: dict[str, Any] = {"header": np.array(json.dumps(header)), **self.arrays}
        with atomic_path(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a saved snapshot. The file holds only numbers and text, so nothing in it can run."""
        with open(path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                        raise ValueError(f"it holds more than {MAX_BYTES // 2**30} GB")
                    if archive.testzip() is not None:
                        raise ValueError("a checksum fails")
                    arrays = {
                        name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                        for name in archive.namelist()
                    }
                header = json.loads(arrays.pop("header").item())
                newer = header["version"] > VERSION
                if not newer:
                    arrays = _from_version_1(arrays) if header["version"] == 1 else arrays
                    snapshot = cls(str(header["task"]), str(header["engine"]), str(header["layout"]), arrays)
                    if {len(each) for each in arrays.values()} != {len(snapshot)}:
                        raise ValueError("its arrays differ in length")
            except Exception as error:  # zip, zlib and numpy each have their own
                raise SnapshotError(
                    f"{path} is damaged, or is no snapshot ({type(error).__name__}: {error})"
                ) from error
        if newer:
            raise SnapshotError(
                f"{path}: version {header['version']} is newer than this keel_gym reads; upgrade keel_gym"
            )
        return snapshot
