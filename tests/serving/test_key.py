"""PALM_API_KEY."""

import json
import socket

import pytest

from tests import tiny
from tests.serving.running import PATIENCE, STORED, process, serving

KEY = "s3cret-key"
OPEN = {"Authorization": f"Bearer {KEY}"}


def test_every_route_but_health_needs_the_key(stored):
    with serving(stored, KEY) as ask:
        paths = ["/", "/model", "/metrics", "/docs", "/openapi.json"]
        posts = [("/predict", {"inputs": ["eat"]}), ("/try", {"texts": ["eat"]})]
        for path, body in [*((path, None) for path in paths), *posts]:
            refused = ask.send(path, body)
            assert (refused.status, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
            assert refused.checksum is None
            assert "intent" not in refused.text
            assert ask.send(path, body, **OPEN).status == 200
        for path in ("/unknown", "/health/", "/health/../model", f"/model?key={KEY}"):
            assert ask.send(path).status == 401
        assert [ask.send(path, method="HEAD").status for path in ("/model", "/health")] == [
            401,
            200,
        ]
        health = ask.send("/health")
        assert (health.status, health.checksum) == (200, None)
        assert ask.metrics(**OPEN)["palm_requests_total"]["/predict 401"] == 1


def test_only_the_whole_key_as_a_bearer_token_is_admitted(stored):
    wrong = ["", "Bearer", "Bearer ", KEY, f"Basic {KEY}", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x"]
    with serving(stored, KEY) as ask:
        for given in [*wrong, f"Bearer {KEY.upper()}", "Bearer é"]:
            assert ask.send("/model", Authorization=given).status == 401, given
        assert ask.send("/model", Authorization=f"bearer  {KEY}").status == 200


def test_the_key_is_checked_before_the_body_is_read(stored):
    with serving(stored, KEY) as ask, socket.create_connection(ask.address, PATIENCE) as raw:
        headers = b"Host: x\r\nContent-Length: 99\r\nExpect: 100-continue"
        raw.sendall(b"POST /predict HTTP/1.1\r\n" + headers + b"\r\n\r\n")
        assert raw.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize(("key", "why"), [("", "is empty"), (" \n", "is empty"), ("é x", "has a")])
def test_a_key_that_no_client_could_send_is_refused(monkeypatch, key, why):
    monkeypatch.setenv("PALM_API_KEY", key)
    outcome = tiny.cli("serve", "no-model", "--port", 0)
    assert (outcome.status, f"PALM_API_KEY {why}" in outcome.stderr) == (2, True)


def test_the_command_takes_the_key_from_its_environment_and_never_logs_it(tmp_path):
    with process(STORED / "v1" / "onnx", tmp_path / "log", PALM_API_KEY=f"{KEY}\n") as ask:
        assert [ask.send("/model", **headers).status for headers in ({}, OPEN)] == [401, 200]
        assert ask.logged(r"route=/model status=(\d+)", 2) == ["401", "200"]
        assert KEY not in ask.log


@pytest.mark.parametrize("key", [None, KEY])
def test_the_schema_says_whether_a_bearer_token_is_needed(stored, key):
    with serving(stored, key) as ask:
        schema = json.loads(ask.send("/openapi.json", **OPEN).text)
    assert schema["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert schema["security"] == ([{"bearer": []}] if key else [])
    assert schema["paths"]["/health"]["get"]["security"] == []
