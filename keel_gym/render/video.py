"""Grids of pictures, and writing them as PNG, GIF or MP4."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keel_gym.errors import require
from keel_gym.files import PathLike, atomic_path

_GIF_TICK_MS, _GIF_MAX_FPS = 10, 25


def tile(pictures: Sequence[np.ndarray] | np.ndarray, columns: int | None = None) -> np.ndarray:
    """Pictures of one size in a grid, with a hairline between them."""
    count, (height, width, _) = len(pictures), pictures[0].shape
    columns = columns or math.ceil(math.sqrt(count))
    grid = np.full((math.ceil(count / columns) * height, columns * width, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        grid[row * height : (row + 1) * height, column * width : (column + 1) * width] = picture
    grid[height::height] = grid[:, width::width] = 255
    return grid


def write_picture(path: PathLike, picture: np.ndarray, overwrite: bool = False) -> None:
    if Path(path).suffix.lower() != ".png":
        raise ValueError(f"{path}: a picture's name must end in .png")
    with atomic_path(path, overwrite) as draft:
        require("PIL.Image", "Writing .png", "video").fromarray(picture).save(draft, "PNG")


def write_video(path: PathLike, frames: Iterable[np.ndarray], fps: float, overwrite: bool = False) -> None:
    """The path is checked before the first frame is asked for."""
    kind = Path(path).suffix.lower()
    if kind not in (".gif", ".mp4"):
        raise ValueError(f"{path}: a video's name must end in .gif or .mp4")
    library = require("PIL.Image" if kind == ".gif" else "imageio_ffmpeg", f"Writing {kind}", "video")
    with atomic_path(path, overwrite) as draft:
        if kind == ".gif":
            # Players slow down GIFs that are too fast, so drop frames to keep real time.
            every = math.ceil(fps / _GIF_MAX_FPS)
            pictures = [
                library.fromarray(frame).quantize(method=library.Quantize.MAXCOVERAGE, dither=library.Dither.NONE)
                for index, frame in enumerate(frames)
                if index % every == 0
            ]
            duration = _GIF_TICK_MS * round(1000 * every / fps / _GIF_TICK_MS)
            pictures[0].save(draft, "GIF", save_all=True, append_images=pictures[1:], duration=duration, loop=0)
            return
        writer = None
        try:
            for frame in frames:
                even = np.pad(frame, ((0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)), "edge")
                if writer is None:
                    writer = library.write_frames(str(draft), even.shape[1::-1], fps=fps, macro_block_size=2)
                    writer.send(None)
                writer.send(even)
        finally:
            if writer is not None:
                writer.close()
