import math
import os
import shutil
import subprocess

import gymnasium
import imageio.v3 as iio
import numpy as np
import pytest
from lab import Lab
from pytest import approx
from toys import variant

import keel_gym as keel
from keel_gym.renderer import setup_renderer_2d, setup_renderer_3d

RED = keel.Color(1, 0, 0)


def test_2d_shapes_cover_their_area_with_smooth_edges():
    lab = Lab("pymunk")
    renderer = setup_renderer_2d(lab.app, keel.Camera2D((0, 0), 80, 60, background=(0, 0, 0)))
    lab.body(-20, 15, RED, radius=5)
    box = lab.body(10, -10, keel.Color(0, 1, 0), half=(6, 3), angle=0.5)
    lab.world.spawn(lab.Transform(x=12), lab.collider(half=(6, 3)), keel.Part(box))
    lab.body(10, -10, keel.Color(0, 0, 1, layer=-1), radius=2)
    lab.body(0, 20, keel.Color(1, 1, 1, visible=False), radius=4)
    frame = renderer.frame()
    assert frame.sum(axis=(0, 1)) / 255 == approx([math.pi * 50**2, 240 * 60, 0], rel=0.002)
    assert frame[150, 200].tolist() == [255, 0, 0]
    assert len(np.unique(frame[..., 0])) > 20


def test_3d_light_shadow_and_floor():
    lab = Lab("simd")
    renderer = setup_renderer_3d(lab.app, keel.Camera3D((0, 10, 0), fov=2 * math.atan(0.3)))
    lab.floor()
    lab.body(0, 2, RED)
    frame = renderer.frame().astype(int)
    ball = frame[..., 0] > frame[..., 2] + 20
    assert ball.sum() == approx(math.pi * (1000 * math.tan(math.asin(0.5 / 8))) ** 2, rel=0.01)
    assert np.ptp(frame[ball][:, 0]) > 60
    assert frame[250, 550, 1] != frame[350, 550, 1] == frame[250, 650, 1]
    assert frame[190, 310, 1] < 0.7 * frame[390, 510, 1]


def test_depth_and_segmentation():
    seen = {}
    for kind in ("depth", "segmentation"):
        task = type("Above", (keel.core.registry.tasks["keel/FallingSphere-v0"],), {"camera": keel.Camera3D((0, 9, 0))})
        keel.register("test/Above-v0", task)
        env = gymnasium.make("test/Above-v0", engine="simd", obs_type=kind, observation_width=33, observation_height=21)
        seen[kind] = env.reset(seed=0)[0]
        assert env.observation_space.contains(seen[kind])
    assert seen["depth"][[10, 10], [16, 22], 0] == approx([3.5, 8.9], abs=0.11)
    assert seen["segmentation"][10, 16, 0] == env.unwrapped.world.entity("ball")


@pytest.mark.parametrize("env_id, make", [("keel/Lander-v0", {}), ("keel/Hopper-v0", {"engine": "simd"})])
def test_record_video_single_and_vector(tmp_path, env_id, make):
    make = {"render_mode": "rgb_array", "visualization_width": 96, **make}
    single = gymnasium.wrappers.RecordVideo(gymnasium.make(env_id, **make), str(tmp_path / "a"))
    batch = gymnasium.wrappers.vector.RecordVideo(gymnasium.make_vec(env_id, 4, **make), str(tmp_path / "b"))
    for env in (single, batch):
        env.reset(seed=0)
        frame = env.render()
        for _ in range(3):
            env.step(env.action_space.sample())
        env.close()
    assert type(frame) is tuple
    assert [iio.imread(path).shape[2] for path in sorted(tmp_path.glob("*/*.mp4"))] == [96, 192]


def test_a_window_without_a_display_is_a_clear_error(python):
    done = python(
        """
        import os
        for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
            os.environ.pop(name, None)
        import gymnasium, keel_gym
        try:
            gymnasium.make("keel/Pong-v0", render_mode="human").reset()
        except RuntimeError as error:
            print(error)
        """
    )
    assert "no display" in done.stdout
    with pytest.raises(ValueError, match="for 3D tasks"):
        gymnasium.make(variant(), obs_type="depth")


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    reader, writer = os.pipe()
    with subprocess.Popen(
        ["Xvfb", "-displayfd", str(writer), "-nolisten", "tcp"], pass_fds=[writer], stderr=subprocess.DEVNULL
    ) as server:
        yield ":" + os.read(reader, 9).decode().strip()
        server.terminate()
    os.close(reader)
    os.close(writer)


def test_real_key_presses_reach_an_app_and_play(python, display):
    done = python(
        """
        import subprocess
        import keel_gym as keel
        from keel_gym.cli import main
        from keel_gym.renderer import setup_renderer_2d

        def keys(commands):  # with no window manager, keys go to the window under the pointer
            return subprocess.Popen(["xdotool", *commands.split()])

        app, held, typists = keel.App(), [], []
        setup_renderer_2d(app)

        @app.system(keel.Phase.UPDATE)
        def listen(world, dt):
            held.append(app.input.is_key_down(keel.KEY_W))
            if len(held) == 10:
                typists.append(keys("sleep 0.2 keydown w sleep 0.3 keyup w sleep 0.5 key Escape"))
            if app.input.is_key_pressed(keel.KEY_ESCAPE):
                app.quit()

        app.run()
        print(held[0], any(held), held[-1], flush=True)
        typists.append(keys("key Up sleep 0.3 key Escape " * 200))
        print(main(["play", "keel/Pong-v0"]))
        for typist in typists:
            typist.kill()
        """,
        timeout=90,
        DISPLAY=display,
    )
    assert done.stdout.startswith("False True False\nkeys: UP=[1]")
    assert done.stdout.endswith("0\n")
