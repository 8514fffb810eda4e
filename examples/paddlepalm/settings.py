"""The command line that all these scripts take."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddlepalm as palm


@dataclass
class Settings:
    pretrained: Path
    data: Path
    output: Path
    epochs: int
    batch_size: int
    rate: float
    max_len: int

    @property
    def config(self) -> dict[str, Any]:
        return json.loads(next(self.pretrained.glob("*_config.json")).read_text())

    @property
    def vocab(self) -> Path:
        return self.pretrained / "vocab.txt"

    @property
    def params(self) -> Path:
        return self.pretrained / "params"


def read_settings() -> Settings:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--model",
        default="sentence-transformers/all-MiniLM-L6-v2",
        help="an uncased model: an old pretrained folder, or what the downloader takes",
    )
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"))
    parser.add_argument("--output", type=Path, default=Path("outputs"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rate", type=float, default=2e-4)
    parser.add_argument("--max-len", type=int, default=64)
    given = vars(parser.parse_args())
    folder = Path(given.pop("model"))
    if not (folder / "params").is_dir():
        folder = palm.downloader.download("pretrain", folder.as_posix(), given["output"])
    return Settings(folder, **given)
