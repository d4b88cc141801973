"""Read a mesh or a point cloud, and rasterise its top surface."""

import io
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.errors import InputError

MESH_SUFFIXES = (".stl", ".obj", ".ply")
MAX_MESH_BYTES = 1_000_000_000
_CHUNK_SIZE = 2**19  # samples that are tested against their triangles at once
_EDGE_TOLERANCE = 1e-6  # [cells]


class Mesh(NamedTuple):
    vertices: np.ndarray  # (vertices, 3) in the file's units, with z upwards
    faces: np.ndarray  # (faces, 3) vertex indices; empty for a point cloud


def read_mesh(path: Path, up_axis: str | None) -> Mesh:
    """Read an STL, OBJ or PLY file, without the material and texture files that it names.

    Args:
        path: The file.
        up_axis: `y` or `z`. None means `z`, and rejects a mesh that is larger along z than along y.

    Returns:
        The mesh, rotated so that z is upwards.
    """
    import trimesh

    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(f"{path} is larger than {MAX_MESH_BYTES // 10**9} GB, the limit for a mesh.")
    file_type = path.suffix[1:].lower()
    try:
        content = path.read_bytes()
        if file_type == "obj":  # only its names and comments may be other than ASCII
            content = content.decode("utf-8-sig", errors="replace").encode()
        with io.BytesIO(content) as file:
            parts: Any = trimesh.load_scene(file, file_type, resolver={}, process=False, skip_materials=True).dump()
        meshes = [part for part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)]
        if meshes:
            vertices, faces = trimesh.util.append_faces([x.vertices for x in meshes], [x.faces for x in meshes])
            used, faces = np.unique(faces, return_inverse=True)
            vertices = vertices[used]
        else:
            vertices, faces = np.vstack([np.zeros((0, 3)), *(part.vertices for part in parts)]), np.zeros((0, 3), int)
    except Exception as error:  # trimesh's parsers raise many types of exception for a damaged file
        raise InputError(f"{path} cannot be read as {file_type.upper()}: {error!r}.") from error
    if not len(vertices) or not np.isfinite(vertices).all():
        raise InputError(f"{path} has no vertices, or one that is not finite.")
    _, y_size, z_size = np.ptp(vertices, axis=0)
    if up_axis is None and z_size > y_size:
        raise InputError(
            f"{path} spans {y_size:g} along y and {z_size:g} along z, so its vertical axis is ambiguous. "
            "Add `up: y` or `up: z` to heightfield."
        )
    if up_axis == "y":
        vertices = vertices[:, [0, 2, 1]] * [1, -1, 1]
    if not np.ptp(vertices[:, :2], axis=0).all():
        raise InputError(f"{path} has no horizontal area.")
    return Mesh(np.asarray(vertices, np.float64), faces.reshape(-1, 3))


def rasterize_mesh(mesh: Mesh, shape: tuple[int, int]) -> np.ndarray:
    """Return the highest z of `mesh` at each sample of a grid of `shape` over its bounds; NaN where it has none."""
    horizontal, z = mesh.vertices[:, :2], mesh.vertices[:, 2]
    position = (horizontal - horizontal.min(axis=0)) / np.ptp(horizontal, axis=0) * np.subtract(shape, 1)
    values = np.full(shape, -np.inf)
    if not len(mesh.faces):
        np.maximum.at(values, tuple(np.rint(position).astype(int).T), z)
    for start in range(0, len(mesh.faces), _CHUNK_SIZE):
        faces = mesh.faces[start : start + _CHUNK_SIZE]
        _rasterize_triangles(values, position[faces], z[faces])
    return np.where(np.isinf(values), np.nan, values)


def _rasterize_triangles(values: np.ndarray, corners: np.ndarray, z: np.ndarray) -> None:
    """Raise `values` to the triangles with `corners` (triangles, 3, 2) [cells] and heights `z` (triangles, 3)."""
    low = np.ceil(corners.min(axis=1) - _EDGE_TOLERANCE).astype(int)
    size = np.floor(corners.max(axis=1) + _EDGE_TOLERANCE).astype(int) - low + 1
    first, second = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    determinant = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    counts = size.prod(axis=1) * (np.abs(determinant) > 1e-12)  # a vertical triangle has no top surface
    ends = np.cumsum(counts)
    for start, stop in itertools.pairwise([*range(0, ends[-1], _CHUNK_SIZE), ends[-1]]):
        flat_index = np.arange(start, stop)
        index = np.searchsorted(ends, flat_index, side="right")
        sample = low[index] + np.stack(np.divmod(flat_index - (ends - counts)[index], size[index, 1]), axis=1)
        u, v = (sample - corners[index, 0]).T
        first_weight = (u * second[index, 1] - v * second[index, 0]) / determinant[index]
        second_weight = (v * first[index, 0] - u * first[index, 1]) / determinant[index]
        weights = np.stack([1 - first_weight - second_weight, first_weight, second_weight], axis=1)
        is_inside = weights.min(axis=1) >= -_EDGE_TOLERANCE
        np.maximum.at(values, tuple(sample[is_inside].T), np.sum(weights * z[index], axis=1)[is_inside])
