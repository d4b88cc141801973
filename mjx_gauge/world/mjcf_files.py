"""The files that an MJCF model reads, resolved in MuJoCo's search order.

`mju_getXMLDependencies` ignores `strippath` and the directory of an included file, so it is not used.
"""

import html
import os
import re
from collections.abc import Callable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

from mjx_gauge.errors import InputError, reject_unreadable

MAX_INCLUDE_DEPTH = 64
_DIRECTORY_ATTRIBUTES = {"texture": "texturedir"} | dict.fromkeys(("mesh", "hfield", "skin", "flexcomp"), "meshdir")
_FILE_ATTRIBUTES = ("file", "fileright", "fileleft", "fileup", "filedown", "filefront", "fileback")


class _Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    text: str  # the start tag, as written
    file: Path


class _ElementParser(HTMLParser):
    """Collects start tags. MuJoCo accepts text that a conforming XML parser rejects, such as `--` in a comment."""

    def __init__(self, file: Path, text: str) -> None:
        super().__init__()
        self._file = file
        self.elements: list[_Element] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {key: value or "" for key, value in attrs}
        self.elements.append(_Element(tag, attributes, self.get_starttag_text() or "", self._file))


class ModelFiles:
    """An MJCF file with its includes, attached models and assets.

    Args:
        model_path: The MJCF file.
        validate_path: Called with each file before it is opened.

    Attributes:
        paths: The absolute path of each file, including those that do not exist.
        directories: The base directories of the paths that `get_relocatable_content` makes relative.
    """

    def __init__(self, model_path: Path, validate_path: Callable[[Path], object] = lambda path: None) -> None:
        self.paths: set[Path] = set()
        self.directories: set[Path] = set()
        self._validate_path = validate_path
        self._texts: dict[Path, str] = {}
        self._replacements: dict[Path, dict[str, str]] = {}  # by file, from a start tag to its relative form
        pending_models, visited_models = [Path(os.path.abspath(model_path))], set()
        while pending_models:
            if (path := pending_models.pop()) not in visited_models:
                visited_models.add(path)
                pending_models += self._scan_model(path)

    def get_relocatable_content(self, path: Path) -> bytes | None:
        """Make the absolute paths in an XML file relative.

        Args:
            path: One of `paths`.

        Returns:
            The changed content, or None if the file has no absolute path.
        """
        if not (replacements := self._replacements.get(path)):
            return None
        text = re.sub("|".join(map(re.escape, replacements)), lambda tag: replacements[tag[0]], self._texts[path])
        return text.encode("utf-8", "surrogateescape")

    def _scan_model(self, model_path: Path) -> list[Path]:
        """Record the files of one model, and return the models that it attaches, which have their own settings."""
        root = model_path.parent
        elements = list(self._read_elements(model_path, root, set(), 0))
        settings: dict[str, str] = {}
        for element in elements:
            if element.tag == "compiler":
                if "assetdir" in element.attributes:
                    settings |= dict.fromkeys(("meshdir", "texturedir"), element.attributes["assetdir"])
                settings |= element.attributes
                self._record_relative_form(element, ("assetdir", "meshdir", "texturedir"), root)
        attached_models = []
        for element in elements:
            if element.tag == "model" and element.attributes.get("file"):
                attached_models.append(_resolve_path(element, "file", root))
                self._record_relative_form(element, ("file",), root)
            elif element.tag in _DIRECTORY_ATTRIBUTES:
                directory = _join_path(root, settings.get(_DIRECTORY_ATTRIBUTES[element.tag], ""))
                self._record_asset(element, directory, model_path, settings.get("strippath") == "true")
        return attached_models

    def _read_elements(self, path: Path, root: Path, visited: set[Path], depth: int) -> Iterator[_Element]:
        """Yield the elements of `path` in document order, with includes expanded. `root` is the model's directory."""
        if depth > MAX_INCLUDE_DEPTH:
            raise InputError(f"{path}: includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
        self._validate_path(path)
        self.paths.add(path)
        if path in visited or not os.path.isfile(path):  # compiling reports both
            return
        visited.add(path)
        with reject_unreadable(path):
            self._texts[path] = path.read_bytes().decode("utf-8", "surrogateescape")
        for element in _ElementParser(path, self._texts[path]).elements:
            if element.tag == "include" and element.attributes.get("file"):
                self._record_relative_form(element, ("file",), root)
                yield from self._read_elements(_resolve_path(element, "file", root), root, visited, depth + 1)
            else:
                yield element

    def _record_asset(self, element: _Element, directory: Path, model_path: Path, strip_path: bool) -> None:
        for key in filter(element.attributes.get, _FILE_ATTRIBUTES):
            path = _join_path(directory, element.attributes[key])
            if strip_path:
                path = directory / path.name
            elif element.file != model_path:
                path = _resolve_path(element, key, directory)
            self._validate_path(path)
            self.paths.add(path)
        if not strip_path:
            self._record_relative_form(element, _FILE_ATTRIBUTES, directory)

    def _record_relative_form(self, element: _Element, keys: tuple[str, ...], directory: Path) -> None:
        """Record `element` with each absolute path among its attributes `keys` made relative to `directory`."""
        absolute_paths = {key: value for key in keys if os.path.isabs(value := element.attributes.get(key, ""))}
        if not absolute_paths:
            return
        self.directories.add(directory)
        attributes = element.attributes | {
            key: Path(os.path.relpath(value, directory)).as_posix() for key, value in absolute_paths.items()
        }
        text = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items())
        ending = "/>" if element.text.endswith("/>") else ">"
        self._replacements.setdefault(element.file, {})[element.text] = f"<{element.tag} {text}{ending}"


def _join_path(directory: Path, name: str) -> Path:
    return Path(os.path.abspath(directory / name.replace("\\", "/")))


def _resolve_path(element: _Element, key: str, directory: Path) -> Path:
    """Search for the file in attribute `key` in `directory`, then beside the XML file that contains `element`."""
    candidates = [_join_path(base, element.attributes[key]) for base in (directory, element.file.parent)]
    return next(filter(os.path.isfile, candidates), candidates[0])
