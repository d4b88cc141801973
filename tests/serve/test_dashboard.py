"""The dashboard in headless Chromium, against the real application with a fake worker."""

import json
import re
import shutil

import pytest

from mjx_gauge.policy.load import BUNDLED_POLICY
from mjx_gauge.serve.worker import CallError
from tests.processes import wait_until
from tests.serve.fake_server import FakeServer
from tests.serve.server_process import CONTRACT

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP_NAME = "<img src=x onerror=alert(1)> & 'trot' ../é"
PHONE_VIEWPORT = {"width": 390, "height": 700}
TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def fake_server(tmp_path):
    with FakeServer(tmp_path / "jobs", max_upload_mb=5) as running:
        yield running


@pytest.fixture
def page(browser, fake_server):
    with browser.new_context(base_url=fake_server.url) as context:
        errors = []
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def find_row(page, task_id):
    return page.locator(f'tr[data-id="{task_id}"]')


def press_tab_until(page, locator):
    locator.wait_for()
    for _ in range(50):
        page.keyboard.press("Tab")
        if locator.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {locator}")


def test_a_submitted_job_is_named_in_its_curve_report_and_downloads(page, fake_server):
    page.goto("/")
    page.select_option("#source", "directory")
    page.get_by_label("Policy directory").set_input_files(BUNDLED_POLICY)
    page.select_option("#contract", label="a file on this computer")
    page.get_by_label("Contract file").set_input_files(CONTRACT)
    page.get_by_label("Experiment").fill(MARKUP_NAME)
    page.get_by_label("Step", exact=True).fill("2500")
    find_button(page, "Submit").click()
    expect(page.locator("#job-title")).to_have_text(f"Job 1: {MARKUP_NAME}, step 2500")
    expect(page.locator("#job-status")).to_have_text("50%")
    job = fake_server.store.get(page.url.partition("#")[2])
    stored_graph = fake_server.store.get_job_directory(job) / job["inputs"]["policy"] / "graph.json"
    assert stored_graph.read_bytes() == (BUNDLED_POLICY / "graph.json").read_bytes()

    fake_server.worker.outcomes[job["task_id"]] = 0.625
    expect(page.locator("#job .scores")).to_contain_text("0.625")
    expect(page.locator("figcaption")).to_contain_text(f"{MARKUP_NAME}: best 0.625 at step 2500")
    assert page.locator("img").count() == 0
    with page.expect_download() as download:
        page.get_by_role("link", name="Download results.json").click()
    assert download.value.suggested_filename == "img-src-x-onerror-alert-1-trot-é-step-2500-results.json"
    assert json.loads(download.value.path().read_text())["scores"]["benchmark"] == 0.625

    fake_server.worker.rendering_enabled.clear()
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Open the report").click()
    expect(popup.value.get_by_role("status")).to_contain_text(f"Rendering the report of {MARKUP_NAME}, step 2500… 1 s")
    fake_server.worker.rendering_enabled.set()
    popup.value.wait_for_url("**/report")
    expect(popup.value.locator("h1")).to_have_text(f"{MARKUP_NAME}, step 2,500")
    expect(popup.value.locator("body")).to_contain_text("0.625")
    with popup.value.expect_download() as download:
        popup.value.get_by_role("link", name="cells.csv").click()
    assert download.value.suggested_filename.endswith("-trot-é-step-2500-cells.csv")


def test_errors_name_the_forms_fields(page, fake_server, tmp_path):
    for name, size in [("a.pt", 10), ("b.pt", 10), ("large.pt", 5_000_001)]:
        (tmp_path / name).write_bytes(bytes(size))
    page.goto("/")
    expect(page.locator("#setup")).to_contain_text("protocol standard")
    for names, message in [(["large.pt"], "The files are larger than 5 MB"), (["a.pt", "b.pt"], "A job takes one")]:
        page.get_by_label("Policy file").set_input_files([tmp_path / name for name in names])
        find_button(page, "Submit").click()
        expect(page.locator("#submit-error")).to_contain_text(f"Policy file: {message}")
        expect(page.get_by_label("Policy file")).to_be_focused()

    page.select_option("#source", "path")
    page.get_by_label("Path or URL").fill(str(BUNDLED_POLICY))
    page.get_by_label("Step", exact=True).fill(str(2**53))
    find_button(page, "Submit").click()
    expect(page.locator("#submit-error")).to_have_text(f"Step: Input should be less than {2**53}.")

    page.get_by_label("Step", exact=True).fill("0")
    find_button(page, "Submit").click()
    page.wait_for_url("**/#*")
    fake_server.worker.outcomes[page.url.partition("#")[2]] = CallError("It has no contract. Give one in task_name.")
    expect(page.locator("#job p.bad")).to_have_text("It has no contract. Give one in the Contract field.")
    expect(page.locator("td.status")).to_have_attribute("title", "It has no contract. Give one in the Contract field.")


def test_cancel_is_immediate_moves_no_other_job_and_is_undone(page, fake_server):
    first, second, third = (fake_server.submit() for _ in range(3))
    page.goto("/")
    held_requests = []
    page.route("**/cancel", lambda route: held_requests.append(route))
    button_box = find_button(page, "Cancel job 2").bounding_box()
    find_button(page, "Cancel job 2").dblclick()
    expect(find_row(page, second).locator(".status")).to_have_text("cancelled")
    assert fake_server.get_job_status(second) == "pending"  # the server has not received the request
    page.unroute("**/cancel")  # which sends it
    expect(page.locator("#counts")).to_have_text("1 pending, 1 processing, 1 cancelled")
    assert fake_server.get_job_status(second) == "cancelled"
    assert find_button(page, "Undo cancelling job 2").bounding_box() == button_box

    find_button(page, "Undo cancelling job 2").click()
    find_button(page, "Cancel job 1").click()
    wait_until(lambda: fake_server.get_job_status(second) == "processing", 60)  # it is ahead of the third again
    find_button(page, "Undo cancelling job 1").click()
    fake_server.worker.outcomes |= {first: 0.1, second: 0.2, third: 0.3}
    page.locator("h1").hover()
    expect(page.locator("#jobs td.score")).to_have_text(["0.300", "0.200", "0.100"])
    assert fake_server.request("POST", f"/jobs/{first}/restore")[0] == 409


@pytest.mark.parametrize("has_touch", [False, True])
def test_a_second_click_undoes_the_cancellation_after_an_earlier_job_has_finished(browser, fake_server, has_touch):
    first, _, third, fourth = (fake_server.submit() for _ in range(4))
    viewport = PHONE_VIEWPORT if has_touch else None
    with browser.new_context(base_url=fake_server.url, has_touch=has_touch, viewport=viewport) as context:
        (page := context.new_page()).goto("/")
        (button := find_button(page, "Cancel job 3")).scroll_into_view_if_needed()
        box, click = button.bounding_box(), page.touchscreen.tap if has_touch else page.mouse.click
        click(*(center := (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)))
        fake_server.worker.outcomes[first] = 0.1
        expect(page.locator("#counts")).to_have_text("1 pending, 1 processing, 1 finished, 1 cancelled")
        page.wait_for_timeout(1000)  # so that it is not a double click, which is ignored
        click(*center)
        expect(page.locator("#counts")).to_have_text("2 pending, 1 processing, 1 finished")
    assert fake_server.get_job_status(third) == fake_server.get_job_status(fourth) == "pending"


def test_a_curve_shows_every_job_and_follows_a_deletion(page, fake_server):
    best, other = fake_server.add_finished_job(0.732), fake_server.add_finished_job(0.014)
    page.goto(f"/#{best}")
    expect(page.locator("figcaption")).to_contain_text("best 0.732 at step 0, job 1")
    expect(page.locator("#curves circle")).to_have_count(2)
    page.once("dialog", lambda dialog: dialog.accept())
    find_button(page, "Delete").click()
    expect(page.locator("figcaption")).to_contain_text("best 0.014 at step 0, job 2")
    expect(page.locator("#job")).to_contain_text("This job has been deleted")

    # The number of finished jobs is the same in consecutive polls.
    with fake_server.store._lock:
        fake_server.store.delete(fake_server.store.get(other))
        fake_server.add_finished_job(0.5)
    expect(page.locator("figcaption")).to_contain_text("best 0.500 at step 0, job 3")
    page.goto(f"/loading.html?job={best}")
    expect(page.get_by_role("alert")).to_contain_text("This job has been deleted")


def test_jobs_are_cancelled_opened_and_compared_by_keyboard(page, fake_server):
    for score, step in [(0.29, 500), (0.72, 1000), (0.27, 1000)]:
        fake_server.add_finished_job(score, "trot", step)
    _, pending = fake_server.submit(), fake_server.submit()
    page.goto("/")
    press_tab_until(page, find_button(page, "Cancel job 4"))
    page.keyboard.press("Enter")
    expect(find_button(page, "Undo cancelling job 4")).to_be_focused()
    wait_until(lambda: fake_server.get_job_status(pending) == "processing", 60)
    page.keyboard.press("Enter")
    expect(find_button(page, "Cancel job 4")).to_be_focused()

    fake_server.worker.outcomes |= {job["task_id"]: 0.1 for job in fake_server.get("/jobs")["jobs"]}
    expect(page.locator("#counts")).to_have_text("5 finished")
    # Its button has been removed and its row has moved.
    expect(page.get_by_role("link", name="Job 4", exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#job-title")).to_be_focused()

    for number in (3, 2, 1):
        press_tab_until(page, page.get_by_label(f"Compare job {number}"))
        page.keyboard.press("Space")
    fake_server.add_finished_job(0.5)
    expect(page.locator("#counts")).to_have_text("6 finished")
    expect(page.get_by_label("Compare job 1")).to_be_focused()
    press_tab_until(page, page.get_by_role("link", name="Compare 3 jobs"))
    with page.expect_popup() as popup:
        page.keyboard.press("Enter")
    popup.value.wait_for_url("**/compare?*")
    ranked_labels = ["trot, step 1,000 (job 2)", "trot, step 500", "trot, step 1,000 (job 3)"]
    expect(popup.value.get_by_role("row").first.get_by_role("columnheader")).to_have_text(ranked_labels)
    expect(popup.value.get_by_role("row", name="benchmark").first).to_contain_text(
        re.compile("0.720.*0.290.*0.270", re.S)
    )


def test_a_comparison_needs_different_finished_jobs(fake_server):
    finished, running = fake_server.add_finished_job(0.5), fake_server.submit()
    for others, expected_status in [([], 422), ([finished], 422), (["unknown"], 404), ([running], 409)]:
        query = "&".join(f"job={task_id}" for task_id in [finished, *others])
        assert fake_server.request("GET", f"/compare?{query}")[0] == expected_status


@pytest.mark.parametrize("width", [390, 1000, 1280])
def test_nothing_is_clipped_and_a_video_scrolls_into_view(page, fake_server, width):
    task_id = fake_server.add_finished_job(0.732, "a_long_experiment_name_" * 8, 2_000_000_000)
    fake_server.add_finished_job(0.014, "a_long_experiment_name_" * 8, 1_000_000_000)
    fake_server.submit(step=1_000_000)
    page.set_viewport_size(PHONE_VIEWPORT | {"width": width})
    page.goto(f"/#{task_id}")
    expect(page.locator("#jobs td.status")).to_have_text(["50%", *["contract suspect"] * 2])
    expect(page.locator("#job-title")).to_be_in_viewport()
    clipped = page.locator("html, .scroll, #jobs td:not(.truncated), .scores b, svg text").evaluate_all(
        """nodes => nodes.filter(node => {
            const box = node.getBoundingClientRect();
            const limit = (node.ownerSVGElement ?? document.documentElement).getBoundingClientRect();
            const overflows = node instanceof HTMLElement && node.scrollWidth > node.clientWidth + 1;
            return overflows || box.left < limit.left || box.right > limit.right;
        }).map(node => node.outerHTML.slice(0, 100))"""
    )
    assert clipped == []

    fake_server.worker.rendering_enabled.clear()
    page.get_by_role("button", name="Watch").first.click()
    expect(page.locator("#video-note")).to_have_text(re.compile(r"Rendering flat.* \d+ s"))
    expect(page.locator("#video-note")).to_be_in_viewport()
    page.evaluate("scrollTo(0, 0)")
    fake_server.worker.rendering_enabled.set()
    expect(page.locator("video")).to_be_in_viewport(ratio=0.99)


def test_a_lost_connection_is_reported_until_it_returns(page, fake_server):
    fake_server.submit()
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("/")
    find_button(page, "Cancel job 1").scroll_into_view_if_needed()
    fake_server.stop()
    expect(page.get_by_text("The connection to the server is lost")).to_be_in_viewport()
    find_button(page, "Cancel job 1").press("Enter")
    expect(page.locator("#action-error")).to_contain_text("Job 1 was not cancelled. The server does not answer.")
    expect(find_button(page, "Cancel job 1")).to_be_focused()
    fake_server.start()
    expect(page.locator("#poll-error")).to_be_hidden()
