"""The verdict, the training ranges and the comparison page, on synthetic files."""

import csv
import html
import json

import pytest

from mjx_gauge.cli.main import main
from mjx_gauge.cli.table import format_summary
from mjx_gauge.replay.sources import find_source
from mjx_gauge.report.advice import METRIC_TOPICS, TOPICS
from mjx_gauge.report.comparison_page import Comparison
from mjx_gauge.report.entries import read_entries
from mjx_gauge.report.falls import list_falls
from mjx_gauge.report.result_directory import ResultDirectory
from mjx_gauge.report.tables import format_cells_csv
from mjx_gauge.report.verdict import build_verdict
from mjx_gauge.results.io import write_results
from mjx_gauge.results.schema import parse_results
from mjx_gauge.results.weighting import COMPONENTS
from mjx_gauge.results.worst_case_schema import FACTOR_UNITS
from mjx_gauge.world.terrain import TERRAINS
from tests.synthetic import make_results

CONTRACT = {"robot": "go2", "control_dt": 0.02, "command_ranges": {"vx": [-0.5, 1], "yaw_rate": [-1, 1]}}
BACKWARD, FORWARD, TURN, FORWARD_THEN_BACKWARD = 0, 1, 5, 11  # indices among a seed's quality episodes


def make_flat_results(fall_steps, *seed, friction=1.0, **options):
    """`fall_steps` maps the index of an episode to the step of its fall. Settling takes 25 steps."""
    results = make_results(*seed, terrains="flat", frictions=friction, **options) | {"contract": CONTRACT}
    episodes = results["cells"][0]["episodes"]
    episodes["steps"] = ([375] * 6 + [325] * 8) * 3
    for index, steps in fall_steps.items():
        episodes["status"][index], episodes["steps"][index] = "fell", steps
    results["cells"][0]["falls"] = len(fall_steps)
    return results


def make_envelope(fall_vx, sha256="ab" * 32, **options):
    limits = {"vx": [-1, round(fall_vx - 0.1, 1)], "vy": [-1, 1], "yaw_rate": [-2, 2]}
    episode = {"terrain": "flat", "level": None, "key": [0, 0], "spawn": [0, 0, 0], "ends_on_arrival": False}
    episode |= {"phases": [{"end": 3, "command": [fall_vx, 0, 0]}], "friction": 1, "payload": 0, "solref": [0, 0]}
    episode |= {"strength": 1, "latency": 0, "push": [0, 0, 0], "push_window": [0, 0], "position": None}
    direction = {"direction": [1, 0, 0], "command": [limits["vx"][1], 0, 0], "velocity": None, "cause": "fall"}
    direction |= {"untracked": None, "fall": {"command": [fall_vx, 0, 0], "episode": "envelope-fall"}}
    cell = {"terrain": "flat", "level": None, "friction": 1, "limits": limits, "combined_limits": limits}
    return {
        "format": 1,
        "policy": {"path": "walker.pt", "sha256": sha256},
        "contract": CONTRACT,
        "options": options,
        "limits": {"flat": limits},
        "combined_limits": {"flat": limits},
        "cells": [cell | {"directions": [direction]}],
        "episodes": {"envelope-fall": episode | {"status": "fell", "steps": 100}},
    }


def save_run(directory, results, envelope=None):
    write_results(directory, results)
    if envelope:
        write_results(directory, envelope, name="envelope.json")
    return directory


@pytest.mark.parametrize(
    ("index", "steps", "is_outside"),
    [
        (BACKWARD, 100, True),
        (BACKWARD, 20, False),  # while settling
        (FORWARD, 100, False),
        (TURN, 370, True),  # in the stop after the turn
        (FORWARD_THEN_BACKWARD, 170, False),
        (FORWARD_THEN_BACKWARD, 180, True),
    ],
)
def test_a_fall_is_outside_only_after_a_command_beyond_the_ranges(index, steps, is_outside):
    (fall,) = list_falls(parse_results(make_flat_results({index: steps})))
    assert fall.is_outside == is_outside


def test_the_summary_page_and_csv_separate_the_falls(tmp_path):
    pytest.importorskip("matplotlib")
    results = make_flat_results({BACKWARD: 100, TURN: 100, FORWARD: 100})
    sentence = "2 of 3 falls came after a command outside the training ranges"
    assert f"{sentence} (vx -0.5 to 1 m/s, yaw rate -1 to 1 rad/s)." in format_summary(results)
    (row,) = csv.DictReader(format_cells_csv(parse_results(results)).splitlines())
    assert (row["falls"], row["falls_outside_ranges"], row["protocol_version"]) == ("3", "2", "2")
    assert main(["report", str(save_run(tmp_path, results, make_envelope(1.4)))]) == 0
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert sentence in page
    assert page.count('<span class="tag">outside the training ranges') == 3  # two episodes, and the envelope's
    assert page.index("Not ready for hardware") < page.index("Training change:") < page.index("Benchmark score")


@pytest.mark.parametrize(
    ("results", "envelope", "severity", "topic", "episode"),
    [
        (make_flat_results({FORWARD: 99, TURN: 99}), None, "critical", "flat falls", "max_velocity1"),
        (make_flat_results({TURN: 99}), None, "serious", "outside ranges", "max_velocity5"),
        (make_flat_results({FORWARD: 99}, friction=0.2), None, "serious", "low friction", "max_velocity1"),
        (make_flat_results({FORWARD: 99}) | {"contract_suspect": True}, None, "critical", "contract", "max_velocity1"),
        (make_flat_results({}), make_envelope(0.8), "critical", "flat falls", "envelope-fall"),
        (make_flat_results({}), make_envelope(2.5), "minor", "outside ranges", "envelope-fall"),
        (make_results(terrains="wave", skill=-20), None, "serious", "levels", "level1-friction1-seed0-search"),
    ],
)
def test_the_first_finding_is_the_most_severe(tmp_path, results, envelope, severity, topic, episode):
    verdict = build_verdict(ResultDirectory(save_run(tmp_path, results, envelope)))
    assert (verdict.severity, verdict.findings[0].topic) == (severity, topic)
    assert verdict.findings[0].episode.endswith(episode)
    assert len({finding.topic for finding in verdict.findings}) == (1 if topic == "levels" else 3)
    assert all(find_source(tmp_path, finding.episode).name == finding.episode for finding in verdict.findings)


def test_an_envelope_of_other_weights_is_not_in_the_verdict(tmp_path):
    verdict = build_verdict(ResultDirectory(save_run(tmp_path, make_flat_results({}), make_envelope(0.8, "cd" * 32))))
    assert (verdict.headline, verdict.joystick_limits) == ("Incomplete: nothing serious so far", {})
    assert verdict.missing_commands == ["risks", "envelope", "worst-case"]


@pytest.mark.parametrize(
    ("scored", "measured", "summary"),
    [
        ({}, {"protocol": "standard", "protocol_version": 2}, None),
        ({"protocol": "robogauge"}, {"protocol": "standard", "protocol_version": 2}, None),
        ({}, {"protocol": "standard"}, "Measured under protocol standard v1,"),
        ({}, {"protocol": "robogauge"}, "Measured under protocol robogauge,"),
        (
            {"protocol_version": 1},
            {"protocol": "standard", "protocol_version": 2},
            "Measured under protocol standard v2,",
        ),
    ],
)
def test_an_envelope_of_another_protocol_is_not_in_the_verdict(tmp_path, scored, measured, summary):
    directory = ResultDirectory(save_run(tmp_path, make_flat_results({}, **scored), make_envelope(0.8) | measured))
    assert getattr(directory.provenance["Envelope"], "summary", None) == summary
    verdict = build_verdict(directory)
    assert bool(verdict.joystick_limits) == (verdict.severity == "critical") == (summary is None)


def test_a_stuck_episode_on_flat_ground_is_a_serious_finding(tmp_path):
    results = make_flat_results({})
    results["cells"][0]["episodes"]["status"][FORWARD] = "stuck"
    finding = build_verdict(ResultDirectory(save_run(tmp_path, results))).findings[0]
    assert (finding.topic, finding.severity) == ("stuck", "serious")
    assert finding.episode == "flat-friction1-seed0-max_velocity1"


def test_a_series_has_the_verdict_of_its_best_checkpoint(tmp_path):
    save_run(tmp_path / "model_1.pt", make_flat_results({}))
    save_run(tmp_path / "model_2.pt", make_flat_results({FORWARD: 99}))
    rows = [
        {"name": f"model_{step}.pt", "step": step, "scores": {"benchmark": step / 4}, "intervals": {"benchmark": None}}
        for step in (1, 2, 3)  # the result of the third has been deleted
    ]
    series = {"format": 1, "policy": {"path": "run", "sha256": None}, "protocol": "standard", "request": "0"}
    write_results(tmp_path, series | {"checkpoints": rows}, name="checkpoints.json")
    verdict = build_verdict(ResultDirectory(tmp_path))
    assert (verdict.subject, verdict.severity) == ("model_2.pt", "critical")
    assert f"replay {tmp_path / 'model_2.pt'} --episode flat-" in str(verdict)


@pytest.mark.parametrize(
    ("group", "name", "vx", "topic"),
    [
        ("Loads on flat", "falls or trunk strikes", 1, "flat falls"),
        ("Loads on flat", "falls or trunk strikes", -1, "outside ranges"),
        ("Loads on flat", "shin strikes", 1, "strikes"),
        ("Margins", "most added latency", 1, "latency"),
    ],
)
def test_a_flagged_risk_is_a_finding_with_its_episode(tmp_path, group, name, vx, topic):
    row = {"group": group, "name": name, "unit": "", "value": 5, "spread": None, "threshold": "at most 0"}
    row |= {"verdict": "risk", "worst": None, "episode": "envelope-fall"}
    risks = {key: make_envelope(vx)[key] for key in ("format", "policy", "contract", "episodes")}
    write_results(tmp_path, risks | {"notes": [], "figures": [row]}, name="risks.json")
    verdict = build_verdict(ResultDirectory(tmp_path))
    assert [(finding.topic, finding.episode) for finding in verdict.findings] == [(topic, "envelope-fall")]
    assert "risks" in verdict.missing_commands  # most of its checks were not run


@pytest.mark.parametrize(("rate_without_latency", "topic"), [(0, "latency"), (1, "push")])
def test_a_worst_case_is_attributed_to_a_factor_that_it_needs(tmp_path, rate_without_latency, topic):
    nominal = {"value": 0, "severity": 0, "share": 0, "fall_rate_without": None}
    factors = dict.fromkeys(FACTOR_UNITS, nominal)
    factors["latency"] = nominal | {"share": 0.6, "fall_rate_without": rate_without_latency}
    factors["push"] = nominal | {"share": 0.4, "fall_rate_without": 0}
    failure = {"episode": "envelope-fall", "severity": 0.9, "fall_rate": 1, "repeat_count": 16, "factors": factors}
    write_results(tmp_path, make_envelope(1) | {"failures": [failure]}, name="worst_case.json")
    (finding,) = build_verdict(ResultDirectory(tmp_path)).findings
    assert (finding.topic, finding.severity) == (topic, "critical")


def test_every_metric_has_a_training_change():
    assert {METRIC_TOPICS.get(metric, metric) for metric in COMPONENTS} <= TOPICS.keys()


def test_entries_are_labelled_by_experiment_and_step(tmp_path):
    paths = ["/logs/rough/model_1500.pt", "/logs/rough/model_1500.pt", "go2_cts_2.5k.onnx", "policy_1.pt", "a.pt"]
    contents = [make_results(terrains="flat", policy=path) for path in paths]
    contents[-1] |= {"experiment": "stored", "step": 0}
    entries = read_entries([save_run(tmp_path / str(index), content) for index, content in enumerate(contents)])
    expected = ["rough, step 1,500 (0)", "rough, step 1,500 (1)", "go2_cts, step 2,500", "3", "stored, step 0"]
    assert [entry.name for entry in entries] == expected


def test_compare_recommends_the_best_result_without_a_critical_finding(tmp_path):
    pytest.importorskip("matplotlib")
    runs = {
        "<fast>": (make_flat_results({BACKWARD: 99}, 0, skill=20), make_envelope(0.8)),
        "unmeasured": (make_flat_results({}, 1, skill=15), None),
        "safe": (make_flat_results({}, 2, skill=10), make_envelope(2.5)),
        "loose": (make_flat_results({}, 3), make_envelope(3.5, tolerance=1)),
    }
    paths = [str(save_run(tmp_path / name, *files)) for name, files in runs.items()]
    assert main(["compare", *paths, "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out/compare.html").read_text(encoding="utf-8")
    assert "<fast>" not in page
    expected = ["The best without a critical finding is safe.", "1 outside the training ranges", "other tolerance"]
    assert [text for text in [*expected, "-1 to 0.7", "-1 to 2.4"] if text not in page] == []
    best = json.loads((tmp_path / "out/compare.json").read_text())["boards"][0]["ranking"][0]
    assert (best["falls"], best["falls_outside_ranges"], best["joystick_limits"]["flat"]["vx"]) == (1, 1, [-1, 0.7])


def test_compare_does_not_claim_what_one_seed_and_no_training_ranges_cannot_show(tmp_path):
    (board,) = Comparison([save_run(tmp_path / str(seed), make_results(seed, seeds=[0])) for seed in range(2)]).boards
    assert "too few seeds" in board.recommendation[0]
    assert [row[3] for row in board.build_summary_rows()] == ["outside training ranges", "-", "-"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["episodes"].update({"../up": content["episodes"]["envelope-fall"]}), "episode name"),
        (lambda content: content["episodes"].clear(), "episodes lacks envelope-fall"),
        (lambda content: content["combined_limits"].clear(), "combined_limits lacks flat"),
        (lambda content: content.update(contract=CONTRACT | {"command_ranges": {"vx": 1}}), "command_ranges"),
    ],
)
def test_a_damaged_envelope_is_rejected_by_name(tmp_path, capsys, change, message):
    change(content := make_envelope(1))
    write_results(tmp_path, content, name="envelope.json")
    assert main(["report", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "robot", "expected"),
    [
        ({}, {"has_torque_speed_curve": True}, None),
        ({}, {"has_torque_speed_curve": False}, "no motors.torque_speed_curve"),
        ({}, {"warnings": ["1000 N m is a placeholder."]}, "placeholder"),
        ({"protocol": "robogauge"}, {}, "Protocol robogauge"),
        ({"terrains": ["flat", "wave", "slope_fd", "slope_bd", "stairs_fd", "obstacle"]}, {}, "on stairs_bd."),
    ],
)
def test_a_gap_in_the_simulation_keeps_the_verdict_incomplete(tmp_path, options, robot, expected):
    robot = {"name": "dog", "torque_limits": [9.0], "armature": [0.0], "joint_friction": [0.0], **robot}
    verdict = build_verdict(
        ResultDirectory(save_run(tmp_path, make_results(**{"terrains": TERRAINS} | options) | {"robot": robot}))
    )
    verdict = verdict._replace(findings=[], missing_commands=[])
    assert (verdict.headline == "No serious finding") == (expected is None)
    assert (expected or "No serious finding") in str(verdict)


@pytest.mark.parametrize(("rate", "is_reported"), [(0.01, False), (0.25, True)])
def test_frequently_dropped_contacts_qualify_the_summary_and_the_verdict(tmp_path, rate, is_reported):
    results = make_flat_results({})
    results["cells"][0]["dropped_contacts"] = round(rate * 10 * sum(results["cells"][0]["episodes"]["steps"]))
    write_results(tmp_path, results)
    for text in (format_summary(parse_results(results)), str(build_verdict(ResultDirectory(tmp_path)))):
        assert ("up to 0.25 per physics step (flat, friction 1)" in " ".join(text.split())) == is_reported
        assert ("dropped contacts" in text) == is_reported
