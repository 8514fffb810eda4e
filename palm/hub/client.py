"""One model's files on the Hugging Face hub: from the cache if there, else downloaded.

Files are fetched one by one, as `snapshot_download` cannot tell offline whether `modules.json` is
absent or was never fetched.
"""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from palm.errors import PalmError

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 15


class Repository:
    """All files come from one commit: the cached one if there is one, so a job repeats."""

    def __init__(self, name: str, *, revision: str | None = None, hint: str = "") -> None:
        self.name = name
        self._hint = hint
        self._revision = revision

    def fetch(self, file: str) -> Path | None:
        """The file on disk; None if the model lacks it, or it is not cached and cannot be had."""
        found = try_to_load_from_cache(self.name, file, revision=self._revision)
        if found is None and not self._obstacle:
            found = self._download(file)
        if not isinstance(found, str):
            return None
        self._revision = Path(found).parent.name
        return Path(found)

    def is_unknown(self, file: str) -> bool:
        """Whether neither the cache nor the hub can say if there is such a file."""
        cached = try_to_load_from_cache(self.name, file, revision=self._revision)
        return cached is None and self._obstacle is not None

    def first(self, files: Sequence[str]) -> Path | None:
        return next(filter(None, map(self.fetch, files)), None)

    def lacks(self, what: str, advice: str = "") -> PalmError:
        if not self._obstacle:
            return PalmError(f"The hub's model {self.name} has no {what}. {advice}".strip())
        at = f" at revision {self._revision}" if self._revision else ""
        option = f" --revision {self._revision}" if self._revision else ""
        return PalmError(
            f"There is no folder {self.name!r}, and as a hub id it cannot be fetched{at}: "
            f"{self._obstacle}.{self._hint} To work without the hub, run "
            f"`hf download {self.name}{option} --local-dir FOLDER` where it is in reach, copy that "
            "folder here (of the weights, model.safetensors is enough) and "
            "give its path in place of the id, as in `backbone.pretrained=FOLDER`."
        )

    @cached_property
    def _obstacle(self) -> str | None:
        """Why nothing can be downloaded. Asked once and briefly: downloads retry for minutes."""
        try:
            url = hf_hub_url(self.name, "config.json", revision=self._revision)
            get_hf_file_metadata(url, timeout=min(PATIENCE_SECONDS, constants.HF_HUB_ETAG_TIMEOUT))
        except errors.EntryNotFoundError:
            return None
        except errors.RevisionNotFoundError:
            return "the hub has no such revision of it (change or remove `revision`)"
        except errors.OfflineModeIsEnabled:
            return "it is not in the cache, and HF_HUB_OFFLINE is set"
        except errors.HFValidationError:
            return "the hub allows no such name"
        except errors.HfHubHTTPError as error:
            status = getattr(error.response, "status_code", None)
            if status in (401, 403, 404):
                return (
                    f"the hub has no such model, or none open to you (HTTP {status}; "
                    "a private or gated model needs HF_TOKEN)"
                )
            return f"the hub answers with HTTP {status}"
        except Exception as error:  # Each version of the client has another HTTP library's errors.
            return f"the hub is out of reach ({type(error).__name__})"
        return None

    def _download(self, file: str) -> str | None:
        try:
            path = hf_hub_download(self.name, file, revision=self._revision)
        except Exception as error:
            if _is_absent(error):
                return None
            raise PalmError(
                f"Downloading {file} of {self.name} failed: {error}\n"
                "Run the command again, or give the path of a folder that holds the model."
            ) from error
        logger.info("Fetched %s of %s from the hub", file, self.name)
        return path


def _is_absent(error: BaseException) -> bool:
    """Whether the hub said that there is no such file. A mirror's plain 404 arrives wrapped."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return any(getattr(response, "status_code", None) == 404 for response in responses)
