import sys
from types import SimpleNamespace

import palm
from tests import tiny


def test_a_notebook_gets_one_bar_that_is_redrawn(tmp_path, monkeypatch):
    shown, redrawn = [], []
    handle = SimpleNamespace(
        display=lambda bar, raw: shown.append(bar), update=lambda bar, raw: redrawn.append(bar)
    )
    display = SimpleNamespace(DisplayHandle=lambda: handle)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    job = tiny.job(tmp_path, steps=3)
    del job["tasks"]["travel"]
    heads = job["tasks"]["reviews"]["heads"]
    heads["<b>"] = heads.pop("mood")
    accuracy = palm.train(job)["dev"]["<b>"]["accuracy"]
    assert [bar["text/plain"] for bar in shown] == ["step 0 of 3"]
    assert redrawn[-1]["text/html"].startswith('<progress value="3" max="3">')
    assert f"dev: &lt;b&gt; accuracy {accuracy:.4f}" in redrawn[-1]["text/html"]
