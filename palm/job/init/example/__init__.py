"""The job that `palm init --example` writes, with its model-written data."""

from importlib.resources import files
from pathlib import Path

from palm.errors import PalmError
from palm.files.folders import write_text


def write_example(folder: Path) -> Path:
    """Write the job and its data into `folder`, and give the job's path."""
    texts = {
        file.name: file.read_text(encoding="utf-8")
        for file in files(__name__).iterdir()
        if file.name.endswith((".yaml", ".jsonl", ".tsv"))
    }
    for name, text in texts.items():
        if (folder / name).is_file() and (
            folder / name
        ).read_bytes().split() != text.encode().split():
            raise PalmError(f"{folder / name} exists and would be replaced. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PalmError(f"The folder {folder} cannot be made: {error.strerror}.") from error
    for name, text in texts.items():
        write_text(folder / name, text)
    return folder / "job.yaml"
