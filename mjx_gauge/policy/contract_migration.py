"""Migrating a contract that version 0.1.0 stored, in which every change of `lag` starts a new block."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.formats import GRAPH_FILE
from mjx_gauge.policy.network.read import read_stored_widths
from mjx_gauge.policy.observation_groups import parse_history, separate_lags
from mjx_gauge.policy.observation_terms import Term
from mjx_gauge.policy.robot_files import PathValidator


def migrate_stored_contract(content: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert a stored contract to a form that gives the observation that it was stored with.

    Args:
        content: The stored mapping.

    Returns:
        The new mapping. It is `content` itself if that is invalid or needs no change, as any from `Contract.to_dict`.
    """
    if not isinstance(content, Mapping) or not isinstance(content.get("observations"), list):
        return content
    try:
        terms = tuple(map(Term.parse, content["observations"]))
        separated = separate_lags(terms, parse_history(content.get("history")))
    except InputError:  # loading the contract reports it, with the file's name
        return content
    return content if separated == terms else {**content, "observations": [term.to_dict() for term in separated]}


def migrate_converted_contract(
    content: dict[str, Any], directory: Path, validate_path: PathValidator | None
) -> dict[str, Any]:
    """Migrate the contract of a format 1 converted directory.

    Args:
        content: The mapping of the contract file.
        directory: Where the file is.
        validate_path: Called with each other file before it is read.

    Returns:
        The migrated mapping, or `content` for any other directory.
    """
    graph_path = directory / GRAPH_FILE
    if "extends" in content or not graph_path.is_file():  # written by the user
        return content
    if (migrated := migrate_stored_contract(content)) is content:
        return content
    if validate_path:
        validate_path(graph_path)
    read_stored_widths(directory)  # reports a damaged graph
    return dict(migrated) if json.loads(graph_path.read_bytes())["format"] == 1 else content
