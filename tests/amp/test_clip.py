import dataclasses
import json

import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.amp import Clip, pose_error, read_clip
from mjx_gauge.amp.retargeting import retarget_clip
from mjx_gauge.world.robot import load_robot

GO2 = load_robot("go2")
FRAME = [0, 0, 0.3, 0, 0, 0, 1, *[0, 0.9, -1.8] * 4]


def test_a_saved_clip_round_trips_and_is_not_overwritten(make_trot, tmp_path):
    clip, path = dataclasses.replace(make_trot(), command=(0.6, 0, 0.5)), tmp_path / "trot.txt"
    clip.save(path)
    loaded = read_clip(path)
    np.testing.assert_allclose(loaded.frames, clip.frames, atol=1e-6)
    assert (loaded.frame_duration, loaded.robot, loaded.command, loaded.loops) == (0.02, "go2", (0.6, 0, 0.5), False)
    with pytest.raises(InputError, match="already exists"):
        clip.save(path)
    with pytest.raises(InputError, match="records the leg order FR FL RR RL"):
        read_clip(path, "FL FR RL RR")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_clip_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = json.dumps({"FrameDuration": 0.02, "LoopMode": "wrap", "Frames": [FRAME] * 2}, indent=1)
    (tmp_path / "clip.txt").write_text(text, encoding, newline="\r\n")
    clip = read_clip(tmp_path / "clip.txt")
    assert clip.frames.tolist() == [FRAME] * 2 and clip.loops


def test_null_keys_and_whitespace_in_loop_mode_are_ignored(tmp_path):
    content = {"FrameDuration": 0.02, "Frames": [FRAME] * 2, "LoopMode": "Wrap ", "Robot": None, "Command": None}
    (tmp_path / "clip.txt").write_text(json.dumps(content))
    clip = read_clip(tmp_path / "clip.txt")
    assert (clip.loops, clip.robot, clip.command) == (True, None, None)


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "should be a mapping"), ('{"Frames": []}', "lacks FrameDuration")]
)
def test_a_clip_without_its_required_keys_is_rejected(tmp_path, text, message):
    (tmp_path / "clip.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_clip(tmp_path / "clip.txt")


def test_velocities_are_in_the_roots_frame(make_trot):
    np.testing.assert_allclose(make_trot().frames[:, 31:37], [[0.6, 0.003, 0, 0, 0, 0.5]] * 101, atol=1e-4)
    assert retarget_clip(make_trot(), GO2).velocity == (0.6, 0, 0.5)


def test_the_leg_order_is_used_and_checked_against_the_feet(make_trot):
    frames = make_trot().frames.copy()
    frames[:, 7:31] = frames[:, 7:31].reshape(-1, 4, 2, 3)[:, :, ::-1].reshape(-1, 24)
    assert pose_error(Clip(frames, 0.02, leg_order="fl,fr,rl,rr"), make_trot()) < 1e-6
    with pytest.raises(InputError, match="--leg-order FL FR RL RR"):
        retarget_clip(Clip(frames, 0.02), GO2)


def test_the_mapping_is_always_stated(make_trot):
    assert "this build" in retarget_clip(make_trot(), GO2).mapping
    assert "this build" in retarget_clip(make_trot("go1"), load_robot("go1")).mapping
    assert "ANOTHER BUILD" in retarget_clip(make_trot("go1"), GO2).mapping
    assert "cannot be checked" in retarget_clip(Clip(make_trot().frames[:, :19], 0.02), GO2).mapping


@pytest.mark.parametrize(
    ("columns", "factor", "message"), [(slice(9, 19, 3), -1, "calf_joint is outside"), (slice(19, 31), 1.5, "feet lie")]
)
def test_a_clip_of_a_dissimilar_robot_is_rejected(make_trot, columns, factor, message):
    frames = make_trot().frames.copy()
    frames[:, columns] *= factor
    with pytest.raises(InputError, match=message):
        retarget_clip(Clip(frames, 0.02), GO2)


def test_braces_in_a_clip_name_stay_text_in_the_error(make_trot):
    frames = make_trot().frames.copy()
    frames[:, 9:19:3] *= -1
    with pytest.raises(InputError, match=r"^\{run\}/trot\.txt does not fit the go2: .*calf_joint is outside"):
        retarget_clip(Clip(frames, 0.02, name="{run}/trot.txt"), GO2)


def test_published_clips(shared):
    a1, laikago = (read_clip(shared / "motions" / f"{name}.txt") for name in ("a1_hopturn", "laikago_inplace_steps"))
    assert (a1.frames.shape[1], laikago.frames.shape[1]) == (61, 19)
    assert "ANOTHER BUILD" in retarget_clip(a1, GO2).mapping
    with pytest.raises(InputError, match="Laikago"):
        retarget_clip(laikago, GO2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Frames": [FRAME]}, "at least two"),
        ({"Frames": [FRAME, FRAME[:-1]]}, "one length"),
        ({"Frames": [[0] * 44] * 2}, "have 44"),
        ({"Frames": [FRAME, [None] * 19]}, "Frame 1 holds"),
        ({"Frames": [[0] * 19] * 2}, "unit quaternion"),
        ({"FrameDuration": 0}, "FrameDuration"),
        ({"FrameDuration": 1, "Frames": [FRAME] * 200}, "limit is 120"),
        ({"LegOrder": "FL FL RL RR"}, "once"),
        ({"LoopMode": "Warp"}, "Unknown LoopMode 'warp'. Did you mean 'wrap'"),
        ({"Command": 1}, "Command is three numbers"),
        ({"MjxGaugeFormat": 2}, "format 2"),
    ],
)
def test_a_bad_clip_is_rejected(tmp_path, change, message):
    (tmp_path / "clip.txt").write_text(json.dumps({"FrameDuration": 0.02, "Frames": [FRAME] * 2} | change))
    with pytest.raises(InputError, match=message):
        read_clip(tmp_path / "clip.txt")
