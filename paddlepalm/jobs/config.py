"""An old job's global file, task files and backbone configuration, merged and checked."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paddlepalm.bridge.arguments import amount, choice, whole
from paddlepalm.bridge.notices import no_effect
from palm import hub
from palm.config.loading import parse_value, read_yaml
from palm.errors import PalmError

log = logging.getLogger(__name__)

READERS = ("cls", "match", "mrc", "mlm", "ner")
BACKBONES = ("bert", "ernie")

_DEAD = {
    **dict.fromkeys(("print_first_n", "shuffle_buffer", "with_slide_window"), ""),
    "dev_file": "A palm job evaluates on its `dev` file: see `palm migrate`.",
    "epoch": "Use num_epochs.",
    "random_seed": "Use seed.",
    "save_every_n_steps": "Use save_ckpt_every_n_steps.",
}
_KNOWN = """
    task_instance backbone optimizer learning_rate batch_size save_path num_epochs target_tag
    backbone_config_path mix_ratio task_reuse_tag use_gpu warmup_proportion lr_scheduler use_ema
    weight_decay ema_decay print_every_n_steps save_ckpt_every_n_steps pretrain_path reader paradigm
    save_infermodel_every_n_steps train_file pred_file vocab_path max_seq_len do_lower_case for_cn
    seed shuffle pred_batch_size pred_output_path is_target task_reuse_scope dropout_prob n_classes
    initializer_range label_map_config use_crf learning_strategy margin num_classes doc_stride
    max_query_len max_answer_len n_best_size with_negative null_score_diff_threshold verbose
    remove_noanswer hidden_size num_hidden_layers num_attention_heads vocab_size type_vocab_size
    max_position_embeddings sent_type_vocab_size task_type_vocab_size hidden_act hidden_dropout_prob
    attention_probs_dropout_prob use_task_emb
"""
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_REQUIRED: Any = object()

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass
class Keys(Mapping[str, Any]):
    """Values by key, each of which knows where it was written."""

    name: str
    entries: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, source: Source) -> "Keys":
        name = "The configuration"
        lines: dict[tuple, int] = {}
        data: Any = source
        if not isinstance(source, Mapping):
            name, (data, lines) = os.fspath(source), read_yaml(source)
        if not isinstance(data, Mapping):
            raise PalmError(f"{name} should hold keys with values, such as `reader: cls`.")
        given = {str(key): _typed(value) for key, value in data.items() if value is not None}
        places = {key: f"{name}, line {lines[key,]}" if (key,) in lines else name for key in given}
        return cls(name, given, places)

    def __getitem__(self, key: str) -> Any:
        return self.entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def under(self, other: "Keys") -> "Keys":
        """These keys, except where `other` has them too."""
        return Keys(self.name, self.entries | other.entries, self.places | other.places)

    def at(self, key: str) -> str:
        return f"{self.places.get(key, self.name)}: {key}"

    def need(self, key: str, default: Any = _REQUIRED) -> Any:
        if key not in self and default is _REQUIRED:
            raise PalmError(f"{self.name} lacks the key {key!r}. Add it.")
        return self.get(key, default)

    def text(self, key: str, default: Any = _REQUIRED) -> str:
        return str(self.need(key, default))

    def whole(self, key: str, default: Any = _REQUIRED, least: int = 1) -> int:
        return whole(self.at(key), self.need(key, default), least)

    def amount(self, key: str, default: Any = _REQUIRED, **limit: float) -> float:
        return amount(self.at(key), self.need(key, default), **limit)

    def choice(self, key: str, default: Any, *choices: str) -> str:
        return choice(self.at(key), self.need(key, default), *choices)

    def flag(self, key: str, default: bool) -> bool:
        return _TRUTH[choice(self.at(key), self.text(key, default).lower(), *_TRUTH)]

    def period(self, key: str) -> int:
        """Every how many steps something happens; 0 for never, which jobs write as -1."""
        return max(self.whole(key, 0, least=-1), 0)

    def names(self, key: str) -> list[str]:
        names = _split(self.need(key))
        if not names or not all(names) or len(set(names)) != len(names):
            raise PalmError(f"{self.at(key)} must list different names, with commas between.")
        return names

    def each(self, key: str, count: int, default: Any) -> list[Any]:
        items = _split(self[key]) if key in self else [default] * count
        if len(items) != count:
            raise PalmError(f"{self.at(key)} has {len(items)} values for {count} tasks.")
        return list(map(_typed, items))


@dataclass
class OldTask:
    name: str
    keys: Keys
    mix_ratio: float
    is_target: bool
    owner: str
    """The task whose head this one uses: itself, unless it shares."""

    @property
    def pairwise(self) -> bool:
        strategy = self.keys.choice("learning_strategy", "pointwise", "pointwise", "pairwise")
        return strategy == "pairwise" and self.keys.get("paradigm") == "match"

    @property
    def lowercase(self) -> bool:
        return self.keys.flag("do_lower_case", self.keys.get("reader") == "match")


class OldJob:
    """The command line holds over the global file, and that over the other files."""

    def __init__(
        self, config: Source, task_dir: str | Path = ".", overrides: Mapping[str, Any] | None = None
    ) -> None:
        given = Keys.read(overrides or {})
        given.places = dict.fromkeys(given, "command line")
        self.keys = keys = Keys.read(config).under(given)
        names = keys.names("task_instance")
        self.backbone = keys
        if "backbone_config_path" in keys:
            path = Path(keys.text("backbone_config_path"))
            self.backbone = Keys(str(path), hub.read_json(path)).under(keys)
        own = [Keys.read(Path(task_dir, f"{name}.yaml")) for name in names]
        ratios, targets = keys.each("mix_ratio", len(names), 1.0), self._targets(own)
        self.tasks = {
            name: OldTask(name, task.under(keys), amount(keys.at("mix_ratio"), ratio), target, name)
            for name, task, ratio, target in zip(names, own, ratios, targets, strict=True)
        }
        self._share_heads()
        self._warn(own)

    @property
    def main(self) -> OldTask:
        return next(task for task in self.tasks.values() if task.is_target)

    @property
    def custom_parts(self) -> list[str]:
        """The names of parts that are the user's own code."""
        named = [t.keys.text(key) for t in self.tasks.values() for key in ("reader", "paradigm")]
        backbone = [name for name in [self.keys.text("backbone")] if name not in BACKBONES]
        return backbone + [name for name in named if name not in READERS]

    def _targets(self, own: Sequence[Keys]) -> list[bool]:
        tags = self.keys.each("target_tag", len(own), 1)
        if any(tag not in (0, 1) for tag in tags):
            raise PalmError(f"{self.keys.at('target_tag')} takes 1 for a target and 0 for others.")
        flagged = [task.flag("is_target", True) for task in own]
        targets = list(map(bool, tags)) if "target_tag" in self.keys else flagged
        if not any(targets):
            raise PalmError(f"{self.keys.name} has only auxiliary tasks. Make one a target.")
        return targets

    def _share_heads(self) -> None:
        tags = self.keys.each("task_reuse_tag", len(self.tasks), None)
        first: dict[Any, str] = {}
        for task, tag in zip(self.tasks.values(), tags, strict=True):
            scope = task.keys.text("task_reuse_scope", task.name)
            task.owner = scope if tag is None else first.setdefault(tag, task.name)
        sharers: dict[str, OldTask] = {}
        for task in self.tasks.values():
            other = sharers.setdefault(task.owner, task)
            if other.keys.text("paradigm") != task.keys.text("paradigm"):
                raise PalmError(
                    f"Tasks {other.name!r} and {task.name!r} share a head, so they need the same "
                    "`paradigm`. Give them different numbers in task_reuse_tag."
                )

    def _warn(self, own: Sequence[Keys]) -> None:
        # Custom parts may read any key.
        known = {*_KNOWN.split(), *_DEAD}
        for keys in [self.keys, *own]:
            for key in keys:
                if key in _DEAD:
                    no_effect(f"The key {key!r}", _DEAD[key])
                elif key not in known and not self.custom_parts:
                    no_effect(keys.at(key), "It is no key of a job.")
                elif keys is not self.keys and key == "mix_ratio":
                    no_effect("A task's own mix_ratio", "List the ratios in the global file.")
                elif keys[key] != self.keys.get(key, keys[key]):
                    no_effect(keys.at(key), f"The global value, {self.keys[key]!r}, holds.")


def from_command_line(arguments: Sequence[str], keys: Mapping[str, Any]) -> dict[str, str]:
    """`--key value` and `--key=value` for these keys. Other arguments are the script's own."""
    found = {}
    for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
        key, equals, value = argument.removeprefix("--").partition("=")
        if argument.startswith("--") and key in keys:
            if not equals and following is None:
                raise PalmError(f"{argument} needs a value after it.")
            found[key] = value if equals else str(following)
    return found


def _typed(value: Any) -> Any:
    """A number or a truth value, if a string spells one."""
    if not isinstance(value, str) or value.lstrip().startswith(("[", "{", '"', "'")):
        return value
    parsed = parse_value(value)
    return parsed if isinstance(parsed, int | float) else value


def _split(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).replace("，", ",").split(",")
    return [str(item).strip() for item in items]
