import collections
import math

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.files import format_yaml, read_yaml
from mjx_gauge.policy.contract import load_contract
from mjx_gauge.yaml_parser import MAX_DEPTH, parse_yaml


@pytest.fixture
def write_yaml(tmp_path):
    def write(text):
        (tmp_path / "file.yaml").write_text(text, encoding="utf-8")
        return tmp_path / "file.yaml"

    return write


def make_nested_aliases(level_count, template="[{}]"):
    lines = [f"k{i}: &a{i} " + template.format(",".join([f"*a{i - 1}"] * 9)) for i in range(1, level_count)]
    return "\n".join(["k0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("020", 20), ("-010", -10), ("08", 8), ("00", 0), ("!!int 020", 20), ("1_000", 1000), ("0x10", 16)],
        *[("020.5", 20.5), ("2e-2", 0.02), ("-.5", -0.5), ("1.", 1.0), ("1E+3", 1000.0), ("-.inf", -math.inf)],
        *[("1:30", "1:30"), ("0:20.5", "0:20.5"), ("2024-13-45", "2024-13-45"), ("1.2.3", "1.2.3")],
    ],
)
def test_numbers_are_decimal(write_yaml, text, expected):
    value = read_yaml(write_yaml(f"value: {text}"))["value"]
    assert (value, type(value)) == (expected, type(expected))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("0128.e-_:xo", max_size=5) | st.floats(allow_nan=False) | st.integers())
def test_scalars_round_trip(value):
    assert parse_yaml(format_yaml({"value": value}).encode()) == {"value": value}


def test_python_objects_become_plain_data(write_yaml):
    objects = {"tuple": (1, (2, 3)), "all": slice(None), "part": slice(0, 3), "function": math.sin}
    objects |= {"ordered": collections.OrderedDict(b=1), "scalars": [np.float64(0.8), np.float32(0.5), np.int64(3)]}
    expected = {"tuple": [1, [2, 3]], "all": None, "part": "slice(0,3,None)", "function": "math.sin"}
    expected |= {"ordered": {"b": 1}, "scalars": [0.8, 0.5, 3]}
    assert read_yaml(write_yaml(yaml.dump(objects))) == expected


def test_python_tags_run_no_code(write_yaml, tmp_path):
    with pytest.raises(InputError, match=r"kp should be a finite number.*os\.mkdir"):
        load_contract(write_yaml(f"extends: go2\nkp: !!python/object/apply:os.mkdir [{tmp_path}/created]"))
    assert not (tmp_path / "created").exists()


def test_aliases_and_nesting_within_the_limits_are_read(write_yaml):
    depth = MAX_DEPTH - 1
    content = read_yaml(write_yaml(f"a: &a {{x: 1, y: 2}}\nb: {{<<: *a, y: 3}}\nc: {'[' * depth}{']' * depth}"))
    assert content["b"] == {"x": 1, "y": 3} and str(content["c"]).count("[") == depth


INVALID_DOCUMENTS = {
    "aliases": (make_nested_aliases(10), "number of values exceeds"),
    "merge_keys": (make_nested_aliases(10, "{{<<: [{}]}}"), "number of values exceeds"),
    "aliased_text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", "text exceeds"),
    "recursive_alias": ("kp: &a [*a]", "refers to a node that contains it"),
    "flow_nesting": (f"kp: {'[' * 100_000}", "nesting depth"),
    "block_nesting": (f"kp:\n{'- ' * 2000}1", "nesting depth exceeds"),
    "alias_chain": ("k0: &a0 1\n" + "".join(f"k{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)), "nesting depth"),
    "long_integer": (f"kp: {'9' * 5000}", "line 2: the integer '9+...9+' exceeds"),
    "long_hexadecimal": (f"kp: 0x{'f' * 5000}", "limit of 100 digits"),
    "large_float": ("kp: 1e999", "kp should be a finite number, not inf"),
    "large_integer": (f"kp: {'9' * 99}", "kp should be a finite number"),
    "base_60": ("kp: 1:30", "not the text '1:30'"),
    "invalid_integer": ("kp: !!int x", "'x' is not a valid int"),
    "invalid_boolean": ("kp: !!bool maybe", "'maybe' is not a valid bool"),
    "invalid_mapping": ("kp: !!map [1]", "not valid YAML"),
    "tab": ("history:\n\tframes: 1", "not tabs"),
    "non_breaking_space": ("kp:\xa020\nkd: 1", "non-breaking spaces"),
    "duplicate_key": ("kp: 1\nkp: 2", "line 3 .* 'kp' is given twice"),
    "long_text": (f"kp: {'x ' * 50_000}", "kp should be a finite number"),
    "long_list": (f"control_dt: {[[1] * 100] * 100}", "control_dt"),
    "long_term": (f"observations: [{'x ' * 50_000}]", "Unknown term"),
}


@pytest.mark.parametrize("name", INVALID_DOCUMENTS)
def test_an_invalid_document_gets_a_short_error(write_yaml, name):
    text, message = INVALID_DOCUMENTS[name]
    path = write_yaml(f"extends: go2\n{text}")
    with pytest.raises(InputError, match=message) as caught:
        load_contract(path)
    assert len(str(caught.value)) < len(str(path)) + 500


def test_messages_are_shortened():
    assert quote_value("go3") == "'go3'"
    assert quote_value(10**5000) == "an integer of more than 80 digits"
    assert len(str(InputError(f"Cannot read {'x' * 10_000}: too long."))) < 450
    assert str(InputError("word " * 10_000 + "cause")).endswith("cause")
