"""Which files are data, which split each is, and which of them make one task."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from palm.errors import PalmError
from palm.readers.formats import detect_format
from palm.readers.formats.parallel import is_parallel

_SPLIT = re.compile(
    r"(?:(?P<train>(?<!s)train(?:ing)?)|(?<![a-z])(?:"
    r"(?P<dev>dev(?:el(?:opment)?)?|val(?:id(?:ation)?)?|eval|testa)|(?P<test>test(?:ing|b)?)"
    r"))(?:set|data)?(?![a-z])"
)
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?")
_SUFFIX = re.compile(
    r"(\.(tsv|tab|csv|jsonl?|ndjson|parquet|conllu?|bio|iob2?|bmes|txt|label))(\.gz)?$"
)
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|requirements|sample_submission)(\W.*)?"
    r"|((.*[_.-])?(labels?|label_?(map|list|names)|label2id|id2label|tags|classes|categories"
    r"|vocab|mapping)|intents|slots|stopwords|dataset_(infos?|dict)|state|config)\.(txt|json)"
)
_DEEPEST = 3
_MOST_TASKS = 100


@dataclass
class TaskFiles:
    name: str
    folder: Path
    splits: dict[str, list[Path]] = field(default_factory=dict)


def find_tasks(
    data: Sequence[Path], notes: list[str], without: Sequence[Path] = ()
) -> list[TaskFiles]:
    """Files that lie together and differ only by their split are one task.

    Those `without` have another use, and are passed over when a folder is searched.
    """
    passed_over = {path.resolve() for path in without}
    named = list(dict.fromkeys(path.absolute() for path in data))
    by_folder: dict[Path, dict[str, TaskFiles]] = defaultdict(dict)
    for file in dict.fromkeys(file for path in named for file in _files(path)):
        if file not in named and file.resolve() in passed_over:
            continue
        folder, stem, split = _place(file)
        task = by_folder[folder].setdefault(stem, TaskFiles(stem or folder.name or "task", folder))
        files = task.splits.setdefault(split, [])
        if files and file not in named and file.suffix != files[0].suffix:
            notes.append(f"{file} is left out, as it seems to be {files[0].name} in another form.")
        else:
            files.append(file)
    groups = [list(group.values()) for group in by_folder.values()]
    tasks = [task for group in groups for task in _settle(group, named, notes)]
    if not tasks:
        raise PalmError(
            "Only test files were found, and those are never trained on. Name a training file "
            "too or, if this is one, take `test` out of its path."
        )
    if len(tasks) > _MOST_TASKS:
        raise PalmError(
            f"{len(tasks):,} files would each be a task, and a draft has at most {_MOST_TASKS}. If "
            "each file is one text, gather them in a table with the columns `text` and `label`."
        )
    return tasks


def _settle(group: list[TaskFiles], named: list[Path], notes: list[str]) -> list[TaskFiles]:
    """The tasks of one folder, each with something to train on."""
    has_train = any("train" in task.splits for task in group)
    for task in group:
        unnamed = task.splits.pop("", [])
        wanted = [file for file in unnamed if file in named or not has_train]
        if wanted:
            task.splits.setdefault("train", []).extend(wanted)
        notes += [f"{f} is left out, as its name gives no split." for f in unnamed if not wanted]
    tasks = [task for task in group if "train" in task.splits]
    if not tasks:
        tasks = [task for task in group if "dev" in task.splits]
        for task in tasks:
            task.splits["train"] = task.splits.pop("dev")
            notes.append(f"No file is named as training data, so {task.splits['train'][0]} is.")
    for other in [task for task in group if task not in tasks]:
        for split, files in other.splits.items():
            if len(tasks) == 1 and split not in tasks[0].splits:
                tasks[0].splits[split] = files
            else:
                notes.append(f"{files[0]} is left out, as no training file goes with it.")
    return tasks


def _place(file: Path) -> tuple[Path, str, str]:
    """The folder of a file's task, the rest of its name, and its split if it names one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", file.name).lower().removesuffix(".gz")
    name = _SHARD.sub("", re.sub(r"\.(ya?ml|md)$", "", _SUFFIX.sub("", spaced)))
    match = next(reversed(list(_SPLIT.finditer(name))), None)
    if around := _folder_split(file.parent):
        return file.parent.parent, "", (match or around).lastgroup or ""
    rest = name[: match.start()] + name[match.end() :] if match else name
    return file.parent, re.sub(r"[\W_]+", "_", rest).strip("_"), (match and match.lastgroup) or ""


def _folder_split(folder: Path) -> re.Match[str] | None:
    """Anyone may work in a folder named `dev`, so it needs another split's folder beside it."""
    match = _SPLIT.fullmatch(folder.name.lower())
    if match and match.lastgroup == "dev":
        others = (one for one in folder.parent.iterdir() if one != folder and one.is_dir())
        return match if any(_SPLIT.fullmatch(one.name.lower()) for one in others) else None
    return match


def _files(path: Path) -> list[Path]:
    found = list(_search(path, _DEEPEST)) if path.is_dir() else [path]
    if not found:
        raise PalmError(f"{path} holds no data files. Name the files themselves.")
    return found


def _search(folder: Path, depth: int) -> Iterator[Path]:
    """A folder's data files and those of its splits' folders or, with none, those further down."""
    if is_parallel(folder):
        yield folder
        return
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    folders = [entry for entry in entries if entry.is_dir() and depth]
    splits = [entry for entry in folders if _SPLIT.fullmatch(entry.name.lower())]
    files = [entry for entry in entries if entry.is_file() and _is_data(entry)]
    yield from files
    for inner in splits or ([] if files else folders):
        yield from _search(inner, 0 if splits else depth - 1)


def _is_data(file: Path) -> bool:
    name = file.name.lower()
    if _NOT_DATA.fullmatch(name):
        return False
    if name.endswith((".yml", ".yaml", ".md")):
        with suppress(PalmError):
            return detect_format(file) == "rasa"
        return False
    last = name.removesuffix(".gz").rpartition(".")[2]
    return bool(_SUFFIX.search(name) or _SPLIT.fullmatch(last))
