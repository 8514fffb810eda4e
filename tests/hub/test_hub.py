import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from huggingface_hub import constants

import palm
from palm import hub
from palm.errors import PalmError
from palm.hub import client as hub_client
from palm.hub import locating
from tests import tiny
from tests.backbones.checkpoints import WIDTH, bert_weights, layers, write_model

CONFIG = json.dumps({"model_type": "bert", "max_position_embeddings": 64}).encode()
TEXT_FILES = {"config.json": CONFIG, "tokenizer.json": b"{}", "tokenizer_config.json": b"{ }"}


class Handler(BaseHTTPRequestHandler):
    """The hub's download protocol, for the one model acme/tiny."""

    def do_HEAD(self):
        served = self.server
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit, files = served.older.get(revision, (served.commit, served.files))
        served.asked.append(name)
        body = files.get(name) if model == "acme/tiny" and commit else None
        self.send_response(served.status or (404 if body is None else 200))
        if body is not None:
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        if model != "acme/tiny":
            self.send_header("X-Error-Code", "RepoNotFound")
        elif not commit:
            self.send_header("X-Error-Code", "RevisionNotFound")
        elif body is None and not served.mirror:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


def new_process():
    locating._fetch_settings.cache_clear()
    locating._fetch_weights.cache_clear()
    locating._fetch.cache_clear()


def point_at(monkeypatch, port):
    address = f"http://127.0.0.1:{port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    new_process()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.files, served.asked, served.commit = dict(TEXT_FILES), [], "a" * 40
    served.mirror, served.status, served.older = False, None, {}
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    point_at(monkeypatch, served.server_port)
    yield served
    served.shutdown()
    served.server_close()
    new_process()


@pytest.fixture
def dead_port():
    """Bound, so that nothing else can take it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def folder_with(path, config, name="config.json"):
    path.mkdir(parents=True)
    (path / name).write_text(json.dumps(config))
    return path


@pytest.mark.parametrize("mirror", [False, True])
def test_only_the_files_needed_are_downloaded(server, mirror):
    server.mirror = mirror
    del server.files["tokenizer.json"]
    server.files |= {"vocab.txt": b"a", "model.safetensors": b"w", "pytorch_model.bin": b"p"}
    text = {"config.json", "tokenizer_config.json", "vocab.txt"}
    assert names_in(hub.locate("acme/tiny", weights=False)) == text
    assert "model.safetensors" not in server.asked
    assert names_in(hub.locate("acme/tiny")) == text | {"model.safetensors"}
    assert "pytorch_model.bin" not in server.asked


def test_shards_are_downloaded_by_their_index(server):
    index = json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})
    shards = {"one.safetensors": b"1", "two.safetensors": b"2", hub.SHARD_INDEX: index.encode()}
    server.files |= shards | {"other.safetensors": b"3"}
    assert names_in(hub.locate("acme/tiny")) == {*TEXT_FILES, *shards}


def test_a_cached_model_asks_the_hub_nothing_and_stays_at_its_revision(server):
    server.files["model.safetensors"] = b"w"
    first = hub.locate("acme/tiny")
    server.asked, server.commit = [], "b" * 40
    new_process()
    assert hub.locate("acme/tiny") == first
    assert server.asked == []


def test_the_cache_serves_when_the_hub_is_out_of_reach(server, monkeypatch, dead_port):
    server.mirror = True  # Its absent files are not remembered, so they are asked for again.
    server.files = {"config.json": CONFIG, "vocab.txt": b"a", "model.safetensors": b"w"}
    first = hub.locate("acme/tiny")
    point_at(monkeypatch, dead_port.getsockname()[1])
    assert hub.locate("acme/tiny") == first


@pytest.mark.parametrize("asked_before", [False, True])
def test_a_pooling_that_cannot_be_looked_up_is_not_assumed_in_silence(
    server, monkeypatch, caplog, asked_before
):
    hub.locate("acme/tiny", weights=False)
    if asked_before:
        hub.own_pooling("acme/tiny")
    new_process()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hub.own_pooling("acme/tiny") is None
    assert ("set backbone.pooling" in caplog.text) != asked_before


@pytest.mark.parametrize("silent", [False, True])
def test_no_hub_in_reach_says_how_to_use_a_folder(monkeypatch, dead_port, silent):
    if silent:
        dead_port.listen()
    monkeypatch.setattr(hub_client, "PATIENCE_SECONDS", 0.1)
    point_at(monkeypatch, dead_port.getsockname()[1])
    with pytest.raises(PalmError, match=r"out of reach.*hf download acme/tiny --local-dir"):
        hub.locate("acme/tiny")


def test_a_failing_hub_is_asked_once(server):
    server.status = 503
    with pytest.raises(PalmError, match="HTTP 503"):
        hub.locate("acme/tiny")
    assert server.asked == ["config.json"]


def test_offline_mode_is_named(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PalmError, match="HF_HUB_OFFLINE"):
        hub.locate("acme/tiny")
    assert server.asked == []


def test_a_model_without_safetensors_says_how_to_convert_it(server):
    server.files["pytorch_model.bin"] = b"p"
    with pytest.raises(PalmError, match=r"has no model\.safetensors.*save_pretrained"):
        hub.locate("acme/tiny")


def test_a_mistyped_folder_is_reported_as_both_folder_and_hub_id(tmp_path):
    (tmp_path / "models/minilm").mkdir(parents=True)
    both = (
        "no folder 'models/minlm'.*hub has no such model.*Did you mean the folder 'models/minilm'"
    )
    with pytest.raises(PalmError, match=both):
        hub.locate("models/minlm")


def test_a_hub_model_named_almost_like_a_folder_warns(tmp_path, caplog):
    (tmp_path / "acme/tiny2").mkdir(parents=True)
    hub.locate("acme/tiny", weights=False)
    assert "Did you mean the folder 'acme/tiny2'" in caplog.text


@pytest.mark.parametrize("name", ["./tiny", "../a", "/no/tiny", "a/b/c", "a b", "", "a\0b"])
def test_a_path_is_never_sent_to_the_hub(server, name):
    with pytest.raises(PalmError, match="There is no folder"):
        hub.locate(name)
    assert server.asked == []


def test_folders_stand_for_the_model_in_or_around_them(tmp_path):
    model = folder_with(tmp_path / "run/model", {}, "palm.json")
    old = folder_with(tmp_path / "old", {}, "bert_config.json")
    (old / "params").mkdir()
    assert hub.locate(tmp_path / "run") == hub.locate(model) == model
    assert hub.locate(old / "params") == old
    with pytest.raises(PalmError, match="is a file"):
        hub.locate(old / "bert_config.json")
    with pytest.raises(PalmError, match=r"not a model's folder.*Did you mean .*old"):
        hub.max_length(tmp_path)


@pytest.mark.parametrize(
    ("config", "length"),
    [
        ({"model_type": "bert", "pad_token_id": 0}, 514),
        ({"model_type": "roberta", "pad_token_id": 1}, 512),
        ({"architectures": ["XLMRobertaForMaskedLM"]}, 512),
        ({"init_class": "RobertaModel", "pad_token_id": 0}, 514),
    ],
)
def test_max_length_leaves_out_unused_positions(tmp_path, config, length):
    folder = folder_with(tmp_path / "m", config | {"max_position_embeddings": 514})
    assert hub.max_length(folder) == length


def test_labels_come_in_the_order_of_their_ids(tmp_path):
    names = {str(index): f"L{index}" for index in sorted(range(12), key=str)}
    labels = hub.read_labels(folder_with(tmp_path / "a", {"id2label": names}))
    assert labels == [f"L{index}" for index in range(12)]
    unnamed = folder_with(tmp_path / "b", {"architectures": ["BertForSequenceClassification"]})
    assert hub.read_labels(unnamed) == ["LABEL_0", "LABEL_1"]


@pytest.mark.parametrize("config", [{}, {"id2label": {"0": "a", "2": "b"}}, ["no", "object"]])
def test_absent_or_broken_labels_name_the_file(tmp_path, config):
    with pytest.raises(PalmError, match=r"config\.json"):
        hub.read_labels(folder_with(tmp_path / "m", config))


def test_settings_and_weights_are_read_without_paddle_or_the_hubs_client(request):
    script = (
        "import sys, palm.hub, palm.backbones.formats.weights;"
        "sys.exit(bool({'paddle', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=request.config.rootpath).returncode == 0
    )


@pytest.mark.parametrize(("own", "quiet"), [({}, True), ({"HF_HUB_DISABLE_TELEMETRY": "0"}, False)])
def test_the_hubs_client_reports_nothing_unless_asked_to(server, tmp_path, request, own, quiet):
    script = (
        "import palm.hub; palm.hub.locate('acme/tiny', weights=False);"
        "from huggingface_hub import constants; print(constants.HF_HUB_DISABLE_TELEMETRY)"
    )
    usual = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "DISABLE_", "DO_NOT"))}
    env = usual | own | {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=request.config.rootpath, env=env, text=True)
    assert printed.strip() == str(quiet)


def files_of_a_classifier(folder, labels, word):
    weights = bert_weights("bert.") | layers(classifier=(len(labels), WIDTH))
    architectures = ["BertForSequenceClassification"]
    write_model(folder, weights, architectures=architectures, id2label=dict(enumerate(labels)))
    (folder / "vocab.txt").write_text(f"[PAD]\n[UNK]\n[CLS]\n[SEP]\n{word}")
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def taught_by(folder, teacher, output="out"):
    (folder / "raw.txt").write_text("fly\neat\n")
    task = {"unlabelled": "raw.txt", "heads": {"h": {"type": "classify", "teacher": teacher}}}
    return tiny.write_job(folder, tiny.job(folder) | {"output": output, "tasks": {"t": task}})


def test_a_teacher_comes_from_the_hub(server, tmp_path):
    server.files = files_of_a_classifier(tmp_path / "files", "abc", "fly")
    palm.train(taught_by(tmp_path, "acme/tiny"))
    assert palm.load("out").codecs["t"].targets["h"].labels == ["a", "b", "c"]
    assert palm.check("out/job.yaml")["teachers"] == {"h": "acme/tiny"}


@pytest.mark.parametrize(
    "teacher", ["runs/intnet", "rnus/intent", "intent", "./acme/tiny", "later/intent", "near/by"]
)
def test_a_teachers_mistyped_path_is_not_sought_on_the_hub(server, tmp_path, teacher):
    (tmp_path / "jobs/runs/intent").mkdir(parents=True)
    (tmp_path / "near").mkdir()
    with pytest.raises(PalmError, match=r"h\.teacher: .* does not exist"):
        palm.check(taught_by(tmp_path / "jobs", teacher, output="later/student"))
    assert not server.asked


@pytest.mark.parametrize("named", [{}, {"revision": "v1"}])
def test_a_runs_job_repeats_after_the_hub_has_moved_on(server, tmp_path, monkeypatch, named):
    first = "b" * 40, files_of_a_classifier(tmp_path / "first", "ab", "old")
    server.files = files_of_a_classifier(tmp_path / "second", "abc", "new")
    server.older = dict.fromkeys([first[0], named.get("revision", "main")], first)
    rows = tiny.write_rows(tmp_path / "rows.jsonl", [{"text": "old", "label": x} for x in "ab"])
    task = {"train": str(rows), "heads": {"h": {"type": "classify", "init_from": "acme/tiny"}}}
    job = {"backbone": {"pretrained": "acme/tiny", **named}, "tasks": {"t": task}}
    palm.train(job | {"output": "run", "trainer": {"steps": 0}})
    recorded = yaml.safe_load((tmp_path / "run/job.yaml").read_text())
    assert recorded["backbone"]["revision"] == first[0]

    server.older = {first[0]: first}
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another-cache"))
    new_process()
    palm.train(recorded | {"output": "again"})
    assert palm.load("again").predict(["old"]) == palm.load("run").predict(["old"])
    assert palm.Tokenizer.load("acme/tiny", revision=first[0]).token(4) == "old"
    assert palm.Tokenizer.load("acme/tiny").token(4) == "new"
    assert palm.load_backbone("acme/tiny", revision=first[0]).pretrained.name == first[0]


@pytest.mark.parametrize(
    ("source", "revision", "message"),
    [
        ("acme/tiny", "gone", "at revision gone: the hub has no such revision"),
        ("acme/tiny", "../main", "Give a branch, a tag or a commit"),
        (".", "main", "is for a hub id"),
    ],
)
def test_a_revision_that_cannot_be_had(server, source, revision, message):
    server.older["gone"] = "", {}
    with pytest.raises(PalmError, match=message):
        hub.locate(source, revision=revision)


def test_random_weights_pin_their_tokenizer_and_a_folder_drops_the_revision(server, tmp_path):
    server.files = files_of_a_classifier(tmp_path / "copy", "ab", "in")
    job = tiny.job(tmp_path, steps=0)
    job["backbone"] |= {"tokenizer": "acme/tiny", "revision": "main"}
    palm.train(job)
    file = tmp_path / "run/job.yaml"
    assert yaml.safe_load(file.read_text())["backbone"]["revision"] == server.commit
    offline = ["check", str(file), f"backbone.tokenizer={tmp_path / 'copy'}"]
    assert "backbone.revision=null" in tiny.cli(*offline).stderr
    assert tiny.cli(*offline, "backbone.revision=null").status == 0


def test_a_run_resumes_from_the_job_that_it_recorded(server, tmp_path):
    server.files = files_of_a_classifier(tmp_path / "copy", "ab", "old")
    rows = tiny.write_rows(tmp_path / "rows.jsonl", [{"text": "old", "label": x} for x in "ab"])
    task = {"train": str(rows), "heads": {"h": {"type": "classify", "init_from": "acme/tiny"}}}
    job = {"backbone": "acme/tiny", "tasks": {"t": task}, "output": "run", "trainer": {"steps": 1}}
    results = palm.train(job)
    assert palm.train(tmp_path / "run/job.yaml", resume=True) == results
    palm.train(tmp_path / "run/job.yaml", "output=again")
    assert "snapshots" not in (tmp_path / "again/model/palm.json").read_text()
