import json

import numpy as np
import pytest

from tests.compat import old


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """An old pretrained folder: an encoder that averages words, and those of the examples' data."""
    from paddlepalm.bridge.saving import MANIFEST, write_variables
    from palm import runtime
    from palm.backbones.naming import state_to_old

    folder = tmp_path_factory.mktemp("pretrained")
    runtime.seed(0)
    state = {name: p.numpy() for name, p in old.ernie().encoder.named_parameters()}
    variables = state_to_old(state)
    # From wholly random weights, a sentence's words take hundreds of updates to reach [CLS].
    variables["word_embedding"] *= 5
    for name, gain in (("value", 1), ("output", 3)):
        variables[f"encoder_layer_0_multi_head_att_{name}_fc.w_0"] = gain * np.eye(32, dtype="f")
    write_variables(folder / "params", variables.items())
    (folder / "params" / MANIFEST).unlink()
    (folder / "vocab.txt").write_text("\n".join(old.WORDS) + "\n")
    (folder / "ernie_config.json").write_text(json.dumps(old.CONFIG))
    return folder


@pytest.fixture(autouse=True)
def _fresh_process():
    from paddlepalm.bridge.notices import no_effect
    from palm import runtime

    no_effect.cache_clear()
    runtime.seed(1)
