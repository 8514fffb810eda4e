"""The page, in Chromium: the one that PALM_CHROMIUM names, or else the one on PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import palm
from tests.export import bundles
from tests.serving.running import PATIENCE, STORED, checksum_of, serving

MILLISECONDS = 1000 * PATIENCE
expect.set_options(timeout=MILLISECONDS)

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = "<img src=x onerror=alert(1)></script>&amp;"


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (path := os.environ.get("PALM_CHROMIUM") or next(filter(None, found), None)):
        pytest.skip("install Chromium, or set PALM_CHROMIUM to its executable")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET, timeout=MILLISECONDS)


@pytest.fixture
def page(browser):
    """It must meet no error or violation of its policy, and ask for nothing but palm's routes."""
    page, asked, faults = browser.new_page(), set(), []
    page.set_default_timeout(MILLISECONDS)
    page.on("request", lambda request: asked.add(request.url.split("/", 3)[3]))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    yield page
    page.close()
    assert (faults, asked - {"", "model", "predict"}) == ([], set())


def type_in(page, text, second=None):
    page.locator("#first").fill(text)
    if second is not None:
        page.locator("#second").fill(second)
    page.keyboard.press("Enter")
    expect(page.locator("#answers")).to_have_attribute("aria-busy", "false")


def card(page, head):
    """By the heading's own text, which the head's type follows."""
    return page.locator(f"xpath=//section[h2/text()='{head}']")


def bars(within):
    """Each bar's name, and how much of its track it fills on the screen."""
    width = "part => bar.querySelector(part).getBoundingClientRect().width"
    return within.locator(".bar").evaluate_all(
        f"""bars => bars.map(bar => {{
            const width = {width};
            return [bar.querySelector('.name').textContent, width('.fill') / width('.track')];
        }})"""
    )


def filled(*named):
    return [[name, pytest.approx(score, abs=0.005)] for name, score in named]


def marks(within):
    return within.locator("mark").evaluate_all(
        "all => all.map(m => [m.textContent, m.dataset.label])"
    )


def test_labels_are_bars_and_entities_are_marked_after_emoji_and_chinese(page, trained):
    text = "😀𠮷 北京 fly in new york good"
    [answer] = (predictor := palm.load(trained)).predict([text], top_k=5)
    with serving(predictor) as ask:
        policy = page.goto(ask.server.url).headers["content-security-policy"]
        type_in(page, text)
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert checksum_of(trained / "model")[:12] in page.inner_text("header")
    assert page.locator("#second").is_hidden()
    assert card(page, "intent").locator(".verdict").inner_text() == answer["intent"]["label"]
    assert bars(card(page, "intent")) == filled(*(one.values() for one in answer["intent"]["top"]))
    spans = [[span["text"], span["label"]] for span in answer["slots"]["spans"]]
    assert marks(card(page, "slots")) == spans
    assert any(span["start"] > 2 for span in answer["slots"]["spans"])
    assert card(page, "slots").locator(".marked").text_content() == text

    type_in(page, "the server has gone")
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")


def test_every_kind_of_head_is_shown(page, tmp_path):
    predictor = palm.load(
        bundles.save_scrambled(bundles.job_of_every_head(tmp_path), tmp_path / "m")
    )
    text, second = "fly [MASK] rome", "😀 i want to sleep in san jose"
    row = {"text": text, "other": second, "question": text, "context": second}
    [answer] = predictor.predict([row])
    with serving(predictor) as ask:
        page.goto(ask.server.url)
        type_in(page, text)
        assert "It needs a second text" in card(page, "same").inner_text()
        assert card(page, "near").locator(".vector").count() == 1
        type_in(page, text, second)
    assert page.locator("section").count() == len(answer)
    assert page.locator("section .problem, dl").count() == 0
    assert dict(bars(card(page, "same"))) == pytest.approx(answer["same"]["scores"], abs=0.005)
    assert card(page, "topics").locator(".verdict").inner_text() == ", ".join(
        answer["topics"]["labels"]
    )
    value = float(card(page, "stars").locator(".verdict").inner_text())
    assert value == pytest.approx(answer["stars"]["value"], abs=1e-3)
    assert bars(card(page, "better")) == filled(("score", answer["better"]["score"]))
    assert bars(card(page, "near")) == filled(("similarity", max(answer["near"]["similarity"], 0)))
    assert card(page, "answer").locator(".marked").text_content() == second
    assert card(page, "answer").locator("mark").text_content() == answer["answer"]["text"]
    assert marks(card(page, "fill")) == [
        ["[MASK]", answer["fill"]["fills"][0]["candidates"][0]["token"]]
    ]


def test_trees_and_abstentions(page, stored):
    [answer] = stored.predict([text := "i want to fly in rome"])
    with serving(stored) as ask:
        page.goto(ask.server.url)
        type_in(page, text)
        tree = card(page, "tree")
        assert tree.locator(".word").all_text_contents() == text.split()
        # An arrow runs from over its head to its word; the root's comes straight down.
        arcs = tree.evaluate("""card => {
            const centres = [...card.querySelectorAll('.word')].map(word => word.getAttribute('x'));
            const wordAt = ({x}) => centres.findIndex(centre => Math.abs(centre - x) < 10);
            return [...card.querySelectorAll('.arc')].map(arc => [
                wordAt(arc.getPointAtLength(arc.getTotalLength())),
                wordAt(arc.getPointAtLength(0)),
                arc.parentNode.textContent,
            ]);
        }""")
        given = enumerate(zip(answer["tree"]["heads"], answer["tree"]["relations"], strict=True))
        assert sorted(arcs) == [[at, head - 1 if head else at, name] for at, (head, name) in given]
        type_in(page, "")
        assert card(page, "intent").locator(".verdict").inner_text().startswith("Abstains")
        assert page.locator("section .problem, dl").count() == 0


def test_nested_entities_and_plug_ins_answers_in_which_text_stays_text(page, stored):
    text = f"👩‍🔬安在北京大学工作 {MARKUP}"

    def span(part, label):
        start = text.index(part)
        return {
            "start": start,
            "end": start + len(part),
            "text": part,
            "label": label,
            "score": 0.5,
        }

    found = [
        ("安", "person"),
        ("北京", "city"),
        ("北京大学", "school"),
        ("大学工作", "job"),
        (MARKUP, MARKUP),
    ]
    answer = {
        "facts": {
            "spans": [span(*one) for one in found],
            "relations": [{"head": 0, "tail": 2, "label": "works_for", "score": 0.75}],
        },
        "intent": {"label": MARKUP, "score": 0.25, MARKUP: [MARKUP]},
        "slots": {"tokens": [MARKUP], "tags": ["NOUN"], "spans": []},
        "meaning": {"vector": None, "grade_score": 0.5},
    }
    stored.answer = lambda encoded, top_ks: [answer]
    stored.codecs = {"travel": stored.codecs["travel"]}
    with serving(stored) as ask:
        page.goto(ask.server.url)
        type_in(page, text)
    facts = card(page, "facts")
    assert sorted(map(tuple, marks(facts))) == sorted(found)
    assert facts.locator("mark mark").all_text_contents() == ["北京"]
    assert facts.locator(".marked").all_text_contents() == [text, text]
    assert bars(facts)[-1:] == filled(("安works_for →北京大学", 0.75))
    assert bars(card(page, "intent")) == filled((MARKUP, 0.25))
    assert card(page, "intent").locator("dt, dd").all_text_contents() == [MARKUP, f'["{MARKUP}"]']
    assert card(page, "slots").locator(".words").text_content() == f"{MARKUP}NOUN"
    assert bars(card(page, "meaning")) == filled(("grade_score", 0.5))
    assert page.locator("img").count() == 0


def test_the_page_asks_for_the_key_and_follows_a_swap(page, stored):
    with serving(stored, "open-sesame") as ask:
        assert page.goto(ask.server.url).status == 401
        for key in ("wrong", "open-sesame"):
            page.get_by_label("This server needs its key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert", include_hidden=True)).to_have_text(
                "That is not the key." if key == "wrong" else ""
            )
        type_in(page, "eat in oslo")
        assert card(page, "tree").is_visible()
        ask.reload(lambda: palm.load(STORED / "v1" / "onnx"))
        type_in(page, "eat in oslo " * 50)
    assert page.locator("section").count() == 3
    assert "rows cut to" in card(page, "mood").inner_text()
    assert (
        page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0
    )
