"""The page in a real Chromium."""

import shutil
import warnings

import pytest
from playwright.sync_api import expect, sync_playwright
from sortgate.live.labelling import Labelling, check_reply

from bundles import make_rows
from lives import SPANS, put_in_service, service, truth

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--no-pings"]
"""Playwright itself turns off background networking, updates and reports."""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        warnings.warn(
            notice := "Chromium is not installed, so the watch page is not tested in it.", stacklevel=1
        )
        pytest.skip(notice)
    with sync_playwright() as playwright:  # Its event loop would be in the way of other modules' tests.
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def open_tab(browser):
    errors = []

    def open_(address):
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(address)
        return tab

    with browser.new_context() as context:
        yield open_
    assert errors == []


def shown(tab):
    return int(tab.locator(".desk").get_attribute("data-request"))


def reaches(tab, labelled, skipped=0):
    expect(tab.locator("#progress")).to_contain_text(f"{labelled} labelled, {skipped} skipped")


def press(tab, keys):
    for key in keys.split():
        tab.keyboard.press(key)


def right_answer(life, request):
    text = life.row(request).text
    return check_reply(truth(text), life.home.classes, text)


def test_classes_by_keyboard_and_mouse_survive_a_reload_and_a_restart(classifier, open_tab):
    with classifier.served() as address:
        first = shown(tab := open_tab(f"{address}check"))
        press(tab, "Enter s u p Enter")
        reaches(tab, 1)
        second = shown(tab)
        tab.get_by_role("option", name="letter").dblclick()
        reaches(tab, 2)
        press(tab, "Control+z")
        reaches(tab, 1)
        assert shown(tab) == second
        press(tab, "3")
        reaches(tab, 2)
        third = shown(tab)
        press(tab, "Alt+s")
        reaches(tab, 2, 1)
        fourth = shown(tab)
        tab.reload()
        reaches(tab, 2, 1)
    press(tab, "1")
    expect(tab.locator("#notice")).to_contain_text("The server does not answer")
    with classifier.served("other") as address:
        tab = open_tab(f"{address}check")
        assert shown(tab) == fourth
        tab.get_by_role("link", name="Overview").click()
        expect(tab.locator("#accuracy")).to_contain_text("2 labelled, 1 skipped")
    expected = {first: Labelling("contract", "supply"), second: Labelling("invoice"), third: None}
    assert (classifier.given("check"), classifier.given("fix")) == (expected, {})


def test_fixing_a_class_offers_both_answers_first(classifier, open_tab):
    with classifier.served() as address:
        request = shown(tab := open_tab(f"{address}fix"))
        expect(tab.locator("#choices li:nth-child(-n+2) .state")).to_have_count(2)
        tab.get_by_role("option").filter(has_text="gate").click()
        reaches(tab, 1)
    assert classifier.given("fix") == {request: right_answer(classifier, request)}
    assert not classifier.given("check")


def test_spans_by_keyboard_and_mouse_in_both_queues(tagger, open_tab):
    with tagger.served() as address:
        first = shown(tab := open_tab(f"{address}check"))
        expect(tab.locator("mark")).to_have_count(0)
        press(tab, "1 Shift+ArrowRight s t Enter 3 ArrowLeft Backspace ArrowRight 3 Control+Enter")
        reaches(tab, 1)
        second, words = shown(tab), tab.locator(".words span")
        for start, end, label in ((4, 4, "city"), (2, 1, "street"), (0, 0, "number")):
            words.nth(start).drag_to(words.nth(end))
            tab.get_by_role("option", name=label).click()
        tab.locator("#save").click()
        reaches(tab, 2)
        tab.locator("#undo").click()
        reaches(tab, 1)
        tab.locator("#save").click()  # The marks came back with the request.
        reaches(tab, 2)

        fixed = shown(tab := open_tab(f"{address}fix"))
        expect(tab.locator("mark")).to_have_count(2)
        tab.get_by_role("button", name="Use the gate's").click()
        tab.locator("#save").click()
        reaches(tab, 1)
        tab.reload()
        reaches(tab, 1)
    assert tagger.given("check") == {request: right_answer(tagger, request) for request in (first, second)}
    assert tagger.given("fix") == {fixed: right_answer(tagger, fixed)}


def test_two_tabs_lose_no_label_and_each_undoes_its_own(classifier, open_tab):
    with classifier.served() as address:
        one, two = open_tab(f"{address}check"), open_tab(f"{address}check")
        first = shown(one)
        press(one, "4")
        reaches(one, 1)
        second = shown(one)
        press(one, "4")
        reaches(one, 2)
        press(two, "3")  # It still shows the first.
        reaches(two, 2)
        assert classifier.given("check") == {first: Labelling("invoice"), second: Labelling("letter")}
        press(one, "Control+z")
        reaches(one, 1)
        assert classifier.given("check") == {first: Labelling("invoice")}
        press(two, "Control+z")
        expect(two.locator("#last")).to_contain_text("letter")
    assert classifier.given("check") == {first: Labelling("letter")}


def test_markup_stays_text_among_150_classes(new_life, open_tab):
    text = '</div><img src="x"><script>document.title = "ran"</script> &amp;'
    life = new_life({f"class_{n}": "" for n in range(149)} | {'<b>"Café"</b>': "<i>drinks</i>"})
    life.route([text, text], lambda _: "class_1")
    with life.served() as address:
        tab = open_tab(f"{address}check")
        assert tab.locator("#text").text_content() == text
        expect(tab.locator("main img, main script, li b, li i")).to_have_count(0)
        press(tab, "c a f e Enter")
        reaches(tab, 1)
        press(tab, "1 4 Enter")  # Digits search, since the names have some.
        reaches(tab, 2)
    assert {label.label for label in life.given("check").values()} == {'<b>"Café"</b>', "class_14"}


def test_offsets_hold_in_a_right_to_left_text_with_emoji_and_line_breaks(new_life, open_tab):
    text = "\r\n😀 شارع\r\nالنيل <b>"
    life = new_life(SPANS)
    [request] = life.route([text], lambda _: [])
    with life.served() as address:
        press(tab := open_tab(f"{address}check"), "ArrowLeft Shift+ArrowLeft 2 Control+Enter")
        reaches(tab, 1)
    assert [span.text for span in life.given("check")[request].spans_in(text)] == ["شارع\r\nالنيل"]


def test_overview_stays_current_and_acts_only_once_confirmed(new_life, bundle, open_tab):
    life = new_life(learn={"approve": True})
    with life.served() as address:
        expect((tab := open_tab(address)).locator("h1")).to_have_text("No request has come yet.")
        put_in_service(life.home, bundle, [row.text for row in make_rows(120, 7)])
        for button, before, headline in (
            ("Approve version 1", "waiting", "Version 1 accepts"),
            ("Stop the gate", "serving", "The gate was stopped"),
            ("Roll back to version 1", "stopped", "Version 1 accepts"),
        ):
            for answer in ("Cancel", "Confirm"):
                tab.get_by_role("button", name=button).click()
                assert service(life.home, life.log).version(1).state == before
                tab.get_by_role("button", name=answer).click()
            expect(tab.locator("h1")).to_contain_text(headline)
