import shlex
import sys
from pathlib import Path

import pytest

from mjx_gauge import InputError, errors


def get_advice(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"A feature needs {module}, from the '{extra}' extra") as error:
        errors.import_extra(module, extra, "A feature")
    return str(error.value).partition("extra. ")[2]


@pytest.mark.parametrize("is_checkout", [True, False])
def test_a_missing_extra_is_added_to_the_running_installation(is_checkout, monkeypatch, tmp_path):
    requirement = ["--editable", f"{Path(errors.__file__).parents[1]}[plot]"]
    if not is_checkout:
        monkeypatch.setattr(errors, "__file__", str(tmp_path / "mjx_gauge" / "errors.py"))
        requirement = ["mjx-gauge[plot]"]
    advice = get_advice("matplotlib", "plot", monkeypatch)
    assert shlex.split(advice) == ["Run:", sys.executable, "-m", "pip", "install", *requirement]


def test_an_extra_without_a_build_for_this_python_is_not_advised(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    assert get_advice("cyclonedds", "hardware", monkeypatch).endswith("Install that extra under Python 3.14.")
