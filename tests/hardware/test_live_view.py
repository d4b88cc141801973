"""The robot's page in a browser, with the server's replies supplied by the test."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mjx_gauge import serve
from mjx_gauge.hardware.monitor import describe_state
from mjx_gauge.logs.unitree_messages import LOW_STATE

playwright = pytest.importorskip("playwright.sync_api")
DASHBOARD = Path(serve.__file__).parent / "dashboard"


def test_it_shows_the_state_and_stops_and_confirms(make_robot):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    robot = {
        "network": "lo",
        "plan": {"episodes": 6, "area": [4, 3]},
        "max_temperature": 75,
        "warning": "It will walk.",
    }
    robot |= {"pause_reason": "", "trial": {"stage": "episode", "episode": 1, "pose": [1, 0.5, 0.3]}}
    robot["state"] = describe_state(LOW_STATE.decode(make_robot("hot-motor=88").step([])[0]))
    trials = [{"task_id": "a", "number": 1, "experiment_name": "<i>x</i>", "status": "processing", "has_report": False}]

    failing_paths = set()

    def answer(route):
        path = urlsplit(route.request.url).path[1:]
        if path in failing_paths:
            return route.abort()
        if route.request.method == "POST" and path == "trials":
            trials.append(trials[0] | {"task_id": "b"})
        elif route.request.method == "POST":
            robot["pause_reason"] = {"robot/stop": "The stop button was pressed.", "robot/confirm": ""}[path]
        is_file = "." in path
        reply = trials if path == "trials" else robot
        return route.fulfill(path=DASHBOARD / path) if is_file else route.fulfill(json=reply)

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.set_default_timeout(120_000)
        page.route("**/*", answer)
        page.goto("http://localhost/robot.html")
        page.get_by_text("episode 2 of 6").wait_for()
        assert page.locator("#motors td.bad").all_inner_texts() == ["88"]
        assert page.locator("#trials b").inner_text() == "1. <i>x</i>"
        assert page.locator("#floor polygon").get_attribute("transform").startswith("translate(1 -0.5)")
        page.get_by_role("button", name="Stop the robot").click()
        page.get_by_text("Paused. The stop button was pressed.").wait_for()
        page.get_by_role("button", name="Confirm").click()
        page.get_by_text("Trial running").wait_for()
        page.get_by_role("button", name="Submit").evaluate("button => { button.click(); button.click(); }")
        page.locator("#cancel-b").first.wait_for()
        failing_paths.add("trials")
        page.get_by_text("This page is out of date").wait_for()
        with page.expect_response("**/robot"):
            pass
        with page.expect_response("**/robot"):  # the previous reply has been rendered
            pass
        assert page.locator("#poll-error").is_visible()
        assert len(trials) == 2
