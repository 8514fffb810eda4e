import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from palm.config.loading import dump_yaml, parse_value, read_yaml
from palm.errors import PalmError

JOB = (
    "# café\ntasks:\n  a:\n    labels:\n      - x\n      - y z\n    reader: {text: t, stride: 2}\n"
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("loading") / "job.yaml"

    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_yaml(path)

    return load


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("3e-5", 3e-5), ("-.5", -0.5), ("1.0", 1.0), ("10_000", 10000), ("0", 0)],
        *[("true", True), ("False", False), ("null", None), ("", None), ("'1'", "1")],
        *[(text, text) for text in ("no", "NO", "on", "NA", "2024-01-02", "007", "1:30", "0x1F")],
        ("[no, 1e3]", ["no", 1000.0]),
    ],
)
def test_files_and_overrides_read_values_alike(load, text, value):
    assert repr(load(f"key: {text}")[0]["key"]) == repr(parse_value(text)) == repr(value)


@pytest.mark.parametrize("text", [",", "|", "a: b", "#1", "*", "\t", r"C:\data"])
def test_an_override_needs_no_quotes(text):
    assert parse_value(text) == text


@pytest.mark.parametrize(
    "content",
    [
        JOB,
        "\ufeff" + JOB.replace("\n", "\r\n"),
        JOB.encode("utf-16"),
        JOB.encode("cp1252"),
        JOB.replace("  ", "\xa0\xa0").replace(": ", ":\xa0").replace(", ", ",\xa0"),
        JOB.replace(": ", ":\t").replace("\n", "\t\n"),
        JOB + "---\n",
    ],
)
def test_variations_give_the_same_data_and_lines(load, content):
    data, lines = load(content)
    assert data == yaml.safe_load(JOB)
    assert (lines["tasks", "a", "labels", 1], lines["tasks", "a", "reader", "text"]) == (6, 7)


def test_merge_keys_equal_pyyaml_and_keep_their_lines(load):
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 3\n  <<: [*a, *b]\nd: {<<: *b}\n"
    data, lines = load(text)
    assert data == yaml.safe_load(text)
    assert [lines["c", key] for key in "xyz"] == [4, 1, 2]


def doubling(times):
    return "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(times)
    )


MISTAKES = {
    "line 3: the key 'a' is also on line 1": "a: 1\nb: 2\na: 3",
    "line 2: .*replace the tab": "a:\n\tb: 1",
    "line 2: .*curly quotes": "a: 1\nb: “x”",
    "line 2: .*Close the quote": "a: 1\nb: 'x\nc: 2\n",
    "line 1: .*Close the bracket": "a: [1, 2\nb: 2\n",
    "line 2: .*plain colon": "a: 1\nb：2\nc: 3",
    "line 3: .*Indent the keys": "a:\n    b: 1\n  c: 2",
    "line 1: .*forward slashes": r'a: "C:\data"',
    "line 2: remove the control character": "a: 1\nb: \x1b",
    "line 3: a second document": "a: 1\n---\nb: 2",
    "tags are not read": "a: !!python/tuple [1]",
    "line 1: nesting is over": "a: &a [*a]",
    "line 2: .*undefined alias.*in quotes": "a: 1\nb: *x",
    "limit of 32 levels": "[" * 5000,
    "limit of 50,000 values": doubling(30),
    "limit of 256 KiB": "# x\n" * 100_000,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_name_the_file_the_line_and_the_fix(load, message):
    with pytest.raises(PalmError, match=f"job.yaml.*{message}"):
        load(MISTAKES[message])


TEXTS = st.text() | st.sampled_from(
    ["3e-5", "no", "007", "null", "<<", "“a”", "a:\xa0b", "", "```"]
)
SCALARS = TEXTS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner)))
def test_what_is_dumped_reads_back_equal(load, data):
    assert repr(load(dump_yaml({"key": data}))[0]) == repr({"key": data})


def test_importing_it_brings_nothing_heavy():
    code = "import sys, palm.config.loading; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "palm.readers", "chardet"} & set(loaded)
