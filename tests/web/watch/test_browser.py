"""The page in a real Chromium."""

import shutil
import warnings
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from bundles import make_rows
from lives import SPANS, add_version, deployment, truth
from own_data import FIELDS, ticket_answer, tickets
from sortgate.live import lifecycle
from sortgate.schema.specs import from_specs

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

    def open_(address, width=1280):
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": 720})
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(address)
        if address.endswith(("check", "fix")):
            is_ready(tab)
        return tab

    with browser.new_context() as context:
        yield open_
    assert errors == []


def is_ready(tab):
    expect(tab.locator("main")).to_have_attribute("aria-busy", "false")


def refresh(tab):
    """Come back to the tab, which refreshes it without the wait."""
    tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def marked(life, request):
    text = life.row(request).text
    return [(text[start:end], label) for start, end, label in life.given("fix")[request]["spans"]]


def named(label, sublabel=None):
    return {"label": label, "sublabel": sublabel}


def shown(tab):
    return int(tab.locator("#item").get_attribute("data-request"))


def reaches(tab, labelled, skipped=0):
    expect(tab.locator("#progress")).to_contain_text(f"{labelled} labelled, {skipped} skipped")
    is_ready(tab)


def press(tab, keys):
    for key in keys.split():
        tab.keyboard.press(key)


def right_answer(life, request):
    text = life.row(request).text
    return life.task.schema.parse(truth(text), text)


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
    expected = {first: named("contract", "supply"), second: named("invoice"), third: None}
    assert (classifier.given("check"), classifier.given("fix")) == (expected, {})


def test_fixing_a_class_offers_both_answers_first(classifier, open_tab):
    with classifier.served() as address:
        request = shown(tab := open_tab(f"{address}fix"))
        expect(tab.locator(".choices li:nth-child(-n+2) .state")).to_have_count(2)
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
        assert classifier.given("check") == {first: named("invoice"), second: named("letter")}
        press(one, "Control+z")
        reaches(one, 1)
        assert classifier.given("check") == {first: named("invoice")}
        press(two, "Control+z")
        expect(two.locator("#last")).to_contain_text("letter")
    assert classifier.given("check") == {first: named("letter")}


def test_markup_stays_text_among_150_classes(new_life, open_tab):
    text = '</div><img src="x"><script>document.title = "ran"</script> &amp;'
    life = new_life({f"class_{n}": "" for n in range(149)} | {'<b>"Café"</b>': "<i>drinks</i>"})
    life.route([text, f"{text} "], lambda _: "class_1")
    with life.served() as address:
        tab = open_tab(f"{address}check")
        assert tab.locator("#text").text_content().strip() == text
        expect(tab.locator("main img, main script, li b, li i")).to_have_count(0)
        press(tab, "c a f e Enter")
        reaches(tab, 1)
        press(tab, "1 4 Enter")  # Digits search, since the names have some.
        reaches(tab, 2)
    assert {label["label"] for label in life.given("check").values()} == {'<b>"Café"</b>', "class_14"}


def test_offsets_hold_in_a_right_to_left_text_with_emoji_and_line_breaks(new_life, open_tab):
    text = "\r\n😀 شارع\r\nالنيل <b>"
    life = new_life(SPANS)
    [request] = life.route([text], lambda _: [])
    with life.served() as address:
        press(tab := open_tab(f"{address}check"), "ArrowLeft Shift+ArrowLeft 2 Control+Enter")
        reaches(tab, 1)
    [(start, end, _)] = life.given("check")[request]["spans"]
    assert text[start:end] == "شارع\r\nالنيل"


@pytest.fixture
def fixing(new_life, open_tab):
    """Open the fix queue of a tagger on these texts. `spans` is the teacher's latest answer."""

    @contextmanager
    def open_(*texts, spans=None):
        life = new_life(SPANS, audit_rate=1)
        for answer in ([], spans) if spans else ("invalid",):
            for request in life.route(texts, lambda _, answer=answer: answer):
                life.client().post(f"check/skip/{request}")  # The spot check's next rows are held back.
        with life.served() as address:
            yield life, open_tab(f"{address}fix")

    return open_


def test_drag_that_starts_beside_a_word_selects_from_there(fixing):
    with fixing("12 Oak Tree Road") as (life, tab):
        words = tab.locator(".words span")
        words.nth(0).click()
        press(tab, "1")
        words.nth(0).click()
        last, first = words.nth(3).bounding_box(), words.nth(2).bounding_box()
        tab.mouse.move(last["x"] + last["width"] + 60, last["y"] + 5)
        tab.mouse.down()
        tab.mouse.move(first["x"] + 5, first["y"] + 5)
        tab.mouse.up()
        press(tab, "2 Control+Enter")
        reaches(tab, 1)
    assert marked(life, 1) == [("12", "number"), ("Tree Road", "street")]


@pytest.mark.parametrize("button", ["#save", "#skip"])
def test_second_half_of_a_double_click_leaves_the_next_row_alone(fixing, button):
    with fixing("1 Oak St", "2 Elm St") as (life, tab):
        tab.locator(button).click()
        expect(tab.locator("#progress")).to_contain_text("1 left")
        is_ready(tab)
        tab.locator(button).hover()
        tab.mouse.down(click_count=2)
        tab.mouse.up(click_count=2)
        is_ready(tab)
    assert len(life.given("fix")) == 1


def test_undo_takes_back_marks_before_the_previous_row(fixing):
    with fixing("1 Oak St", "2 Elm St") as (life, tab):
        first = shown(tab)
        press(tab, "1 Control+Enter")
        reaches(tab, 1)
        second = shown(tab)
        press(tab, "1 3 Control+z")
        expect(tab.locator("mark")).to_have_count(1)
        press(tab, "Shift+ArrowRight 2 Control+Enter")
        reaches(tab, 2)
    assert [label for _, label in marked(life, first) + marked(life, second)] == [
        "number",
        "number",
        "street",
    ]


def test_save_waits_for_a_label_that_is_half_typed_or_not_yet_picked(fixing):
    with fixing("Oak St") as (life, tab):
        press(tab, "Shift+ArrowRight Control+Enter")
        expect(tab.locator("#notice")).to_contain_text("The selected words have no label")
        press(tab, "s t Control+Enter")
        expect(tab.locator("#notice")).to_contain_text("the label that you typed")
        press(tab, "Enter Control+Enter")
        reaches(tab, 1)
    assert marked(life, 1) == [("Oak St", "street")]


def test_spans_inside_a_word_are_drawn_and_kept_as_they_are(fixing):
    parts = [("กรุงเทพ", "city"), ("สุขุมวิท", "street"), ("ירושלים", "city")]
    spans = [{"label": label, "text": text} for text, label in parts]
    with fixing("ไปกรุงเทพถนนสุขุมวิท בירושלים", spans=spans) as (life, tab):
        expect(tab.locator("mark")).to_have_text([text for text, _ in parts])
        press(tab, "Control+Enter")
        reaches(tab, 1)
    assert marked(life, 2) == parts


def test_part_of_a_word_can_be_marked_and_an_emoji_is_never_split(fixing):
    family, flag = "👨\u200d👩\u200d👧", "🇹🇭"
    with fixing(f"{family}{flag} No12") as (life, tab):
        tab.locator(".words span").first.click()
        press(tab, "2 Alt+l 3 Alt+l ArrowRight ArrowRight Shift+ArrowRight 1 Control+Enter")
        reaches(tab, 1)
    assert marked(life, 1) == [(family, "street"), (flag, "city"), ("12", "number")]


@pytest.mark.parametrize("classes", [SPANS, ["a", "b"]])
def test_long_text_scrolls_by_keyboard(new_life, open_tab, classes):
    life = new_life(classes)
    life.route(["A line.\n" * 300], None)
    with life.served() as address:
        press(tab := open_tab(f"{address}check"), "PageDown")
        assert tab.locator("article").evaluate("text => text.scrollTop") > 100


def test_overview_acts_only_once_confirmed_and_its_dialog_fits_a_phone(new_life, bundle, open_tab):
    life = new_life(learn={"approve": True})
    with life.served() as address:
        expect((tab := open_tab(address, width=340)).locator("h1")).to_have_text("No request has come yet.")
        add_version(life.task, bundle)
        for button, served_before, headline in (  # The first appears by the page's own timer.
            ("Approve version 1", False, "Version 1"),
            ("Stop the gate", True, "The gate was stopped"),
            ("Resume version 1", False, "Version 1"),
        ):
            for answer in ("Cancel", "Confirm"):
                tab.get_by_role("button", name=button).click()
                box = tab.locator("dialog").bounding_box()
                assert 0 < box["x"] < box["x"] + box["width"] < 340
                assert bool(deployment(life.task).serving) == served_before
                tab.get_by_role("button", name=answer).click()
            expect(tab.locator("h1")).to_contain_text(headline)


def test_alarm_shows_through_a_selection_and_clears_what_was_said_before(classifier, open_tab):
    lifecycle.stop(classifier.task)
    with classifier.served() as address:
        (tab := open_tab(address)).get_by_role("button", name="Resume").click()
        tab.get_by_role("button", name="Confirm").click()
        expect(tab.locator("#notice")).to_have_text("Version 1 is in service.")
        tab.get_by_role("heading", name="The account").select_text()
        classifier.route([row.text for row in make_rows(120, 9)], lambda _: "letter")
        refresh(tab)
        expect(tab.locator("h1")).to_contain_text("Alarm")
        expect(tab.locator("#notice")).to_be_empty()
        assert tab.evaluate("String(getSelection())") == "The account"
        assert tab.locator("main").inner_text() == open_tab(address).locator("main").inner_text()


def test_on_a_dark_phone_every_figure_and_class_can_be_opened_and_stays_open(new_life, bundle, open_tab):
    life = new_life([f"class {number}" for number in range(20)])
    add_version(life.task, bundle)
    life.route([f"class {number}" for number in range(20)], str)
    with life.served() as address:
        (tab := open_tab(address, width=340)).emulate_media(color_scheme="dark")
        expect(tab.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")
        tab.get_by_text("And 14 more").click()
        tab.get_by_text("The charts' figures").click()
        life.route(["one more"], lambda _: "class 1")
        refresh(tab)
        expect(tab.get_by_role("cell", name="21 calls")).to_be_visible()
        expect(tab.get_by_text("class 9")).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") == 340


def test_list_of_tasks_leads_to_each_ones_own_queue(classifier, open_tab):
    shutil.copytree("live/t", "live/a", ignore=shutil.ignore_patterns("*log*"))
    with classifier.served() as address:
        (tab := open_tab(address)).locator("#task-t").click()
        tab.get_by_role("link", name="Spot check", exact=True).click()
        is_ready(tab)
        press(tab, "4")
        reaches(tab, 1)
    assert [*classifier.given("check").values()] == [named("letter")]


def test_every_type_of_field_is_labelled_by_keyboard_alone(new_life, open_tab):
    life = new_life(from_specs(FIELDS))
    life.route(tickets(5), ticket_answer)
    with life.served() as address:
        request = shown(tab := open_tab(f"{address}check"))
        press(tab, "Control+Enter")
        expect(tab.get_by_text("Pick a value for topic.")).to_be_visible()
        press(tab, "c l Enter n u Enter 1 4 Enter p h Enter r e Enter p h Enter Control+Enter")
        reaches(tab, 1)
    answer = {"topic": "claim", "damage": None, "urgent": True, "stars": 4, "tags": ["receipt"]}
    assert life.given("check") == {request: answer}
