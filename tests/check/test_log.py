import numpy as np
import pytest

from mjx_gauge.check.log import read_log
from mjx_gauge.check.parity import compute_log_error
from mjx_gauge.errors import InputError
from mjx_gauge.policy.policy import Policy

TABLE = np.arange(30).reshape(2, 15) / 4 - 1
OBSERVATION_NAMES, ACTION_NAMES = [f"obs_{k}" for k in range(3)], [f"action_{k}" for k in range(12)]
NAMES = OBSERVATION_NAMES + ACTION_NAMES
ACTIONS_FIRST = [*range(3, 15), 0, 1, 2]


def format_csv(*rows, order=None):
    return "".join(",".join(str(row[k]) for k in order or range(len(row))) + "\n" for row in rows)


CSV = format_csv(*TABLE)
HEADER = format_csv(NAMES)
FIRST_ROW, SECOND_ROW = CSV.splitlines(keepends=True)
EMPTY_ROW = "," * 14 + "\n"
FORMS = {
    "plain": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "titled": f"Go2 log\n\n{format_csv([f'x{k}' for k in range(15)])}{CSV},,,\n",
    "padded title": f"Go2 log{',' * 14}\n{HEADER}{CSV}",
    "padded blank lines above a header": f"{EMPTY_ROW}Go2 log\n{EMPTY_ROW}{HEADER}{CSV}{EMPTY_ROW * 2}# end\n",
    "padded blank line under a title": f"Go2 log\n{EMPTY_ROW}{CSV}",
    "metadata above a header": f"kp,20,20,40\n{HEADER}{CSV}",
    "titles with a number": f"Run 3\ndt,0.02\n{CSV}",
    "comments and blank lines between rows": f"{FIRST_ROW}#TODO\n########\n\n \t\n# N/A\n#{FIRST_ROW}{SECOND_ROW}",
    "units": HEADER + format_csv(["rad/s", "[m]", *"-" * 13]) + CSV,
    "semicolons": CSV.replace(",", ";").replace(".", ","),
    "comments": "# header\n" + CSV.replace(",", "  ") + "#end\n",
    "tabs": CSV.replace(",", "\t"),
    "trailing commas": (HEADER + CSV).replace("\n", ",\n"),
    "numeric header": format_csv(range(15)) + CSV,
    "numeric header from 1": format_csv(range(1, 16)) + CSV,
    "numeric header per array": format_csv([*range(3), *range(12)], *TABLE, order=ACTIONS_FIRST),
    "pandas index": format_csv(["", *range(15)], [0, *TABLE[0]], [1, *TABLE[1]]),
    "actions first": format_csv(NAMES, *TABLE, order=ACTIONS_FIRST),
    "savetxt header": "# " + format_csv(NAMES, *TABLE, order=ACTIONS_FIRST),
    "alphabetical columns": format_csv(NAMES, *TABLE, order=sorted(range(15), key=NAMES.__getitem__)),
    "other columns": format_csv(["Time [s]", *NAMES, "note"], ["12:00", *TABLE[0], "x"], ["12:01", *TABLE[1], ""]),
    "term names": format_csv(["vx", "vy", "last_action", *ACTION_NAMES], *TABLE, order=ACTIONS_FIRST),
    "joint names": format_csv(
        [*OBSERVATION_NAMES, *(f"joint {c}" for c in "abcdefghijkl")], *TABLE, order=ACTIONS_FIRST
    ),
}


def read_text_log(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return read_log(tmp_path / "log.csv", 12)


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    log = read_text_log(tmp_path, FORMS[form])
    np.testing.assert_array_equal(log.observations, TABLE[:, :3])
    np.testing.assert_array_equal(log.actions, TABLE[:, 3:])


def test_an_observation_term_named_actions_is_not_the_action(tmp_path):
    log = read_text_log(
        tmp_path, format_csv(["vx", *(f"actions[{k}]" for k in range(12)), *ACTION_NAMES], [0.5, *range(24)])
    )
    np.testing.assert_array_equal(log.actions, [range(12, 24)])


@pytest.mark.parametrize(("name", "values"), [("reset", "1 0 1"), ("Reset", "True False TRUE"), ("episode", "4 4 5")])
def test_a_column_marks_episode_starts(tmp_path, name, values):
    log = read_text_log(tmp_path, format_csv([name, *NAMES], *([value, *TABLE[0]] for value in values.split())))
    assert log.starts.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        ("1,2,3\n", "12 actions"),
        (CSV + "1,2\n", "line 3: the row has 2 values"),
        (CSV.replace("-0.75", "oops"), "line 1: 'oops' in column 2"),
        (CSV.replace("-0.75", ""), "line 1: '' in column 2"),
        (CSV.replace("3.25", "nan"), "line 2: 'nan'"),
        (CSV.replace("3.25", "1e39"), "line 2: '1e39'"),
        (CSV.replace("-1.0", "#DIV/0!"), "line 1: '#DIV/0!'"),
        (HEADER + CSV.replace("2.75", "#NAME?"), "line 3: '#NAME"),
        (format_csv(["#N/A"] * 15) + CSV, "line 1: '#N/A'"),
        (HEADER + format_csv(["None"] * 15) + CSV, "line 2: 'None'"),
        (HEADER.replace("obs_1", "obs_2") + CSV, "line 1: the header lacks the column obs_1"),
        (HEADER.replace("action_5", "action_4") + CSV, "repeats the column action_4"),
        (HEADER.replace("action_11", "reward") + CSV, "names 11 action columns"),
        (CSV + "9" * 200_000, "line 3: field larger"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_table_is_rejected_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text_log(tmp_path, text)


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("header", ["", HEADER, "# " + HEADER], ids=["no header", "header", "commented header"])
@pytest.mark.parametrize("row_index", [0, 1])
@pytest.mark.parametrize("row", ["#N/A", "#REF!,1", "#WERT!", "ERR,1,2", EMPTY_ROW[:-1], ",".join("-" * 15)])
def test_a_bad_row_is_never_skipped(tmp_path, delimiter, header, row_index, row):
    rows = [FIRST_ROW, SECOND_ROW]
    rows.insert(row_index, row + "\n")
    with pytest.raises(InputError, match=f"line {bool(header) + row_index + 1}: "):
        read_text_log(tmp_path, (header + "".join(rows)).replace(",", delimiter))


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.array([{}]), action=TABLE)
    with pytest.raises(InputError, match="plain arrays"):
        read_log(tmp_path / "log.npz", 12)


def test_the_error_is_the_mean_square_with_memory_cleared_at_resets(tmp_path):
    counter = Policy(lambda _, observation, count: (count, count + 1), "go2", carry=np.zeros(12, np.float32))
    counts = np.repeat([[0], [1], [2], [0], [1]], 12, axis=1)
    np.savez(tmp_path / "log.npz", obs=np.zeros((5, 1, 45)), actions=counts + 0.5, reset=[0, 0, 0, 1, 0])
    assert compute_log_error(counter, None, read_log(tmp_path / "log.npz", 12)) == pytest.approx(0.25)
