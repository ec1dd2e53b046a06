"""The page works in a real browser, on a wide screen and on a narrow one."""

import shutil

import pytest
from explaining import PLAIN, SOURCE, SYNTAX

from wfstdec import Decoder
from wfstdec.explain.page import explain

pytestmark = pytest.mark.slow

LONG_SOURCE = (
    "私は毎朝公園を散歩して、駅の近くの店で新しい本を買って、"
    "友達と一緒に学校へ行って英語を勉強します。"
)
MARKUP = "<img/src=x/onerror=alert(1)>"
NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]
# Whether the element's top left and bottom right corners show, and nothing covers them.
IS_ON_SCREEN = """element => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const corners = [[left + 4, top + 4], [right - 4, bottom - 4]];
    return corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", *NO_NETWORK]
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def pages(browser, tmp_path_factory):
    """Writes the page of a 30-word output under terms, and that of a search with an inner beam."""
    folder = tmp_path_factory.mktemp("pages")
    (folder / "terms").write_text("park\tnew book\tfriend|friends\n")
    long = Decoder(f"{PLAIN},terms:{folder / 'terms'}", beam=12, min_length=35, max_length=40)
    (folder / "long.html").write_text(explain(long, LONG_SOURCE).html, "utf-8")

    (folder / "ban").write_text(f"{MARKUP}\n")
    nested = Decoder(f"{PLAIN},{SYNTAX},wellformed,ban:{folder / 'ban'}", beam=2)
    (folder / "nested.html").write_text(explain(nested, SOURCE, attention=False).html, "utf-8")
    return folder


@pytest.fixture
def open_page(browser, pages):
    """Opens a page, and fails the test if it has an error or asks for anything but itself."""
    context = browser.new_context(offline=True)
    problems = []

    def opened(name, width):
        page = context.new_page()
        url = (pages / name).as_uri()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.on("request", lambda request: request.url != url and problems.append(request))
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(url)
        return page

    yield opened
    context.close()
    assert not problems


def is_on_screen(page, selector):
    return page.eval_on_selector(selector, IS_ON_SCREEN)


def overflows(page, selector):
    return page.eval_on_selector(selector, "element => element.scrollWidth > element.clientWidth")


@pytest.mark.parametrize("width", [1280, 400])
def test_a_long_sentence_is_usable(open_page, width):
    page = open_page("long.html", width)
    assert len(page.text_content("#output").split()) >= 30

    # Nothing has been clicked.
    step = int(page.input_value("#slider"))
    page.keyboard.press("ArrowLeft")
    assert int(page.input_value("#slider")) == step - 1
    assert is_on_screen(page, "#step .chosen")
    assert page.locator("#step .chosen .term").count() == 3
    for _ in range(11):
        page.keyboard.press("ArrowDown")
    assert page.text_content("#step .chosen .rank") == "12"
    assert is_on_screen(page, "#step .chosen")
    assert is_on_screen(page, "#lattice .chosen")

    for selector in ("html", "#step", "#predictors", ".scroll:has(#finished)"):
        assert not overflows(page, selector), selector

    # The last row of the map is the farthest from the read-out.
    canvas = page.locator("#map canvas")
    page.eval_on_selector("#map", "map => { map.scrollTop = map.scrollHeight; }")
    canvas.hover(position={"x": 5, "y": canvas.bounding_box()["height"] - 5})
    assert "</s> →" in page.text_content("#reading")
    assert is_on_screen(page, "#reading")


def test_a_finished_row_opens_and_leads_to_its_inner_beam(open_page):
    page = open_page("nested.html", 400)
    assert page.text_content("#banned .term") == MARKUP.lower()
    assert not page.locator("#finished .tree").last.is_visible()
    page.locator("#finished summary").last.click()
    assert page.locator("#finished .tree").last.is_visible()
    assert not overflows(page, "html")

    page.locator("#finished button").last.click()
    assert is_on_screen(page, "#step .chosen")
    assert page.text_content("#step .chosen .last") == "</s>"
    assert page.locator("#inner .tokens").count() > 0
    assert "The inner beam ends at </s>" in page.text_content("#inner")
