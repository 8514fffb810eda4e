"""What the server counts and logs, read back by Prometheus's own parser."""

import logging
import math
import os
import re
from statistics import mean

import pytest

import palm
from palm.cli import server_log
from palm.serving import metrics
from palm.targets import MaskedTokens
from palm.targets.answers.target import Answers
from tests import tiny
from tests.serving.running import serving, wait_for

TEXTS = [row["text"] for row in tiny.rows(6)]


def test_requests_are_counted_by_route_and_status(stored):
    with serving(stored) as ask:
        for body in ({"inputs": TEXTS}, {"inputs": ["eat"]}, {"inputs": [7]}, b"{"):
            ask(body)
        ask.send("/health?secret=1")
        ask.send("/predict")
        ask.send("/model", method="SECRET")
        for path in ("/secret", "/model/secret", "/%22secret%0a"):
            ask.send(path)
        ask({"inputs": ["secret"], "heads": ["secret"]})
        counted, page = ask.metrics(), ask.send("/metrics")
    assert counted["palm_requests_total"] == {
        "/predict 200": 2,
        "/predict 422": 3,
        "/predict 405": 1,
        "/health 200": 1,
        "/model 405": 1,
        "other 404": 3,
    }
    timed = counted["palm_request_duration_seconds_count"]
    assert timed == {"/predict": 6, "/health": 1, "/model": 1, "other": 3}
    assert counted["palm_request_duration_seconds_sum"]["/predict"] > 0
    sizes = counted["palm_batch_size_bucket"]
    assert [sizes[edge] for edge in ("1.0", "4.0", "8.0", "+Inf")] == [1, 1, 2, 2]
    assert counted["palm_queue_depth"] == {"": 0}
    assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "secret" not in page.text.lower()


def test_each_heads_scores_and_abstentions_are_those_of_its_answers(stored):
    with serving(stored) as ask:
        assert math.isnan(ask.metrics()["palm_head_mean_score"]["intent"])
        answers = ask({"inputs": [*TEXTS, "", " "]})[1]["predictions"]
        counted = ask.metrics()
    scores = {
        "intent": [a["intent"]["score"] for a in answers],
        "slots": [span["score"] for a in answers for span in a["slots"]["spans"]],
        "facts": [x["score"] for a in answers for part in a["facts"].values() for x in part],
        "moods": [a["moods"]["scores"][name] for a in answers for name in a["moods"]["labels"]],
    }
    for head, own in scores.items():
        assert counted["palm_head_score_count"][head] == len(own) > 0
        assert counted["palm_head_score_sum"][head] == pytest.approx(sum(own))
        assert counted["palm_head_mean_score"][head] == pytest.approx(mean(own))
        assert counted["palm_head_score_bucket"][f"{head} 0.9"] == sum(x <= 0.9 for x in own)
    abstentions = sum(a["intent"]["abstain"] for a in answers)
    assert 2 <= abstentions == counted["palm_head_abstentions_total"]["intent"] < 8
    assert counted["palm_head_abstention_share"]["intent"] == abstentions / 8
    assert counted["palm_head_answers_total"] == dict.fromkeys(answers[0], 8) | {"same": 0}
    assert math.isnan(counted["palm_head_mean_score"]["tree"])


def test_the_gauges_forget_what_the_counters_keep(stored, monkeypatch):
    monkeypatch.setattr(metrics, "RECENT_ANSWERS", 4)
    with serving(stored) as ask:
        ask({"inputs": TEXTS})
        [blank, *_] = ask({"inputs": [""] * 4})[1]["predictions"]
        counted = ask.metrics()
    assert counted["palm_head_answers_total"]["intent"] == 10
    assert counted["palm_head_abstention_share"]["intent"] == 1
    assert counted["palm_head_mean_score"]["intent"] == pytest.approx(blank["intent"]["score"])


def test_a_plug_ins_target_says_what_its_scores_and_abstentions_are(stored):
    class Hedging(palm.Classes):
        def answer_scores(self, answer):
            return [0.25, 0.5]

        def is_abstention(self, answer):
            return True

    stored.codecs["travel"].targets["intent"].__class__ = Hedging
    with serving(stored) as ask:
        ask({"inputs": TEXTS[:1]})
        counted = ask.metrics()
    assert counted["palm_head_mean_score"]["intent"] == 0.375
    assert counted["palm_head_abstention_share"]["intent"] == 1


def test_an_answer_that_cannot_be_counted_is_still_given(stored, caplog):
    stored.codecs["travel"].targets["slots"].decode = lambda outputs, example: {"spans": [3]}
    with caplog.at_level(logging.INFO, "palm.serving"), serving(stored) as ask:
        reply = ask({"inputs": ["eat"], "heads": ["slots"]})
    assert reply == (200, {"predictions": [{"slots": {"spans": [3]}}]})
    assert 'error="TypeError at target.py' in caplog.text


def test_the_other_targets_scores_and_abstentions():
    found, none = {"text": "oslo", "score": 0.5}, {"text": "", "score": 0.75}
    assert [Answers().is_abstention(one) for one in (found, none)] == [False, True]
    assert metrics._score_field(found) == [0.5]
    fills = [{"candidates": [{"score": best}, {"score": 0.1}]} for best in (0.5, 0.75)]
    assert MaskedTokens().answer_scores({"fills": fills}) == [0.5, 0.75]
    assert not metrics._score_field({"value": 0.5})


def test_each_request_has_a_line_that_holds_none_of_its_text(stored, caplog):
    secret = "secret\n\x1b[31m"

    def failing(inputs, heads):
        raise ValueError(secret)

    with caplog.at_level(logging.INFO, "palm.serving"), serving(stored) as ask:
        ask({"inputs": [secret, {"id": secret, "text": secret * 99}]})
        ask({"inputs": [{secret: secret, "secret": 1}]})
        ask({"inputs": [secret], "task": secret})
        ask({secret: secret})
        ask.send("/secret%0a%1b?secret", method="SECRET", **{"X-Forwarded-For": "secret"})
        stored.runtime = failing
        ask({"inputs": [secret]})
        ask.server._service.metrics.exposition = lambda: failing(None, None)
        assert ask(path="/metrics") == (500, {"detail": "The server failed on this request."})
    lines = caplog.messages[1:]
    assert all(line.isprintable() and "secret" not in line.lower() for line in lines)
    assert re.findall(r"method=(\S+) route=(\S+) status=(\d+)", "\n".join(lines)) == [
        *[("POST", "/predict", status) for status in ("200", "422", "422", "422")],
        ("other", "other", "404"),
        ("POST", "/predict", "500"),
        ("GET", "/metrics", "500"),
    ]
    model = stored.manifest.checksum[:12]
    assert re.fullmatch(rf"time=20\S+ \S+ \S+ \S+ ms=[\d.]+ rows=2 model={model}", lines[0])
    assert 'error="ValueError at test_metrics.py:' in lines[5]
    assert not any(record.exc_info for record in caplog.records)


def test_a_log_that_nothing_reads_holds_nothing_up_and_counts_what_it_drops(monkeypatch):
    monkeypatch.setattr(server_log, "_MOST_WAITING", 100)
    reading, writing = os.pipe()
    read = bytearray()
    with server_log.logging_in_background(writing):
        for _ in range(1000):
            logging.getLogger("palm.serving").warning("a\n\x1b" + "b" * 10_000)

        def all_accounted_for():
            read.extend(os.read(reading, 1 << 24))
            dropped = re.findall(rb"warning: (\d+) lines were dropped.*\n", read)
            return dropped and read.count(b"warning: a \\u001bb") + sum(map(int, dropped)) == 1000

        wait_for(all_accounted_for)
    os.close(reading), os.close(writing)
