"""A sentence-transformers model's own pooling is the default, for new work alone."""

import json

import pytest
import yaml

import palm
from tests import tiny
from tests.backbones.test_families import write_folder
from tests.training.durable import crash

FIRST = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}


def add_pooling(folder, config=FIRST, path="1_Pooling"):
    modules = [{"path": path, "type": "sentence_transformers.models.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))


def pooling_of(run):
    return palm.load_backbone(run).pooling


@pytest.fixture
def base(tmp_path):
    return write_folder(tmp_path / "base", "modernbert")


@pytest.fixture
def job(tmp_path, base):
    return tiny.job(tmp_path, steps=4, save_every=2) | {"backbone": {"pretrained": str(base)}}


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        (FIRST, "first"),
        ({"pooling_mode": "cls"}, "first"),
        ({"pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode": "max"}, "mean"),
    ],
)
def test_the_folders_pooling_is_read(base, config, wanted, caplog):
    add_pooling(base, config)
    assert palm.load_backbone(base).pooling == wanted
    assert ("pools by 'max'" in caplog.text) == ("max" in config.values())


def test_a_pooling_that_is_not_there_is_the_mean_with_a_warning_unless_one_is_given(base, caplog):
    add_pooling(base, path="../elsewhere")
    assert palm.load_backbone(base, pooling="first").pooling == "first"
    assert not caplog.text
    assert palm.load_backbone(base).pooling == "mean"
    assert "set the backbone's `pooling`" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "wanted"),
    [([], "first"), (["backbone.pooling=mean"], "mean"), (["format_version=1"], "first")],
)
def test_a_new_job(base, job, tmp_path, overrides, wanted):
    add_pooling(base)
    palm.train(job, *overrides)
    assert pooling_of(tmp_path / "run") == wanted
    assert yaml.safe_load((tmp_path / "run/job.yaml").read_text())["backbone"]["pooling"] == wanted


def test_a_run_or_a_model_that_began_with_the_mean_keeps_it(base, job, tmp_path):
    crash(job, 3)
    add_pooling(base)
    palm.train(job, resume=True)
    assert pooling_of(tmp_path / "run") == "mean"
    trainer = palm.Trainer(palm.load_backbone(base), tiny.task(tmp_path), steps=0)
    trainer.start_from(tmp_path / "run")
    trainer.save(tmp_path / "next")
    assert pooling_of(tmp_path / "next") == "mean"
    added = tiny.task(tmp_path, "more", {"stars": palm.Regress("stars")})
    trainer = palm.Trainer(palm.load_backbone(base), added, steps=0)
    trainer.extend(tmp_path / "run")
    trainer.save(tmp_path / "more")
    before, after = (palm.load(tmp_path / n).predict(["eat in oslo"])[0] for n in ("run", "more"))
    assert after["mood"] == pytest.approx(before["mood"])
