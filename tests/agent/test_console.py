"""The console in Chromium, against a real daemon. SCREENSHOTS=DIR saves a picture of each page."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from sandboxd.host.packages import can_install, install
from tests.harness import ROOT
from tests.harness.provider import Step, call, run, with_model
from tests.harness.watching import finish, texts

AXE = ROOT / "agent/console/node_modules/axe-core/axe.min.js"
pytestmark = pytest.mark.timeout(400)  # The first test may install Chromium.
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        assert can_install(), "Install Chromium: `sudo apt-get install chromium fonts-dejavu-core`."
        install("chromium", "fonts-dejavu-core")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    context, faults = browser.new_context(viewport={"width": 1360, "height": 860}), []
    context.on("weberror", lambda fault: faults.append(fault.error))

    def open(link):
        (page := context.new_page()).goto(link)
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        return page

    yield open
    context.close()
    assert faults == []


@pytest.fixture
def page(open_page, agent, thread):
    opened = open_page(agent.cli("console").stdout)
    opened.goto(f"{agent.url}/#/threads/{thread.id}")
    return opened


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.click()


def say(page, text, button="Send"):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, button)
    expect(page.get_by_label("Message", exact=True)).to_be_empty()


def test_ask_approve_steer_reload_and_fork(agent, thread, page, open_page, model, web):
    log = page.get_by_role("log")
    model.will(run(f"curl -s a.test:{web.port}"), Step("Thinking it **over**", fault="hang"))
    page.locator("input[type=file]").set_input_files(
        {"name": "a.csv", "mimeType": "", "buffer": b"1,2"}
    )
    expect(page.get_by_text("3 B of 100 MB")).to_be_visible()
    say(page, "Fetch it.")
    expect(log.get_by_label("New domain")).to_contain_text(f"a.test:{web.port}")
    press(log, "Allow")
    expect(log).to_contain_text("Thinking it over")
    say(page, "Be brief.")
    page.get_by_label("Waiting message", exact=True).fill("Be very brief.")
    page.get_by_label("Message", exact=True).focus()
    other = open_page(page.url)
    expect(other.get_by_label("Waiting message", exact=True)).to_have_value("Be very brief.")
    page.reload()
    expect(log).to_contain_text("Thinking it over")
    model.release.set()
    for tab in (page, other):
        expect(tab.get_by_role("log")).to_contain_text("Finished")
    assert log.inner_text() == other.get_by_role("log").inner_text()
    assert log.inner_text().count("Thinking it over") == 1
    assert "hello from the origin" in model.heard and "Be very brief." in model.heard

    log.get_by_role("button", name="Fork from here").first.click()
    expect(log).to_contain_text("Forked from another thread")
    expect(log).not_to_contain_text("Thinking")


ON_FIRST_DRAW = """new MutationObserver((_, observer) => {
  if (!document.querySelector("h1")) return;
  observer.disconnect();
  %s;
}).observe(document, {childList: true, subtree: true})"""


@pytest.mark.parametrize(
    ("action", "appears"),
    [
        ("location.hash = '/members'", "h1:text('Members')"),
        ("dispatchEvent(new KeyboardEvent('keydown', {key: 'k', ctrlKey: true}))", "dialog"),
        ("document.querySelector('.bar button').click()", ".app.menu"),
    ],
    ids=["address", "shortcut", "menu"],
)
def test_what_is_done_the_moment_the_console_appears_counts(open_page, agent, action, appears):
    page = open_page(agent.cli("console").stdout)
    page.add_init_script(ON_FIRST_DRAW % action)
    page.reload()
    expect(page.locator(appears)).to_be_visible()


def test_a_run_that_ends_while_its_page_loads_is_shown_as_ended(page, thread, model):
    model.will(Step("Done.", fault="hang"))
    thread.send("Go.")
    expect(page.get_by_role("log")).to_contain_text("Done.")
    page.route(re.compile("/transcript"), lambda route: None)  # Holds the request back.
    page.reload()
    header = page.locator(".thread > header")
    expect(header).to_contain_text("running")
    model.release.set()
    thread.wait()
    page.unroute_all()  # This lets the held request go on.
    expect(page.get_by_role("log")).to_contain_text("Finished")
    expect(header).not_to_contain_text("running")


def test_stop_asks_about_the_queue(page, thread, model):
    model.will(run("echo $((6 * 7)); sleep 600"))
    say(page, "Go.")
    expect(page.get_by_role("log")).to_contain_text("42")
    say(page, "Later.", "After this run")
    expect(page.get_by_label("Waiting message", exact=True)).to_be_visible()
    press(page, "Stop")
    press(page, "Stop and keep them")
    expect(page.get_by_role("log")).to_contain_text("Run stopped")
    press(page, "Send now")
    expect(page.get_by_role("log")).to_contain_text("Finished")
    assert texts(thread, "message") == ["Go.", "Later."]


def test_the_sandbox_works_without_a_model_and_through_a_restart(start_daemon, open_page):
    daemon = start_daemon()
    page = open_page(daemon.console)
    ticket = {"Authorization": f"Bearer {daemon.console.partition('=')[2]}"}
    assert daemon.http.get("/v1/me", headers=ticket).status_code == 401  # It is good only once.
    press(page, "Start")
    press(page, "Terminal")
    expect(page.locator(".screen")).to_contain_text("user@sandbox")
    page.keyboard.type("echo $((6 * 7)) >answer.txt; echo saved $?\n")
    expect(page.locator(".screen")).to_contain_text("saved 0")
    press(page, "Files")
    press(page, "answer.txt")
    expect(page.get_by_role("dialog")).to_contain_text("42")
    page.keyboard.press("Escape")
    daemon.restart()
    say(page, "Hello?")
    expect(page.get_by_role("log")).to_contain_text("Run failed: No model is configured")
    assert page.get_by_role("log").inner_text().count("Hello?") == 1


def test_what_a_model_wrote_neither_runs_nor_fetches(page, thread, model, web):
    url = f"http://127.0.0.1:{web.port}/"
    html = (
        f"<h1>Shown</h1><img src={url} onerror=alert(1)><link rel=stylesheet href={url}>"
        f"<meta http-equiv=refresh content='0;url={url}'><iframe src={url}></iframe>"
        f"<style>*{{background:url({url})}}</style><script>fetch('{url}')</script>"
    )
    page.on("dialog", lambda _: pytest.fail("A script ran."))
    name = "<img src=x onerror=alert(1)>.html"
    model.will(call("write_file", path=name, content=html), call("save_output", path=name))
    model.will(f"![a]({url}) [b](javascript:alert(1)) {html}")
    finish(thread)
    expect(page.get_by_role("log")).to_contain_text("[image: a]")
    expect(page.locator(".markdown a, .markdown img")).to_have_count(0)
    page.get_by_role("link", name=re.compile("<img src=x")).click()
    expect(page.frame_locator("iframe").get_by_text("Shown")).to_be_visible()
    page.evaluate("url => fetch(url).catch(() => {})", url)  # The policy forbids even our own code.
    assert web.seen == []


def test_the_policy_editor_validates_and_keeps_anothers_edit(start_daemon, open_page):
    daemon = start_daemon()
    page = open_page(daemon.console)
    page.get_by_role("link", name="Policies").click()
    editor = page.get_by_label("Policy text")
    editor.fill("\nalow = []")
    expect(page.get_by_text("default.toml:2: Unknown key")).to_be_visible()
    editor.fill('allow = ["a.test"]')
    press(page, "Save")
    expect(page.get_by_text("Saved in")).to_be_visible()
    page.get_by_label("Host, under").fill("a.test")
    press(page, "Explain")
    expect(page.get_by_text("allow a.test")).to_be_visible()
    (daemon.policies / "default.toml").write_text("# Theirs")
    editor.fill("# Mine")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed meanwhile")
    assert (daemon.policies / "default.toml").read_text() == "# Theirs"


def test_a_long_thread_opens_at_its_end(agent, page, thread):
    for number in range(100):
        thread.write_document(str(number))
    finish(thread, "The end.")
    with page.expect_response(re.compile("/transcript")) as first:
        page.reload()
    assert len(first.value.json()["items"]) == 60
    expect(page.get_by_role("log")).to_contain_text("The end.")
    expect(page.get_by_role("button", name="Show earlier")).to_be_visible()


PLOT = """import pandas as pd
sales = pd.read_csv('sources/sales.csv')
sales.plot.barh(x='city', figsize=(6, 1.7), legend=False, ylabel='');"""


def test_every_page_is_accessible_wide_and_narrow(start_daemon, provider, model, open_page):
    daemon = start_daemon(**with_model(provider))
    team, thread = daemon.client.team, daemon.client.create_thread(title="Sales by city")
    team.save("memories", "accounts", {"description": "What we agreed with customers"})
    team.remember("accounts", "Figures are in thousands of euros.")
    thread.add_source("sales.csv", b"city,sales\nOslo,7\nLima,5\nPune,9\n")
    model.will(
        call("run_python", code=PLOT), call("save_output", path="sources/sales.csv", title="Sales")
    )
    model.will(
        call("suggest", kind="instructions", text="Sort bar charts."), "**Pune** sold most, with 9."
    )
    finish(thread, "Which city sold most?")
    model.will(run("curl -s https://rates.test/latest"))
    thread.send("Convert that to dollars at today's rate.")
    thread.wait()

    page, output = open_page(daemon.console), daemon.client.library.search()[0].id
    views = [
        (route, None) for route in ("", "library", f"library/{output}", "agents", "agents/default")
    ]
    views += [
        (route, None)
        for route in (
            "knowledge",
            "knowledge/accounts",
            "sandboxes",
            "network",
            "policies",
            "members",
        )
    ]
    views += [
        (f"threads/{thread.id}", button) for button in (None, "Settings", "Context", "Sandbox")
    ]
    for width, scheme in ((1360, "light"), (390, "dark")):
        page.set_viewport_size({"width": width, "height": 1060})
        page.emulate_media(color_scheme=scheme)
        for number, (route, button) in enumerate(views):
            page.goto(f"{daemon.url}/?{number}#/{route}")
            expect(page.get_by_role("heading", level=1)).to_be_visible()
            if button:
                page.locator(".thread > header").get_by_role("button", name=button).click()
            expect(page.locator("main :is(table, form, article)").first).to_be_attached()
            page.evaluate(AXE.read_text())
            found = page.evaluate("axe.run()")["violations"]
            serious = [
                (v["id"], v["nodes"][0]["html"])
                for v in found
                if v["impact"] in ("serious", "critical")
            ]
            assert serious == [], route
            assert page.evaluate("document.documentElement.scrollWidth") == width
            if directory := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=f"{directory}/{width}-{number:02}.png")
