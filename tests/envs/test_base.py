import copy

import numpy as np
import pytest

from mjx_gauge import InputError
from mjx_gauge.envs import Box


def test_samples_fill_the_box():
    box = Box([-1, 2], [0, 6], (2,))
    box.seed(0)
    samples = np.array([box.sample() for _ in range(2000)])
    assert samples.dtype == np.float32 and all(map(box.contains, samples))
    np.testing.assert_allclose(
        [samples.min(0), samples.mean(0), samples.max(0)], [[-1, 2], [-0.5, 4], [0, 6]], atol=0.1
    )


def test_unbounded_and_integer_boxes_can_be_sampled():
    box = Box([-np.inf, 3, -np.inf], [np.inf, np.inf, -3], (3,))
    assert all(np.isfinite(x).all() and x in box for x in (box.sample() for _ in range(50)))
    assert set(Box(-1, 1, (500,), np.int32).sample().tolist()) == {-1, 0, 1}


def test_contains_and_clip():
    box = Box(-1.0, 1.0, (3,))
    assert box.contains([1, -1, 0])
    assert not any(map(box.contains, ([0, 0], [0, 0, 1.01], [0, 0, np.nan])))
    np.testing.assert_array_equal(box.clip([-5, 0.5, 5]), [-1, 0.5, 1])


def test_numpy_seeds_a_box_and_its_copy():
    box, samples = Box(0, 1, (4,)), []
    for space in (box, copy.deepcopy(box)):
        np.random.seed(3)
        samples.append(space.sample())
    np.testing.assert_array_equal(*samples)


@pytest.mark.parametrize("bounds", [(1, 0), ([0, 0], 1), ("low", 1), (np.nan, 1)])
def test_bad_bounds_are_rejected(bounds):
    with pytest.raises(InputError, match="Box"):
        Box(*bounds, (3,))
