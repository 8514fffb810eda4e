"""The server's pages, in a browser."""

import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import palm
from palm.datasets.codec import Codec
from tests.chromium import MILLISECONDS, PHONE, browser  # noqa: F401
from tests.export import bundles
from tests.serving.running import PATIENCE, STORED, Gate, checksum_of, serving

MARKUP = "<img src=x onerror=alert(1)></script>&amp;"
ROUTES = {"", "docs", "health", "model", "openapi.json", "predict", "try"}


@pytest.fixture
def page(browser):  # noqa: F811
    """It must meet no error or violation of its policy, and ask for nothing but palm's routes."""
    page, asked, faults = browser.new_page(), set(), []
    page.set_default_timeout(MILLISECONDS)
    page.on("request", lambda request: asked.add(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    yield page
    page.close()
    places = {re.sub(r"^http://127\.0\.0\.1:\d+/", "", url) for url in asked}
    assert (faults, places - ROUTES - {"data:,"}) == ([], set())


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
        answer["intent"]["abstain"] = True
        stored.answer = lambda encoded, top_ks: [answer]
        type_in(page, text)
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
            expect(page.locator("#failure")).to_have_text(
                "That is not the key." if key == "wrong" else ""
            )
        type_in(page, "eat in oslo")
        assert card(page, "tree").is_visible()
        ask.reload(lambda: palm.load(STORED / "v1" / "onnx"))
        type_in(page, "eat in oslo " * 50)
    assert page.locator("section").count() == 3
    assert "too long for this head" in card(page, "mood").inner_text()
    assert (
        page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0
    )


@contextmanager
def opened(page, predictor, path="", **options):
    with serving(predictor, **options) as ask:
        page.goto(f"{ask.server.url}/{path}")
        yield ask


def answering(predictor, **answers):
    """Its task `travel` gives these answers, whatever the text."""
    predictor.codecs = {"travel": predictor.codecs["travel"]}
    predictor.answer = lambda encoded, top_ks: [answers]
    return predictor


def lefts(locator):
    return locator.evaluate_all("all => all.map(one => one.getBoundingClientRect().left)")


@pytest.mark.parametrize("key", [None, "open-sesame"])
def test_the_reference_needs_no_other_host_and_sends_a_request(page, stored, key):
    with opened(page, stored, "docs", key=key):
        if key:
            page.get_by_label("This server needs its key").fill(key)
            page.keyboard.press("Enter")
        predict = card(page, "POST /predict")
        predict.get_by_label("Body").fill('{"inputs": ["eat in oslo"], "heads": "intent"}')
        predict.get_by_role("button").click()
        [answer] = stored.predict(["eat in oslo"], task="travel")
        expect(predict.locator("pre")).to_contain_text(f'"label": "{answer["intent"]["label"]}"')
        assert {"inputs", "top_k", "predictions", "413"} < set(
            predict.locator("dt").all_inner_texts()
        )
        assert "(string or array, optional) One task" in predict.inner_text()
        assert ("Bearer" in predict.inner_text()) == bool(key)
        assert "Bearer" not in card(page, "GET /health").inner_text()


def test_a_blank_text_is_not_asked_and_its_message_does_not_stay(page, stored):
    with opened(page, stored) as ask:
        type_in(page, "eat in oslo")
        for blank in ("", " \t\u200b\u3000"):
            type_in(page, blank)
            expect(page.get_by_role("alert")).to_have_text("Type a text first.")
            assert page.locator("section").count() == 0
        assert ask.metrics()["palm_requests_total"]["/try 200"] == 1
        type_in(page, "eat in oslo")
    assert card(page, "intent").is_visible()
    assert page.get_by_role("alert").count() == 0


def cutting_moods(run):
    predictor = palm.load(run)
    codec = predictor.codecs["reviews"]
    reader = palm.Reader(codec.reader.tokenizer, **codec.reader.options() | {"truncate": True})
    reader.bind(codec.targets)
    codecs = {**predictor.codecs, "reviews": Codec(reader, codec.targets)}
    return palm.Predictor(codecs, predictor.runtime)


def test_a_long_text_leaves_every_head_within_reach_with_its_own_warning(page, trained):
    with opened(page, cutting_moods(trained)):
        type_in(page, ("fly in new york good " * 2500)[:50_000])
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    assert page.locator("nav a").all_inner_texts() == ["intent", "slots", "mood"]
    length = palm.load(trained).codecs["reviews"].reader.max_length
    cut = [f"The text is too long for this head, which read {length} tokens."]
    heads = ("intent", "slots", "mood")
    assert [card(page, h).locator(".warning").all_inner_texts() for h in heads] == [[], [], cut]
    expect(card(page, "slots").locator(".cue").first).to_be_visible()


def test_a_task_that_fails_leaves_the_others_their_answers(page, trained):
    with opened(page, cutting_moods(trained), windows=1):
        type_in(page, "fly in rome " * 500)
    assert "the limit is 1" in card(page, "slots").locator(".problem").inner_text()
    assert card(page, "mood").locator(".verdict").is_visible()


def test_a_slow_server_gets_one_request_and_the_page_says_that_it_waits(page, stored):
    gate, sent = Gate(stored), []
    page.on("request", lambda request: sent.append(request.method))
    page.clock.install()
    with opened(page, stored):
        try:
            page.locator("#first").fill("eat in oslo")
            sent.clear()
            for _ in range(5):
                page.get_by_role("button", name="Ask").click(force=True)
            assert gate.reached.wait(PATIENCE)
            expect(page.get_by_role("button", name="Ask")).to_be_disabled()
            page.clock.fast_forward(4000)
            expect(page.get_by_role("status")).to_contain_text("Still waiting")
            page.clock.fast_forward(60_000)
            expect(page.get_by_role("alert")).to_contain_text("no answer in 60 seconds")
            assert sent == ["POST"]
        finally:
            gate.opened.set()
        type_in(page, "eat in rome")
    assert card(page, "intent").is_visible()
    assert page.get_by_role("alert").count() == 0


def test_a_failed_model_route_offers_a_retry(page, stored):
    with serving(stored) as ask:
        service = ask.server._service
        working = service.current
        service.current = SimpleNamespace(info=SimpleNamespace(checksum=None))
        page.goto(ask.server.url)
        expect(page.get_by_role("alert")).to_have_text("The server failed on this request.")
        service.current = working
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#first")).to_be_visible()
    assert page.get_by_role("alert").count() == page.locator("#retry:visible").count() == 0


def test_arabic_runs_from_the_right_and_labels_stay_with_their_words(page, stored):
    text = "iPhone 15 وصل إلى دبي مع Emirates أمس"
    words = text.split()
    found = [("iPhone 15", "product"), ("دبي", "city"), ("Emirates", "airline")]
    spans = [
        {"start": text.index(t), "end": text.index(t) + len(t), "text": t, "label": label}
        for t, label in found
    ]
    predictor = answering(
        stored,
        facts={"spans": spans},
        slots={"tokens": words, "tags": ["X"] * 8, "spans": []},
        intent={"tokens": words, "heads": [3, 1, 0, 5, 3, 7, 3, 3], "relations": ["dep"] * 8},
        meaning={},
    )
    with opened(page, predictor):
        type_in(page, text)
    for parts in ("mark", ".words > span", ".word"):
        places = lefts(page.locator(parts))
        assert len(places) >= 3 and places == sorted(places, reverse=True), parts
    # A mark that is torn from its label is drawn as several boxes.
    boxes = page.locator("mark").evaluate_all("all => all.map(m => m.getClientRects().length)")
    assert boxes == [1, 1, 1]


def test_a_tree_fits_or_says_that_it_scrolls(page, stored):
    with opened(page, stored):
        type_in(page, "i want to fly in new york now please a good trip")
    box, cue = card(page, "tree").locator(".scroll"), card(page, "tree").locator(".cue")
    assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(cue).to_be_hidden()
    page.set_viewport_size(PHONE)
    expect(cue).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_answer_comes_before_its_passage_which_opens_at_it(page, stored):
    text = "a trip " * 2000 + "rome" + " now" * 2000
    best = {"text": "rome", "start": 14_000, "end": 14_004, "score": 0.5}
    predictor = answering(stored, intent=best | {"n_best": [best]}, slots={}, facts={}, meaning={})
    with opened(page, predictor):
        type_in(page, text)
    answer = card(page, "intent")
    assert answer.locator(".verdict").inner_text() == "rome"
    expect(answer.locator("mark")).to_be_in_viewport()
    top, mark = (answer.locator(part).bounding_box()["y"] for part in (".verdict", "mark"))
    assert 0 < mark - top < 400


def test_a_latin_mark_between_arabic_words_keeps_its_place_in_an_english_text(page, stored):
    text = "they all said to us إلى Rome دبي once more"
    spans = [
        {"start": text.index(word), "end": text.index(word) + len(word), "label": "x", "text": word}
        for word in ("إلى", "Rome", "دبي")
    ]
    with opened(page, answering(stored, facts={"spans": spans}, slots={}, intent={}, meaning={})):
        type_in(page, text)
    assert lefts(page.locator("mark")) == sorted(lefts(page.locator("mark")))


def test_a_huge_answer_is_drawn_in_part_and_is_whole_in_its_json(page, stored):
    span = {"start": 0, "end": 4, "text": "rome", "label": "city", "score": 0.5}
    relations = [{"head": 0, "tail": 0, "label": "near", "score": 0.5}] * 1000
    tree = {"tokens": ["a"] * 1000, "heads": [0] * 1000, "relations": ["dep"] * 1000}
    facts = {"spans": [span], "relations": relations}
    with opened(page, answering(stored, facts=facts, intent=tree, slots={}, meaning={})):
        type_in(page, "rome")
    assert page.locator(".link").count() == 200
    assert "The JSON has 800 more" in card(page, "facts").inner_text()
    assert "1000 words are too many to draw" in card(page, "intent").inner_text()
    card(page, "facts").locator("summary").click()
    assert json.loads(card(page, "facts").locator("pre:visible").text_content()) == facts
