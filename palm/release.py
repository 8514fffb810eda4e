"""Which version of palm is running."""

from importlib import metadata


def version() -> str:
    try:
        return metadata.version("palm-nlp")
    except metadata.PackageNotFoundError:  # It runs from a checkout.
        return "unknown"
