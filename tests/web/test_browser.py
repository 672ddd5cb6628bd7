import os
import re
import shutil
import signal
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from playwright.sync_api import expect, sync_playwright

from clusterd.core.model.faults import Fault, Level
from clusterd.store.database import open_database
from tests.support import fleet
from tests.support.security import Keys
from tests.support.server import Server
from tests.support.status_view import (
    NASTY,
    RESCHEDULED,
    fail_job,
    items,
    latest_incident,
    lost_gpu,
    report,
)
from tests.support.waiting import until

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    assert path, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        opened, errors = context.new_page(), []
        opened.on("pageerror", lambda error: errors.append(error))
        opened.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        yield opened
        assert errors == []


def test_a_fault_arrives_live_leads_to_its_incident_and_the_node_is_released(server, page):
    server.add_job("train", RESCHEDULED)
    report(server, "train-n1")
    page.goto(server.url)
    expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.get_by_role("link", name="train-n1: healthy")).to_be_visible()
    page.evaluate("window.notReloaded = true")

    report(server, "train-n1", lost_gpu())
    expect(page.get_by_role("link", name="train-n1: faulty, withheld")).to_be_visible()
    assert page.evaluate("window.notReloaded")
    number = latest_incident(server, job="train", action="reschedule-pod")["id"]
    page.get_by_role("link", name=f"Incident #{number}").click()
    expect(page.get_by_role("heading", name="Reschedule the pod")).to_be_visible()
    expect(page.locator(".timeline .evidence").first).to_contain_text("GPU 3 of train-n1 fell off")

    server.place_pod("train", 1, "spare")
    expect(page.locator(".heading .state")).to_have_text("Recovered")

    page.get_by_role("link", name="train-n1", exact=True).first.click()
    expect(page.get_by_text("gets no new pods", exact=True)).to_be_visible()
    page.get_by_role("button", name="Release train-n1").click()
    page.get_by_label("Reason").fill("reseated the card")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text(
        "Node train-n1 is released. That overrules what is still open: GPU 3 of train-n1 fell off"
    )
    expect(page.get_by_text("gets no new pods", exact=True)).to_be_hidden()
    assert server.get("/api/v1/nodes/train-n1")["takes_pods"]
    assert items(server, "journal", kind="operator")[0]["text"].endswith("reseated the card")


def test_the_keyboard_is_enough_and_keeps_its_place(server, page):
    for name in ("a-1", "a-2"):
        report(server, name)
    page.goto(server.url)
    page.get_by_role("link", name="a-1: healthy").focus()
    page.keyboard.press("ArrowRight")
    report(server, "a-2", lost_gpu())
    expect(page.get_by_role("link", name="a-2: faulty")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("a-1\n")
    expect(page).to_have_url(f"{server.url}/nodes/a-1")

    page.goto(f"{server.url}/nodes")
    page.get_by_label("Name or address").fill("A-")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{server.url}/nodes?search=A-")
    expect(page.locator("tbody tr")).to_have_count(2)


def test_the_theme_is_kept(server, page):
    page.goto(server.url)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_every_page_fits_a_phone_and_keeps_text_as_text(server, page):
    name = NASTY + "long" * 40
    number = fail_job(server, name)["id"]
    page.set_viewport_size({"width": 360, "height": 700})
    lists = ("incidents", "nodes", "jobs", "pods", "faults", "journal")
    for path in ("", *lists, "costs", "report", "docs"):
        page.goto(f"{server.url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.locator("main img").count() == 0, path
    page.goto(f"{server.url}/incidents/{number}")
    for kind in ("jobs", "nodes"):
        page.locator(f"main a[href^='/{kind}/']").first.click()
        expect(page).to_have_url(re.compile(f"/{kind}/"))
        expect(page.locator("h1")).to_contain_text("<img src=x onerror=")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, kind


@pytest.mark.parametrize("width", [1280, 360])
def test_a_long_code_is_shown_whole(server, page, width):
    code = "Hardware Failure / Parameter Plane Cable / Link Down"
    report(
        server, "c87ddef7-1c2b-4b4e-ade6-e987e114a205", Fault(code, Level.SEPARATE_NODE, unit="0")
    )
    until(lambda: items(server, "faults"))
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{server.url}/faults")
    for box in (page.get_by_text(code, exact=True), page.locator(".card:has(> table)")):
        assert box.evaluate("(box) => box.scrollWidth <= box.clientWidth")


def test_another_site_cannot_make_the_browser_write(server, page, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        with page.expect_response("**/pause") as answer:
            page.evaluate(
                "url => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob(['{}'])})"
                ".then(() => 0, () => 0)",
                f"{server.url}/api/v1/pause",
            )
        page.close()
        other.shutdown()
    assert answer.value.status == 403
    assert server.get("/api/v1/summary")["pause"] is None


def test_a_lost_server_shows_and_a_token_is_asked_for(tmp_path, page):
    with Server(tmp_path, operator_token="s3cret") as server:
        report(server, "only")
        page.goto(server.url)
        expect(page.locator("#pulse")).to_have_text("Live")
        server.kill()
        expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")
        server.start()
        expect(page.locator("#pulse")).to_have_text("Live")
        expect(page.get_by_role("alert")).to_be_hidden()

        page.get_by_role("button", name="Pause evictions").click()
        page.get_by_label("Reason").fill("upgrade")
        page.get_by_label("token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("the token is wrong")
        page.get_by_label("token").fill("s3cret")
        page.keyboard.press("Enter")
        expect(page.locator("#notices")).to_contain_text("upgrade")


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def test_a_viewer_signs_in_and_an_order_needs_an_operator(tmp_path, page):
    keys = Keys(tmp_path)
    viewer = keys.token("viewer", "vi")
    with Server(tmp_path, token_secrets_file=keys.secrets_file) as server:
        server.add_node("n1")
        page.goto(f"{server.url}/?period=7d")
        expect(page.locator("#sign-in")).to_have_css("max-width", "440px")  # it has its style
        expect(page.get_by_label("Token")).to_be_focused()
        for token, cause in (
            (f"“{viewer}”", "is wrong"),
            (keys.token("viewer", "vi", 1), "expired"),
        ):
            sign_in(page, token)
            expect(page.get_by_role("alert")).to_contain_text(cause)
        sign_in(page, f" {viewer} ")
        expect(page).to_have_url(f"{server.url}/?period=7d")
        expect(page.get_by_text("Signed in as vi (viewer)")).to_be_visible()
        page.get_by_role("button", name="Pause").click()
        dialog = page.get_by_role("dialog")
        dialog.locator("[name=reason]").fill("upgrade")
        for token, cause in ((viewer, "vi may not make changes"), ("“x”", "the token is wrong")):
            dialog.get_by_label("token").fill(token)
            dialog.locator("#order-send").click()
            expect(dialog.get_by_role("alert")).to_contain_text(cause)
        dialog.get_by_label("token").fill(keys.token("operator", "night-shift"))
        dialog.locator("#order-send").click()
        expect(page.locator("#notices")).to_contain_text("night-shift", timeout=60_000)

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert not page.evaluate("sessionStorage.token")
        assert page.goto(server.url).status == 401


def test_an_operator_signs_in_once_and_an_open_page_names_a_revoked_token(tmp_path, page):
    keys = Keys(tmp_path)
    with Server(tmp_path, token_secrets_file=keys.secrets_file) as server:
        server.add_node("n1")
        page.goto(server.url)
        sign_in(page, keys.token("operator", "op"))
        page.get_by_role("button", name="Pause").click()
        page.get_by_label("Reason").fill("upgrade")
        page.keyboard.press("Enter")
        expect(page.locator("#notices")).to_contain_text("upgrade", timeout=60_000)

        keys.secrets_file.write_text(f"{keys.secret}\nrevoke operator op\n")
        expect(page.locator("#stale")).to_contain_text("the token of operator op is revoked")
        page.reload()
        expect(page.get_by_role("alert")).to_have_text("The token of operator op is revoked.")


def test_the_printed_link_signs_in_and_its_buttons_work(tmp_path, page):
    with Server(tmp_path, token_secrets_file=Keys(tmp_path).secrets_file) as server:
        server.add_node("n1")
        page.goto(server.command_line("dashboard").stdout.strip())
        expect(page.locator("#pulse")).to_have_text("Live", timeout=60_000)
        assert page.url == f"{server.url}/"
        page.get_by_role("button", name="Pause").click()
        page.get_by_label("Reason").fill("upgrade")
        page.keyboard.press("Enter")
        expect(page.locator("#notices")).to_contain_text("upgrade", timeout=60_000)


def test_a_list_is_sorted_by_keyboard_and_its_form_follows_the_address(server, page):
    for name in ("sorted-2", "sorted-1"):
        report(server, name)
    report(server, "sorted-10", lost_gpu())
    names = page.locator("td.name")
    page.goto(f"{server.url}/nodes?search=sorted&utm_source=chat")
    expect(names).to_have_text(["sorted-1", "sorted-2", "sorted-10"])
    page.get_by_role("link", name="Health", exact=True).press("Enter")
    expect(page).to_have_url(f"{server.url}/nodes?search=sorted&sort=health")
    expect(names).to_have_text(["sorted-10", "sorted-1", "sorted-2"])
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Health")
    export = page.get_by_role("link", name="Export")
    expect(export).to_have_attribute("href", "/api/v1/nodes.csv?search=sorted&sort=health")

    page.get_by_label("Name or address").fill("sorted-2")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{server.url}/nodes?search=sorted-2&sort=health")
    page.go_back()
    expect(page.get_by_label("Name or address")).to_have_value("sorted")

    page.goto(f"{server.url}/faults?open=false")
    page.get_by_role("textbox", name="Node").fill("sorted")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{server.url}/faults?node=sorted&open=false")


def test_the_dialog_asks_for_a_reason_and_offers_only_what_can_be_done(server, page):
    report(server, "held")
    page.goto(f"{server.url}/nodes/held")
    page.get_by_role("button", name="Isolate device 3").click()
    expect(page.get_by_text("the whole node gets none")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Isolate held").click()
    page.get_by_label("Reason").fill("  ")
    page.keyboard.press("Enter")
    expect(page.locator("dialog [name=reason]:invalid")).to_be_visible()
    page.get_by_label("Reason").fill("fan")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Release held").click()
    expect(page.get_by_label("Reason")).to_be_visible()
    expect(page.get_by_label("For how long")).to_be_hidden()


def test_an_unanswered_order_says_so_and_leaves_the_next_dialog_alone(server, page):
    report(server, "frozen")
    page.clock.install()
    page.goto(f"{server.url}/nodes/frozen")

    def give(button):
        page.get_by_role("button", name=button).click()
        page.get_by_label("Reason").fill("fan")
        page.keyboard.press("Enter")

    server.process.send_signal(signal.SIGSTOP)
    try:
        give("Isolate device 1")
        page.clock.fast_forward(16_000)
        expect(page.locator("#order-error")).to_contain_text("its outcome is unknown")
        page.keyboard.press("Escape")
        give("Isolate device 2")
        page.get_by_role("button", name="Close").click()
        expect(page.get_by_role("status")).to_contain_text("may still be carried out")
        page.get_by_role("button", name="Isolate frozen").click()
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("status")).to_have_text("Device 2 of frozen is isolated.")
    expect(page.get_by_role("heading", name="Isolate frozen")).to_be_visible()


def test_a_grouped_map_by_keyboard_over_tls(tmp_path, browser, database_url):
    with open_database(database_url) as database:
        fleet.fill(database, time.time(), nodes=1, incidents=20)
    keys = Keys(tmp_path)
    settings = {name: value for name, value in keys.settings.items() if "client_ca" not in name}
    server = Server(tmp_path, database_url, anonymous_view=True, **settings)
    for number in range(600):
        server.add_node(f"gpu-{number}")
    with server, browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(server.url)
        assert page.url.startswith("https://")
        expect(page.locator("#pulse")).to_have_text("Live")
        expect(page.locator(".map a")).to_have_count(300)
        page.locator(".map a").first.focus()
        for _ in range(5):
            page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(page.locator("td.name")).to_have_text(["gpu-10", "gpu-11"])
