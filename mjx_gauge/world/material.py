"""Ground materials: the friction, compliance and damping of the robot's contacts with the terrain."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any, TypedDict

from mjx_gauge.errors import InputError, make_unknown_name_error
from mjx_gauge.files import DATA_DIRECTORY, read_yaml
from mjx_gauge.validation import Constraint, validate_float, validate_schema
from mjx_gauge.world.sourced_value import SourcedValue, parse_sourced_value

FRICTION_RANGE = (0.001, 10.0)
# [s] Two physics steps. MuJoCo clamps a shorter time constant, and a faster spring gains energy.
_MIN_TIME_CONSTANT = 0.004


class _MaterialDescription(TypedDict):
    friction: Annotated[SourcedValue, Constraint(parse_sourced_value, validate_float, *FRICTION_RANGE)]
    time_constant: Annotated[SourcedValue, Constraint(parse_sourced_value, validate_float, _MIN_TIME_CONSTANT, 0.1)]
    damping_ratio: Annotated[SourcedValue, Constraint(parse_sourced_value, validate_float, 0.05, 2.0)]


@dataclasses.dataclass(frozen=True)
class Material:
    """The parameters of a contact between a foot and the ground."""

    name: str
    friction: SourcedValue  # sliding
    time_constant: SourcedValue  # [s] longer is softer
    damping_ratio: SourcedValue  # below 1 the contact bounces

    @property
    def solref(self) -> tuple[float, float]:
        return self.time_constant.value, self.damping_ratio.value

    @property
    def description(self) -> dict[str, Any]:
        """The content of a material file."""
        return {key: constant.to_dict() for key, constant in self._constants.items()}

    @property
    def _constants(self) -> dict[str, SourcedValue]:
        return {key: getattr(self, key) for key in _MaterialDescription.__annotations__}

    @classmethod
    def from_description(cls, name: str, description: Any, path: Path | None = None) -> "Material":
        """Validate the content of a material file.

        Args:
            name: The material's name in results.
            description: The content.
            path: The file, for messages.

        Returns:
            A material that is stable at the physics step.
        """
        location = str(path or f"Material {name!r}")
        material = cls(name, **validate_schema(description, location, _MaterialDescription))
        if (product := material.time_constant.value * material.damping_ratio.value) < _MIN_TIME_CONSTANT:
            raise InputError(
                f"{location} is too stiff for the physics step: "
                f"time_constant x damping_ratio should be at least {_MIN_TIME_CONSTANT} s, not {product:g} s."
            )
        return material

    def __str__(self) -> str:
        return f"{self.name}: " + ", ".join(
            f"{key.replace('_', ' ')} {constant.value:g}{' (assumed)' * constant.assumed}"
            for key, constant in self._constants.items()
        )


@functools.cache
def list_builtin_materials() -> dict[str, Material]:
    """Read the built-in materials. `--help` lists them, so this skips validation, which imports pydantic.

    Returns:
        The materials by name.
    """
    return {
        name: Material(name, **{key: SourcedValue.from_dict(entry) for key, entry in description.items()})
        for name, description in read_yaml(DATA_DIRECTORY / "terrains" / "materials.yaml").items()
    }


def load_material(material: str | Path | Material) -> Material:
    """Load a material.

    Args:
        material: A built-in name, the path of a material file, or a Material, which is returned unchanged.

    Returns:
        The material.
    """
    if isinstance(material, Material):
        return material
    path, builtin_materials = Path(str(material)), list_builtin_materials()
    if str(material) in builtin_materials:
        return builtin_materials[str(material)]
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise make_unknown_name_error("material", str(material), builtin_materials)
    if path.stem in builtin_materials:
        raise InputError(f"Rename {path}: its cells would be mistaken for those of the built-in {path.stem!r}.")
    return Material.from_description(path.stem, read_yaml(path), path)
