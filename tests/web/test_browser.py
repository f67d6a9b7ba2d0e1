"""The page in a real Chromium, with a real daemon."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.serving import spawn_web

TOKEN = "0123456789abcdef"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CHECKS = '''
    import time

    from keysarium_worker.sdk import Context, Model, worker

    class Params(Model):
        used: int = 10

    @worker
    def slow(ctx: Context) -> None:
        """Counts the files named step-*."""
        while True:
            ctx.progress("counting", len(list(ctx.project.glob("step-*"))), 5)
            time.sleep(0.1)

    @worker
    def disk(ctx: Context, params: Params) -> None:
        """Watches the disk."""
        ctx.finding("disk/full", "warning", f"{params.used} % used", fix="Delete <b>something</b>")
        ctx.report("# Disk report\\n\\n<script>document.title = 'ran'</script>\\n")
'''


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page()
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def test_start_watch_stop_and_read_a_report(site, page):
    site.write("checks.py", CHECKS)
    site.configure(*(f'[workers.{name}]\npython = "checks:{name}"' for name in ("slow", "disk")))
    site.serve()
    server, port = spawn_web(site, env={"KEYSARIUM_WEB_TOKEN": TOKEN})
    origin, addresses, complaints = f"http://127.0.0.1:{port}/", [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))

    page.goto(origin)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#headline")).to_contain_text("Nothing has been checked yet")
    expect(page.locator(".figures")).to_contain_text("Running")

    page.get_by_role("button", name="Run slow").click()
    expect(page.locator("#now")).to_contain_text("0 of 5")
    (stop := page.get_by_role("button", name="Stop")).focus()
    site.write("step-1", "")
    site.write("step-2", "")
    expect(page.locator("#now")).to_contain_text("2 of 5")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "2")
    expect(stop).to_be_focused()  # neither a reload nor a refresh has taken it away
    page.keyboard.press("Enter")
    expect(page.locator("#recent")).to_contain_text("Stopped")
    expect(page.locator("#now")).to_contain_text("Nothing is running")
    assert [status["status"] for status in site.statuses()] == ["stopped"]

    page.get_by_role("link", name="Options for disk").click()
    page.get_by_label("used").fill("91")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#headline")).to_contain_text("91 % used")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#findings")).to_contain_text("Delete <b>something</b>")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#findings").get_by_role("link", name="disk").click()
    expect(page.get_by_role("heading", name="Disk report")).to_be_visible()
    expect(page.locator("#report")).to_contain_text("<script>")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.goto(origin)
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("stopped updating")
    assert complaints == []
    assert [address for address in addresses if not address.startswith(origin)] == []
