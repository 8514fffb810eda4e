import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

import paddlepalm as palm
import palm as new
from paddlepalm import downloader
from paddlepalm.distribute import cpu_dev_count, gpu_dev_count
from palm.backbones import families
from palm.model.model import to_tensors
from tests.compat import old

FAMILIES = {
    "bert": {},
    "roberta": {"token_types": 1, "position_offset": 2, "intermediate_size": 24, "epsilon": 1e-5},
    "distilbert": {"token_types": 0, "pooling": "first"},
}


def hub_model(folder, family):
    """A folder as transformers writes it."""
    folder.mkdir()
    words = len(old.WORDS)
    if family == "roberta":
        pairs = ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        pairs.train_from_iterator(old.WORDS, 300, 1, False, specials)
        pairs.save_model(str(folder))
        words = pairs.get_vocab_size()
    else:
        (folder / "vocab.txt").write_text("\n".join(old.WORDS))
    options = {"pooling": "pooler", "initializer_range": 0.01, **FAMILIES[family]}
    model = new.Transformer(
        vocab_size=words, hidden_size=16, layers=1, attention_heads=2, **options
    )
    names = families.FAMILIES[family].naming
    state = {
        k: v for n, p in model.named_parameters() for k, v in names.split(n, p.numpy()).items()
    }
    save_file(state, folder / "model.safetensors")
    config = {
        "model_type": family,
        "vocab_size": words,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": options.get("intermediate_size", 64),
        "type_vocab_size": options.get("token_types", 2),
        "layer_norm_eps": model.epsilon,
        "pad_token_id": int(family == "roberta"),
    }
    (folder / "config.json").write_text(json.dumps(config))
    model.eval()
    return model


class Tokens(palm.head.base_head.Head):
    inputs_attrs = {"backbone": {"encoder_outputs": [[-1, -1, 16], "float32"]}}

    def build(self, inputs, scope_name=""):
        return {"tokens": inputs["backbone"]["encoder_outputs"]}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_laid_out_model_computes_what_it_did(family, tmp_path, monkeypatch):
    model = hub_model(tmp_path / family, family)
    monkeypatch.setitem(downloader._ON_HUB, "BERT-zh-base", str(tmp_path / family))
    folder = downloader.download("pretrain", "BERT-zh-base", tmp_path)
    assert folder == tmp_path / "pretrain" / "BERT-zh-base"

    config = json.loads((folder / "ernie_config.json").read_text())
    backbone, trainer = palm.backbone.ERNIE.from_config(config, "predict"), palm.Trainer("t")
    trainer.build_predict_forward(backbone, Tokens("predict"))
    trainer.load_pretrain(folder / "params")
    reader = palm.reader.MatchReader(folder / "vocab.txt", 128, phase="predict")
    reader.register_with(backbone)
    reader.load_data(old.DATA / "match.test.tsv", 4)
    found = trainer.predict_one_batch(next(trainer.fit_reader(reader, "predict")))["tokens"]

    theirs = new.Reader(new.Tokenizer.load(tmp_path / family), text="text_a", text_pair="text_b")
    examples = theirs.encode(list(theirs.rows(new.Source(str(old.DATA / "match.test.tsv"))))[:4])
    inputs = to_tensors(theirs.pad([example.windows[0] for example in examples]))
    np.testing.assert_allclose(found, model(inputs)["tokens"].numpy(), atol=1e-5)


def test_a_model_that_is_there_is_kept(tmp_path):
    hub_model(tmp_path / "mine", "bert")
    folder = downloader.download("pretrain", tmp_path / "mine", tmp_path)
    (folder / "note").touch()
    assert (
        downloader.download("pretrain", tmp_path / "mine", tmp_path) == tmp_path / "pretrain/mine"
    )
    assert (folder / "note").exists()
    assert new.load_backbone(folder).hidden_size == 16


def test_names_with_no_equivalent_say_what_to_use(tmp_path, capsys):
    names = downloader.ls("pretrain")
    assert "BERT-en-uncased-base" in names
    assert "ERNIE-v2-en-base" not in names
    assert "ERNIE-v2-en-base => not on the hub" in capsys.readouterr().out
    with pytest.raises(new.PalmError, match="download 'BERT-en-uncased-base'"):
        downloader.download("pretrain", "ERNIE-v2-en-base", tmp_path)
    with pytest.raises(new.PalmError, match="Did you mean 'BERT-zh-base'"):
        downloader.download("pretrain", "BERT-zh-bass", tmp_path)
    assert not list(tmp_path.iterdir())


def test_scripts_see_one_device():
    assert (gpu_dev_count, cpu_dev_count) in ((0, 1), (1, 1))
