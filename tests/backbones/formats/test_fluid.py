import io
import json
import os
import shutil
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_equal

from palm.backbones.formats.fluid import read_fluid
from palm.backbones.naming import state_to_old
from palm.backbones.pretrained import load_backbone
from palm.backbones.pretrained_heads import read_head
from palm.errors import PalmError
from palm.runtime import paddle
from tests.backbones.checkpoints import fluid_bytes, random, state_of

VARIABLES = {"word_embedding": random(130, 2), "task/cls_out_b": random(3)}
ANY_ARRAY = arrays.arrays(
    st.sampled_from(["int32", "int64", "float16", "float32", "float64"]),
    arrays.array_shapes(min_dims=0, max_dims=3, max_side=4),
)


def packed(variables, style=tarfile.GNU_FORMAT, **claims):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=style) as tar:
        for name, array in variables.items():
            member = tarfile.TarInfo(f"__paddlepalm_{name}")
            member.size, member.mtime = len(fluid_bytes(array)), 0.5
            tar.addfile(member, io.BytesIO(fluid_bytes(array)))
    content = stream.getvalue()
    if claims:
        first = tarfile.TarInfo.frombuf(content[:512], "utf-8", "strict")
        for key, value in claims.items():
            setattr(first, key, value)
        content = first.tobuf(style) + content[512:]
    return content


def read_all(folder, name, content):
    (folder / name).write_bytes(content)
    return dict(read_fluid(folder))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@given(array=ANY_ARRAY)
def test_any_variable_reads_back(tmp_path, array):
    expected = array.astype("float32") if array.dtype.kind == "f" else array
    read = read_all(tmp_path, "v", fluid_bytes(array))["v"]
    assert (read.dtype, read.shape) == (expected.dtype, expected.shape)
    assert_equal(read, expected)


@given(array=ANY_ARRAY, data=st.data())
def test_a_cut_or_lengthened_variable_is_refused(tmp_path, array, data):
    whole = fluid_bytes(array)
    cut = whole[: data.draw(st.integers(0, len(whole) - 1))]
    for content in (cut, whole + data.draw(st.binary(min_size=1))):
        with pytest.raises(PalmError, match="v is damaged"):
            read_all(tmp_path, "v", content)


@settings(max_examples=300)
@given(place=st.integers(0, 26), byte=st.integers(0, 255))
def test_an_altered_header_is_refused_or_fits_the_file(tmp_path, place, byte):
    content = bytearray(fluid_bytes(VARIABLES["word_embedding"]))
    content[place] = byte
    try:
        read = read_all(tmp_path, "v", content)["v"]
    except PalmError:
        return
    assert read.tobytes() == VARIABLES["word_embedding"].tobytes()


@given(name=st.sampled_from(["v", "__palmmodel__"]), content=st.binary(max_size=1500))
def test_foreign_files_are_refused(tmp_path_factory, name, content):
    with pytest.raises(PalmError):
        read_all(tmp_path_factory.mktemp("foreign"), name, content)


@pytest.mark.parametrize("style", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_a_packed_model_is_read_in_place(tmp_path, style):
    assert_equal(read_all(tmp_path, "__palmmodel__", packed(VARIABLES, style)), VARIABLES)
    assert [path.name for path in tmp_path.iterdir()] == ["__palmmodel__"]


@pytest.mark.parametrize("keep", [0, 100, 512, 600, 2048, 2560, 2570, 3072])
def test_a_cut_tar_is_refused_even_between_members(tmp_path, keep):
    with pytest.raises(PalmError, match="damaged"):
        read_all(tmp_path, "__palmmodel__", packed(VARIABLES)[:keep])


@settings(max_examples=300)
@given(changes=st.dictionaries(st.integers(0, 3200), st.integers(0, 255), max_size=3))
def test_an_altered_tar_is_refused_or_keeps_its_variables(tmp_path, changes):
    content = bytearray(packed(VARIABLES))
    for place, byte in changes.items():
        content[place] = byte
    try:
        read = read_all(tmp_path, "__palmmodel__", content)
    except PalmError:
        return
    assert [array.shape for array in read.values()] == [(130, 2), (3,)]


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"name": "../outside"}, "leads out of the folder"),
        ({"name": "/outside"}, "leads out of the folder"),
        ({"name": "task/cls_out_b"}, "twice"),
        ({"size": 1 << 60}, "past its end"),
        ({"size": -512}, "damaged"),
        ({"size": 1030}, "takes 1040 bytes"),
        ({"type": tarfile.SYMTYPE, "linkname": "elsewhere"}, "not a regular file"),
    ],
)
def test_no_members_name_or_size_is_trusted(tmp_path, claims, message):
    with pytest.raises(PalmError, match=message):
        read_all(tmp_path, "__palmmodel__", packed(VARIABLES, **claims))


def test_folders_without_variables(tmp_path):
    with pytest.raises(PalmError, match="holds no weights"):
        read_all(tmp_path, "notes.txt", b"hello")
    with pytest.raises(PalmError, match="no folder"):
        read_fluid(tmp_path / "absent")


def test_a_file_cut_after_it_was_opened(tmp_path):
    (tmp_path / "v").write_bytes(fluid_bytes(random(9)))
    weights = read_fluid(tmp_path)
    os.truncate(tmp_path / "v", 40)
    with pytest.raises(PalmError, match="damaged"):
        weights["v"]


def old_folder(path, golden, weights, family):
    shutil.copytree(golden / weights, path / "params")
    shutil.copy(golden / f"{family}_config.json", path)
    return path


@pytest.mark.parametrize("name", ["bert", "bert_packed", "ernie"])
def test_an_old_pretrained_folder_gives_the_originals_outputs(tmp_path, golden, name):
    family = name.removesuffix("_packed")
    folder = old_folder(tmp_path, golden, f"pretrain/{name}/params", family)
    backbone = load_backbone(folder, pooling="pooler")
    backbone.eval()
    [batch] = json.loads((golden / f"expected/backbone_{family}.json").read_text())
    given, expected = batch["inputs"], batch["outputs"]
    real = np.array(given["input_mask"])[..., 0] > 0
    inputs = {
        "input_ids": paddle.to_tensor(given["token_ids"]),
        "token_type_ids": paddle.to_tensor(given["segment_ids"]),
        "attention_mask": paddle.to_tensor(real.astype("int64")),
    }
    outputs = backbone(inputs)
    tokens = np.array(expected["encoder_outputs"])
    assert_allclose(outputs["tokens"].numpy()[real], tokens[real], rtol=0, atol=1e-4)
    assert_allclose(outputs["pooled"].numpy(), expected["sentence_embedding"], rtol=0, atol=1e-4)


def test_ernie_without_a_task_table_gets_no_random_one(tmp_path, golden):
    folder = old_folder(tmp_path, golden, "pretrain/ernie/params", "ernie")
    (folder / "params/task_embedding").unlink()
    assert "embeddings.tasks" not in state_of(load_backbone(folder))


def test_old_layers_beyond_the_configuration_are_unexpected(tmp_path, golden):
    folder = old_folder(tmp_path, golden, "cls/ckpt.step8", "ernie")
    with pytest.raises(PalmError, match="16 unexpected: encoder_layer_1_"):
        load_backbone(folder, layers=1)


def test_an_old_folder_where_nothing_matches(tmp_path, golden):
    with pytest.raises(PalmError, match=r"Nothing in .* matches"):
        load_backbone(old_folder(tmp_path, golden, "cls/head_init", "ernie"))


def test_yaml_names_lose_their_prefix_and_keep_their_folders(golden):
    weights = read_fluid(golden / "yaml/output/slot/infer_model")
    assert weights["word_embedding"].shape == (190, 32)
    assert weights["slot/slot/fc_0.w_0"].shape == (32, 5)


def test_a_checkpoint_converts_to_the_transformers_names_and_back(tmp_path, golden):
    folder = old_folder(tmp_path, golden, "cls/ckpt.step8", "ernie")
    loaded, old = state_of(load_backbone(folder, pooling="pooler")), read_fluid(folder)
    assert old["@LR_DECAY_COUNTER@"].tolist() == [7]
    assert_allclose(old["word_embedding_beta1_pow_acc_0"], 0.9**9, rtol=1e-5)
    key = old["encoder_layer_1_multi_head_att_key_fc.w_0"]
    assert_equal(loaded["layers.1.qkv.weight"][:, 32:64], key)
    back = state_to_old(loaded)
    assert set(back) == set(read_fluid(golden / "pretrain/ernie"))
    assert_equal(back, {name: old[name] for name in back})


def test_an_old_mlm_head(tmp_path, golden):
    folder = old_folder(tmp_path, golden, "mlm/ckpt.step8", "ernie")
    head, old = read_head(folder, "mlm"), read_fluid(folder)
    assert_equal(head.dense[0], old["lm.mask_lm_trans_fc.w_0"])
    assert_equal(head.norm[0], old["lm.mask_lm_trans_layer_norm_scale"])
    assert_equal(head.output, (None, old["lm.mask_lm_out_fc.b_0"]))
