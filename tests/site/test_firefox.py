"""The main path in Firefox, which Playwright can drive only in a build of its own."""

import shutil
import socket

import pytest
from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

from tests.site.runs import FETCHES


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("Firefox is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Whatever Firefox would fetch for itself goes to the discard port.
    offline = {"network.proxy.type": 1, "network.proxy.socks": "127.0.0.1"}
    offline |= {"network.proxy.socks_port": 9, "network.proxy.socks_remote_dns": True}
    saving = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    saving |= {"browser.download.alwaysOpenPanel": False, "dom.events.testing.asyncClipboard": True}
    log = str(tmp_path / "firefox.log")
    browser = Marionette(
        bin=program, port=port, headless=True, gecko_log=log, prefs=offline | saving
    )
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


def test_the_main_path_with_copying_and_downloading(story, firefox, tmp_path):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def wait_for(selector, count):
        def is_there(_):
            return len(firefox.find_elements(By.CSS_SELECTOR, selector)) == count

        Wait(firefox, timeout=60).until(is_there, message=selector)

    firefox.navigate(story.as_uri())
    assert "got better" in find("h1").text
    find("#chart-scores .canvas").click()
    wait_for("#chart-scores .drawn .live .point", 15)
    find("#next").click()
    wait_for("#iteration-3.current", 1)
    assert find("#iteration-3 ins").text == "; fetches sticks"
    wait_for("#picture[data-shown='3']", 1)
    find(".band svg").click()
    wait_for("#opened-row .marks i", 5)
    find("#winner > summary").click()
    find("#copy").click()
    Wait(firefox).until(lambda _: find("#copied").text == "Copied.")
    paste = "navigator.clipboard.readText().then(arguments[0])"
    assert firefox.execute_async_script(paste, sandbox=None) == FETCHES
    find("#check > summary").click()
    find("[data-download=log]").click()
    saved, log = tmp_path / "pets.jsonl", (story.parents[2] / "pets.jsonl").read_bytes()
    Wait(firefox, timeout=30).until(lambda _: saved.exists() and saved.read_bytes() == log)
    find("#compare > summary").click()
    wait_for("#comparison ins", 2)
    find("#rows > summary").click()
    find("#row-search").send_keys("won't")
    wait_for("#row-list li", 1)
    firefox.refresh()
    wait_for("#row-list li", 1)
