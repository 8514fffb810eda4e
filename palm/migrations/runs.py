"""A run's identity and checkpoints, as earlier releases wrote them."""

from collections.abc import Mapping
from typing import Any

RUN_VERSION = 3

Identity = dict[str, Any]
"""The content of `run.json`, in today's form."""

_SETTINGS_OF_1 = {
    "head_start": "random",
    "decay_words": True,
    "calibrate": False,
    "watch_heads": False,
}
_RENAMED_STATE = {"callback Straying": "callback OutOfDomain"}


def upgrade_identity(identity: Mapping[str, Any], version: int) -> Identity:
    """What a run began with, with all that its release did unasked written out."""
    trainer, rules = dict(identity.get("trainer", {})), dict(identity.get("rules", {}))
    if version < 2:
        trainer, rules = _SETTINGS_OF_1 | trainer, {"fits_spans": False}
    if version < 3:
        trainer = {"self_training": False, "merge_encoders": False} | trainer
        identity = {**identity, "weak": {}}
        added = ("separates_duplicates", "calibrates_dev", "updates_earlier", "fits_encoder")
        rules = {"fits_spans": True, **dict.fromkeys(added, False)} | rules
        rules = {"sees_rare_labels": False, "tries_bi_encoders": False} | rules
    return {**identity, "format_version": RUN_VERSION, "trainer": trainer, "rules": rules}


def upgrade_checkpoint(manifest: Mapping[str, Any]) -> dict[str, Any]:
    version, conditions = manifest["format_version"], manifest["conditions"]
    if version < 2 and conditions.get("device") == "cpu":
        conditions = {"precision": "fp32", **conditions}
    identity = upgrade_identity(manifest["identity"], version)
    return {**manifest, "identity": identity, "conditions": conditions}


def upgrade_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's state, by the part that it belongs to."""
    return {_RENAMED_STATE.get(name, name): value for name, value in state.items()}
