import shutil

import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.policy.contract_export import write_contract
from mjx_gauge.world.mjcf_files import ModelFiles
from mjx_gauge.world.robot import read_robot

GO2 = (DATA_DIRECTORY / "resources/go2/go2.xml").read_text()


def format_mesh(file="m.obj"):
    return f'<asset><mesh name="m" file="{file}"/></asset>'


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("elements", "includes", "mesh_file"),
    [
        ('<include file="s/i.xml"/>', {"s/i.xml": format_mesh()}, "s/m.obj"),
        ('<include file="s/i.xml"/>', {"s/i.xml": format_mesh()}, "m.obj"),
        ('<include file="s/i.xml"/>', {"s/i.xml": '<include file="j.xml"/>', "s/j.xml": format_mesh()}, "s/m.obj"),
        ('<include file="s/i.xml"/>', {"s/i.xml": '<include file="s/j.xml"/>', "s/j.xml": format_mesh()}, "m.obj"),
        ('<compiler meshdir="a"/><include file="s/i.xml"/>', {"s/i.xml": format_mesh()}, "s/m.obj"),
        ('<include file="i.xml"/>' + format_mesh(), {"i.xml": '<compiler assetdir="a"/>'}, "a/m.obj"),
        ('<compiler meshdir="a" strippath="true"/>' + format_mesh("x/y/m.obj"), {}, "a/m.obj"),
        ('<compiler meshdir="ROOT/a"/>' + format_mesh(), {}, "a/m.obj"),
        ('<compiler meshdir="a"/>' + format_mesh("ROOT/b/m.obj"), {}, "b/m.obj"),
        ('<include file="ROOT/s/i.xml"/>', {"s/i.xml": format_mesh()}, "s/m.obj"),
        ('<!-- a -- b <mesh file="absent.obj"/> -->' + format_mesh("a\\m.obj"), {}, "a/m.obj"),
    ],
)
def test_a_mesh_is_hashed_and_copied(tmp_path, elements, includes, mesh_file):
    root, robots = tmp_path / "dog", []
    write_file(root / "dog.xml", GO2.replace("</mujoco>", elements.replace("ROOT", str(root)) + "</mujoco>"))
    for name, text in includes.items():
        write_file(root / name, f"<mujoco>{text}</mujoco>")
    for size in (1, 2):
        vertices = f"v 0 0 0\nv {size} 0 0\nv 0 {size} 0\nv 0 0 {size}\n"
        write_file(root / mesh_file, vertices + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
        robots.append(read_robot(root / "dog.xml"))
    small, large = robots
    assert np.linalg.norm(large.model.mesh_vert) == pytest.approx(2 * np.linalg.norm(small.model.mesh_vert))
    assert small.sha256 != large.sha256

    (tmp_path / "copy").mkdir()
    write_contract(tmp_path / "copy", {"extends": "go2", "robot": str(root / "dog.xml")})
    shutil.rmtree(root)
    copy = load_contract(shutil.move(tmp_path / "copy", tmp_path / "moved")).robot
    np.testing.assert_array_equal(copy.model.mesh_vert, large.model.mesh_vert)
    assert copy.sha256 == large.sha256


def test_include_depth_is_limited(tmp_path):
    for index in range(70):
        write_file(tmp_path / f"{index}.xml", f'<mujoco><include file="{index + 1}.xml"/></mujoco>')
    with pytest.raises(InputError, match="more than 64 deep"):
        ModelFiles(tmp_path / "0.xml")
