"""A sentence-transformers model's own pooling is the default, for new work alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import save_file

import palm
from palm.model.model import to_tensors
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
        ({"pooling_mode": "max"}, "max"),
    ],
)
def test_the_folders_pooling_is_read(base, config, wanted):
    add_pooling(base, config)
    assert palm.load_backbone(base).pooling == wanted


def test_a_pooling_that_is_not_there_is_refused_unless_one_is_given(base):
    add_pooling(base, path="../elsewhere")
    assert palm.load_backbone(base, pooling="first").pooling == "first"
    with pytest.raises(palm.PalmError, match="setting the backbone's `pooling`"):
        palm.load_backbone(base)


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


def add_modules(folder, pooling, *modules, **files):
    """Each module is a class's name, or the keys of a Dense one. Gives their weights."""
    add_pooling(folder, pooling)
    listed, weights = json.loads((folder / "modules.json").read_text()), []
    for at, module in enumerate(modules, 2):
        kind = module if isinstance(module, str) else "Dense"
        listed.append({"path": f"{at}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if kind == "Dense":
            shape = module["out_features"], module["in_features"]
            weights.append(np.random.default_rng(at).normal(0, 0.2, shape).astype(np.float32))
            (place := folder / listed[-1]["path"]).mkdir()
            (place / "config.json").write_text(json.dumps(module))
            save_file({"linear.weight": weights[-1]}, place / "model.safetensors")
    for name, content in {"modules": listed, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return weights


MODES = {"pooling_mode": ["max", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"]}
DENSE = {"in_features": 128, "out_features": 10, "activation_function": "torch.nn.Tanh"}
NEAR = {"near": {"type": "embed", "label": "intent"}}
TEXTS = ["fly in new york good", "eat"]


def test_modules_are_applied_trained_and_exported(base, job, tmp_path):
    [weight] = add_modules(base, MODES, "Normalize", DENSE, "Normalize")
    backbone, reader = palm.load_backbone(base), tiny.reader(tmp_path, text="text")
    backbone.eval()
    rows = [palm.Row({"text": text}, palm.Source("rows"), 1) for text in TEXTS]
    batch = reader.pad([example.windows[0] for example in reader.encode(rows)])
    outputs = backbone(to_tensors(batch))
    for at, length in enumerate(batch["attention_mask"].sum(axis=1)):
        tokens = outputs["tokens"].numpy()[at, :length]
        weighted = np.average(tokens, 0, np.arange(1, length + 1))
        joined = np.concatenate([tokens.max(0), weighted, tokens[-1], tokens.sum(0) / length**0.5])
        wanted = np.tanh(weight @ (joined / np.linalg.norm(joined)))
        np.testing.assert_allclose(outputs["pooled"].numpy()[at], wanted, atol=1e-5)

    job["tasks"]["reviews"]["heads"] |= NEAR
    job["tasks"]["reviews"]["private_layers"] = 1
    palm.train(job)
    trained = palm.load_backbone(tmp_path / "run").pooler[0].weight.numpy()
    assert 0 < np.abs(trained - weight.T).max() < 0.1
    assert "pooling" not in yaml.safe_load((tmp_path / "run/job.yaml").read_text())["backbone"]
    answers = palm.load(tmp_path / "run").predict(TEXTS, "reviews")
    for options in ({"format": "paddle"}, {"format": "onnx"}, {"format": "onnx", "int8": True}):
        bundle = tmp_path / "-".join(map(str, options.values()))
        palm.export_model(tmp_path / "run", bundle, heads=["near"], **options)
        for ours, theirs in zip(answers, palm.load(bundle).predict(TEXTS), strict=True):
            assert len(ours["near"]["vector"]) == 10
            slack = 0.05 if "int8" in options else 1e-4
            assert theirs["near"]["vector"] == pytest.approx(ours["near"]["vector"], abs=slack)


def test_a_run_that_began_without_the_modules_goes_on_without(base, job, tmp_path):
    crash(job, 3)
    add_modules(base, MODES, DENSE, config_sentence_transformers={"prompts": {"query": "in "}})
    palm.train(job, resume=True)
    assert palm.load_backbone(tmp_path / "run").pooled_size == 32


def test_a_plug_in_head_still_gets_a_vector_of_the_hidden_size(base, job, caplog):
    add_modules(base, MODES, DENSE)
    ordinal = Path(__file__).parents[2] / "heads" / "ordinal.py"
    job["tasks"]["reviews"]["heads"]["mood"]["type"] = f"{ordinal}:Ordinal"
    assert "accuracy" in palm.train(job)["dev"]["mood"]
    assert "every head reads the mean of the tokens" in caplog.text


@pytest.mark.parametrize(
    ("pooling", "module", "message"),
    [
        (MODES, "LSTM", "has a LSTM module"),
        ({"pooling_mode": "median"}, "Normalize", "pools by 'median'"),
        (MODES | {"include_prompt": False}, "Normalize", "leaves its prompt out"),
        (MODES, DENSE | {"activation_function": "torch.nn.SiLU"}, "activation torch.nn.SiLU"),
        (MODES, DENSE | {"use_residual": True}, "residual"),
        (MODES, DENSE | {"module_input_name": "token_embeddings"}, "other than the pooled"),
        (FIRST, DENSE, r"no finite linear.weight of the shape \[10, 32\]"),
    ],
)
def test_a_module_that_cannot_be_applied_is_refused(base, pooling, module, message):
    add_modules(base, pooling, module, config_sentence_transformers={"prompts": {"query": "in "}})
    with pytest.raises(palm.PalmError, match=message):
        palm.load_backbone(base)
    assert palm.load_backbone(base, pooling="mean").pooled_size == 32


SEARCH = {"prompts": {"query": "want ", "document": "trip "}}


@pytest.mark.parametrize(
    ("name", "settings", "reader", "wanted"),
    [
        ("base", SEARCH, {}, ("", "")),
        ("base", SEARCH | {"default_prompt_name": "query"}, {}, ("want ", "want ")),
        ("base", SEARCH, {"text_pair": "mood"}, ("want ", "trip ")),
        ("base", SEARCH, {"text_pair": "mood", "prefix": "a "}, ("a ", "a ")),
        ("e5-small-v2", {}, {}, ("query: ", "query: ")),
        ("e5-small-v2", {}, {"text_pair": "mood"}, ("query: ", "passage: ")),
        ("e5-small-v2", {}, {"prefix": ""}, ("", "")),
    ],
)
def test_prompts_and_the_length_are_the_models_own(tmp_path, name, settings, reader, wanted):
    folder = write_folder(tmp_path / name, "modernbert")
    files = {"sentence_bert_config": {"max_seq_length": 40}}
    add_modules(folder, FIRST, config_sentence_transformers=settings, **files)
    rows = [{key: row[key] for key in ("text", "mood")} for row in tiny.rows(8)]
    head = {"type": "embed"} | ({} if "text_pair" in reader else {"label": "mood"})
    task = {"train": rows, "reader": {"text": "text", **reader}, "heads": {"near": head}}
    job = {"backbone": str(folder), "output": tmp_path / "run", "tasks": {"t": task}}
    palm.train(job, "trainer.steps=0")
    later = job | {
        "output": tmp_path / "later",
        "backbone": {},
        "start_from": str(tmp_path / "run"),
    }
    palm.train(later, "trainer.steps=0")
    for run in ("run", "later"):
        saved = palm.load(tmp_path / run).codecs["t"].reader
        assert (saved.prefix, saved.pair_prefix, saved.max_length) == (*wanted, 40)
