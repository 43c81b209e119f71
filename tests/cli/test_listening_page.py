"""The listening test's page, in each browser.

The tests control playback and the clock, so that none depends on a sound device, timing or load. Those that reload
the page use a local server, because a page on file:// occasionally finds its storage empty.
"""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import soundfile

import vctool
from tests.support import JOHN

MOCK_BROWSER = """
window.realPlay = HTMLMediaElement.prototype.play;
HTMLMediaElement.prototype.play = async function () { this.dispatchEvent(new Event("playing")) };
window.realSource = Object.getOwnPropertyDescriptor(HTMLMediaElement.prototype, "src");
Object.defineProperty(HTMLMediaElement.prototype, "src", { set() {} });
window.clock = 0;
performance.now = () => clock;
window.prompts = [];
window.isConfirmed = true;
window.confirm = (text) => { prompts.push(text); return isConfirmed };
"""
MOCK_DOWNLOADS = """() => {
  HTMLAnchorElement.prototype.click = function () { window.savedName = this.download };
  URL.createObjectURL = (file) => { window.savedFile = file; return "" };
}"""
RESTORE_PLAYBACK = """() => {
  HTMLMediaElement.prototype.play = realPlay;
  Object.defineProperty(HTMLMediaElement.prototype, "src", realSource);
}"""
WARNS_ON_UNLOAD = """() => {
  const event = new Event("unload-check", { cancelable: true });
  window.onbeforeunload(event);
  return event.defaultPrevented;
}"""


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("listening")
    (directory / "system").mkdir()
    for name in ("s01", "s02", "s03"):
        soundfile.write(directory / f"system/{name}.wav", soundfile.read(JOHN / f"{name}.flac")[0][8000:20000], 16000)
    vctool.listening_test(directory / "system", directory / "test")
    return directory / "test/index.html"


@pytest.fixture
def file_url(page_path):
    return page_path.as_uri()


@pytest.fixture
def http_url(page_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=page_path.parent)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}/index.html"
        server.shutdown()
        thread.join()


def open_page(page, url):
    page.evaluate("window.onbeforeunload = null")
    page.goto(url)
    page.evaluate(f"() => {{ {MOCK_BROWSER} }}")


def enter_name(page, name):
    page.fill("#listener", name)
    page.keyboard.press("Enter")


def start_sitting(page, url, name):
    open_page(page, url)
    enter_name(page, name)
    page.wait_for_selector("#trial")


def fire_player_events(page, *names):
    page.evaluate("(names) => names.forEach((name) => player.dispatchEvent(new Event(name)))", list(names))


def play_clip(page):
    page.keyboard.press("Space")
    page.wait_for_selector("#clips .on")
    fire_player_events(page, "ended")


def answer_trials(page, *choices):
    for choice in choices:
        play_clip(page)
        page.keyboard.press(str(choice))


def get_answers(page):
    return page.evaluate("state.order.map((index) => state.answers[test.trials[index].id] ?? 0)")


def save_results(page):
    page.evaluate(MOCK_DOWNLOADS)
    page.keyboard.press("s")
    return page.evaluate("savedName"), json.loads(page.evaluate("savedFile.text()"))


def test_answers_wait_for_the_clip_to_end_and_the_last_screen_tells_if_they_are_saved(page, file_url):
    start_sitting(page, file_url, "<b>Ann")
    page.keyboard.press("Space")
    page.wait_for_selector("#clips .on")
    page.keyboard.press("1")
    assert get_answers(page) == [0, 0, 0]
    answer_trials(page, 2, 3, 4)
    assert "not saved" in page.inner_text("#status")
    page.keyboard.press("n")
    page.click("text=Continue as <b>Ann: 3 of 3 answered, not saved")
    file_name, saved = save_results(page)
    assert (saved["listener"], sorted(saved["answers"].values()), saved["revision"]) == ("<b>Ann", [2, 3, 4], 3)
    assert f"asked to download {file_name}" in page.inner_text("#status")


def test_a_clip_that_fails_to_play_does_not_enable_the_answers(page, file_url):
    start_sitting(page, file_url, "Ann")
    page.keyboard.press("Space")
    fire_player_events(page, "error", "ended")  # what Firefox does without an output device
    assert "cannot be played" in page.inner_text("#hint") and not page.locator("#choices button:enabled").count()


def test_an_unfinished_test_is_saved_under_a_new_name_each_time_and_leaving_it_unsaved_warns(page, file_url):
    start_sitting(page, file_url, "Ann")
    assert not page.evaluate(WARNS_ON_UNLOAD)
    answer_trials(page, 1)
    assert page.evaluate(WARNS_ON_UNLOAD)
    first_name, first = save_results(page)
    assert not page.evaluate(WARNS_ON_UNLOAD)
    answer_trials(page, 2)
    second_name, second = save_results(page)
    assert first_name != second_name and (len(first["answers"]), len(second["answers"])) == (1, 2)


def test_a_second_listener_starts_empty_and_the_first_resumes_by_name(page, http_url):
    start_sitting(page, http_url, "Ann")
    answer_trials(page, 5)
    start_sitting(page, http_url, "Bo")
    assert page.inner_text("#name") == "Bo" and get_answers(page) == [0, 0, 0]
    start_sitting(page, http_url, " ann")
    assert "Ann has answered 1 of 3" in page.evaluate("prompts[0]")
    assert get_answers(page) == [5, 0, 0] and page.inner_text("#count") == "Question 2 of 3"


def test_a_sitting_is_removed_after_confirmation(page, file_url):
    start_sitting(page, file_url, "Ann")
    answer_trials(page, 1, 2, 3)
    page.evaluate("isConfirmed = false")
    page.click("#remove")
    assert page.evaluate("localStorage.length") == 1 and "not saved" in page.evaluate("prompts[0]")
    page.evaluate("isConfirmed = true")
    page.click("#remove")
    assert page.evaluate("localStorage.length") == 0 and "Ann" not in page.inner_text("body")


def test_an_older_tab_does_not_overwrite_newer_answers(page, http_url):
    start_sitting(page, http_url, "Ann")
    play_clip(page)
    page.evaluate("window.onstorage = null")  # as in a tab that the browser has suspended
    newer = page.context.new_page()
    open_page(newer, http_url)
    newer.click("text=Continue as Ann")
    newer.evaluate("window.onstorage = null")
    answer_trials(newer, 4, 5)
    page.bring_to_front()
    page.wait_for_function("loadSittings().get(state.sitting).revision === 2", polling=20)
    page.keyboard.press("1")
    assert get_answers(page) == [4, 5, 0]


def test_navigation_debouncing_and_pressing_space_on_an_answer(page, file_url):
    start_sitting(page, file_url, "Ann")
    answer_trials(page, 1, 2)
    page.click("#back")
    page.click("#back")
    page.keyboard.press("3")
    assert get_answers(page) == [1, 2, 0]
    page.evaluate("clock += 600")
    page.dblclick("#choices button >> nth=4")
    assert get_answers(page) == [5, 2, 0]
    page.click("#forward")
    assert page.is_disabled("#forward")
    play_clip(page)
    page.focus("#choices button >> nth=2")
    page.keyboard.press("Space")
    assert get_answers(page) == [5, 2, 3]


def test_shortcuts_work_on_other_layouts_and_a_long_name_fits_a_phone(page, file_url):
    page.set_viewport_size({"width": 320, "height": 700})
    start_sitting(page, file_url, "W" * 80)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    play_clip(page)
    page.dispatch_event("body", "keydown", {"key": "é", "code": "Digit2"})  # AZERTY
    assert get_answers(page) == [2, 0, 0]
    page.dispatch_event("body", "keydown", {"key": "т", "code": "KeyN"})  # Russian
    assert page.is_visible("#welcome") and page.evaluate("document.documentElement.scrollWidth") <= 320


def test_it_works_with_site_data_blocked(page, file_url):
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('no') } })")
    start_sitting(page, file_url, "Ann")
    answer_trials(page, 1, 2, 3)
    assert page.is_visible("#blocked") and len(save_results(page)[1]["answers"]) == 3


def test_real_playback_and_download(page, file_url, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Firefox plays nothing without an output device, and Playwright cannot see its downloads")
    start_sitting(page, file_url, "Ann")
    page.evaluate(RESTORE_PLAYBACK)
    page.keyboard.press("Space")
    page.click("#choices button:enabled")
    with page.expect_download() as download:
        page.keyboard.press("s")
    assert list(json.loads(download.value.path().read_text())["answers"].values()) == [1]
