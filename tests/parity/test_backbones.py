"""Every family against transformers: token ids, vectors under padding, and pretrained heads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from palm import hub
from palm.attrs import IGNORE
from palm.backbones.checkpoint import Checkpoint
from palm.backbones.pretrained import load_backbone
from palm.backbones.pretrained_heads import read_head
from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.heads import Classify, MaskedLM, Span, Tag
from palm.kernels import choose_kernels
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.runtime import paddle

pytestmark = pytest.mark.parity

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google/bert_uncased_L-2_H-128_A-2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "ibm-granite/granite-embedding-small-english-r2",
    "answerdotai/ModernBERT-base",
]
TEXTS = ["Zoë flew to São Paulo, didn't she?", "今天北京的天气很好。", "Hi"]
SECONDS = ["She left at 9:45.", "Да", "An unbelievably short greeting"]
TINY = {"vocab_size": 30, "max_position_embeddings": 20, "initializer_range": 0.3}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
FAMILIES = {
    "bert": SIZES | {"intermediate_size": 24, "hidden_act": "gelu_new"},
    "ernie": SIZES | {"intermediate_size": 24, "hidden_act": "relu", "use_task_id": True},
    "roberta": SIZES | {"intermediate_size": 24, "type_vocab_size": 2},
    "xlm-roberta": SIZES | {"intermediate_size": 24, "layer_norm_eps": 1e-3},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "mpnet": SIZES | {"intermediate_size": 24},
    "modernbert": SIZES
    | {"intermediate_size": 24, "local_attention": 4, "pad_token_id": 0}
    | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1),
}
CLASSES = {
    "classify": "AutoModelForSequenceClassification",
    "tag": "AutoModelForTokenClassification",
    "span": "AutoModelForQuestionAnswering",
    "mlm": "AutoModelForMaskedLM",
}


@pytest.fixture(scope="module")
def transformers():
    import torch
    import transformers

    torch.set_num_threads(1)
    return transformers


def run_theirs(model, inputs):
    import torch

    given = {name: torch.tensor(array) for name, array in inputs.items()}
    if getattr(model.config, "type_vocab_size", 0) < 2:
        given.pop("token_type_ids", None)
    with torch.no_grad():
        return model.eval()(**given)


def run_ours(backbone, inputs, kernels="auto"):
    backbone.eval()
    backbone.use_kernels(choose_kernels(kernels))
    assert kernels in ("auto", backbone.kernels.name)
    with paddle.no_grad():
        return backbone({name: paddle.to_tensor(array) for name, array in inputs.items()})


def assert_close(ours, theirs, real=..., limit=1e-4):
    ours, theirs = np.asarray(ours)[real], np.asarray(theirs)[real]
    print(f"largest difference: {np.abs(ours - theirs).max():.1e}")
    assert_allclose(ours, theirs, rtol=0, atol=limit)


def tokenize(transformers, name, *texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub.locate(name))
    return dict(tokenizer(*texts, padding=True, return_token_type_ids=True, return_tensors="np"))


def random_model(transformers, family, kind="AutoModel"):
    """With biases and norms perturbed too, so that no two parameters can be confused."""
    import torch

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY, **FAMILIES[family])
    model = getattr(transformers, kind).from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def random_inputs(model):
    generator = np.random.default_rng(0)
    mask = (np.arange(9) < np.array([[9], [4], [1]])).astype("int64")
    ids = np.where(mask, generator.integers(3, 30, mask.shape), model.config.pad_token_id)
    types = generator.integers(0, 2, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def logits_of(outputs):
    if "start_logits" in outputs:
        return np.stack([outputs.start_logits, outputs.end_logits], axis=-1)
    return outputs.logits.numpy()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("texts", [{"text": TEXTS}, {"text": TEXTS, "text_pair": SECONDS}])
def test_token_ids(transformers, name, texts):
    reader = Reader(Tokenizer.load(name), **{column: column for column in texts})
    cells = zip(*texts.values(), strict=True)
    rows = [Row(zip(texts, row, strict=True), Source("texts"), 1) for row in cells]
    ours = reader.pad([example.windows[0] for example in reader.encode(rows)])
    assert_equal(ours, tokenize(transformers, name, *texts.values()))
    theirs = transformers.AutoTokenizer.from_pretrained(hub.locate(name))
    assert reader.tokenizer.mask_id == theirs.mask_token_id


@pytest.mark.parametrize("name", MODELS)
def test_real_weights(transformers, name):
    inputs = tokenize(transformers, name, TEXTS, SECONDS)
    real = inputs["attention_mask"] == 1
    assert not real.all()
    model = transformers.AutoModel.from_pretrained(hub.locate(name), dtype="float32")
    theirs = run_theirs(model, inputs)
    backbone = load_backbone(name)
    vectors = theirs.last_hidden_state
    # ModernBERT's coordinates reach 34, where padded rows round by up to 1e-4 on some processors.
    padded = max(1e-4, 1e-5 * vectors.abs().max().item()) if "ModernBERT" in name else 1e-4
    for kernels, limit in {"fused": 1e-4, "plain": 1e-4, "padded": padded}.items():
        assert_close(run_ours(backbone, inputs, kernels)["tokens"], vectors, real, limit)


@pytest.mark.parametrize("name", [MODELS[0], *MODELS[-3:]])
def test_gradients_on_rows_longer_than_any_window(transformers, name):
    """The loss is a random projection of the token vectors, so no gradient is small by chance."""
    import torch

    inputs = tokenize(transformers, name, [" ".join((TEXTS + SECONDS) * 6), TEXTS[0]])
    real = inputs["attention_mask"] == 1
    assert real[0].sum() > 200
    model = transformers.AutoModel.from_pretrained(hub.locate(name), dtype=torch.float32).eval()
    given = {key: torch.tensor(inputs[key]) for key in ("input_ids", "attention_mask")}
    vectors = model(**given).last_hidden_state
    weights = np.random.default_rng(0).standard_normal(vectors.shape, np.float32) * real[..., None]
    (vectors * torch.tensor(weights)).sum().backward()
    theirs = {key: p.grad.numpy() for key, p in model.named_parameters() if p.grad is not None}

    # In this family, rounding puts either side's gradients up to 1e-4 from those in float64.
    limit = 2e-4 if model.config.model_type == "modernbert" else 1e-4
    backbone, naming = load_backbone(name), Checkpoint(name).naming
    backbone.eval()
    for kernels in ("fused", "plain"):
        backbone.use_kernels(choose_kernels(kernels))
        tokens = backbone({key: paddle.to_tensor(array) for key, array in inputs.items()})["tokens"]
        assert_close(tokens.numpy(), vectors.detach(), real)
        (tokens * paddle.to_tensor(weights)).sum().backward()
        errors = {}
        for key, parameter in backbone.named_parameters():
            wanted = naming.join(key, [theirs[part] for part in naming.names(key)])
            errors[key] = np.abs(parameter.grad.numpy() - wanted).max() / np.abs(wanted).max()
        print(f"largest difference, of a gradient's largest value: {max(errors.values()):.1e}")
        assert {key: error for key, error in errors.items() if not error < limit} == {}
        backbone.clear_gradients(False)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_random_weights_of_any_type_in_shards(transformers, tmp_path, family, dtype):
    import torch

    model = random_model(transformers, family).to(getattr(torch, dtype))
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    assert (tmp_path / hub.SHARD_INDEX).is_file()
    inputs = random_inputs(model)
    # Loaded again, as the cast has also rounded ModernBERT's rotary frequencies.
    theirs = run_theirs(type(model).from_pretrained(tmp_path, dtype=torch.float32), inputs)
    pools = "pooler_output" in theirs
    backbone = load_backbone(tmp_path, pooling="pooler" if pools else "first")
    for kernels in ("fused", "plain"):
        ours = run_ours(backbone, inputs, kernels)
        assert_close(ours["tokens"], theirs.last_hidden_state, inputs["attention_mask"] == 1)
        assert_close(ours["pooled"], theirs.pooler_output if pools else theirs[0][:, 0])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", CLASSES)
def test_every_familys_heads_are_read(transformers, tmp_path, family, kind):
    import torch

    model = random_model(transformers, family, CLASSES[kind])
    model.save_pretrained(tmp_path)
    if family == "modernbert" and kind != "mlm":
        with pytest.raises(PalmError, match="a dense layer and a norm before its output"):
            read_head(tmp_path, kind)
        return
    assert [other for other in CLASSES if read_head(tmp_path, other)] == [kind]
    head, backbone, inputs = (
        read_head(tmp_path, kind),
        load_backbone(tmp_path),
        random_inputs(model),
    )
    outputs = run_ours(backbone, inputs)
    hidden = outputs["tokens"].numpy()
    if head.dense:
        name = {"gelu_tanh": "gelu_new"}.get(head.activation, head.activation)
        hidden = torch.tensor(hidden @ head.dense[0] + head.dense[1])
        hidden = transformers.activations.ACT2FN[name](hidden).numpy()
    if head.norm:
        spread = np.sqrt(hidden.var(-1, keepdims=True) + backbone.epsilon)
        hidden = (hidden - hidden.mean(-1, keepdims=True)) / spread * head.norm[0] + head.norm[1]
    weight, bias = head.output
    ours = hidden @ (outputs["embedding_table"].numpy().T if kind == "mlm" else weight) + bias
    theirs = logits_of(run_theirs(model, inputs))
    if kind == "classify":
        assert_close(ours[:, 0], theirs)
    else:
        assert_close(ours, theirs, inputs["attention_mask"] == 1)


@pytest.mark.parametrize(
    ("kind", "make", "name"),
    [
        ("tag", Tag, "dslim/bert-base-NER"),
        ("classify", Classify, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        ("span", Span, "distilbert/distilbert-base-cased-distilled-squad"),
    ],
)
def test_init_from_gives_transformers_logits_and_labels(transformers, kind, make, name):
    inputs = tokenize(transformers, name, TEXTS, SECONDS)
    model = getattr(transformers, CLASSES[kind]).from_pretrained(hub.locate(name))
    backbone, head = load_backbone(name), make(init_from=name)
    head.target.settle()
    head.build(backbone)
    head.eval()
    ours, theirs = head(run_ours(backbone, inputs)), run_theirs(model, inputs)
    real = ... if kind == "classify" else inputs["attention_mask"] == 1
    assert set(ours) == set(theirs)
    for key, logits in ours.items():
        assert_close(logits.numpy(), theirs[key], real)
    if kind != "span":
        assert dict(enumerate(head.target.labels)) == model.config.id2label


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "answerdotai/ModernBERT-base",
    ],
)
def test_the_mlm_head_starts_as_the_checkpoints_own(transformers, name):
    backbone, head, tokenizer = load_backbone(name), MaskedLM(), Tokenizer.load(name)
    head.target.tokenizer = tokenizer
    head.build(backbone)
    head.eval()
    inputs = tokenize(transformers, name, TEXTS[:1] + SECONDS[:1])
    hidden = np.full_like(inputs["input_ids"], IGNORE)
    hidden[:, 3], inputs["input_ids"][:, 3] = inputs["input_ids"][:, 3], tokenizer.mask_id
    model = transformers.AutoModelForMaskedLM.from_pretrained(hub.locate(name))
    theirs = run_theirs(model, inputs).logits[:, 3].log_softmax(-1)
    ours = head(run_ours(backbone, inputs) | {"input_ids": paddle.to_tensor(inputs["input_ids"])})
    best = theirs.topk(head.target.top_k)
    assert_equal(ours["top_ids"].numpy()[:, 3], best.indices.numpy())
    assert_close(np.log(ours["top_scores"].numpy()[:, 3]), best.values)
    loss = head.loss(ours, {"hidden_ids": paddle.to_tensor(hidden)})
    assert_close(loss.sum.item(), -theirs.numpy()[[0, 1], hidden[:, 3]].sum())
