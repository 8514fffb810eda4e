"""Holding all that a job reads of its backbone's hub model to `backbone.revision`."""

from typing import Any

from palm import hub
from palm.config.schema import HeadSpec, Job, TransformerSpec


def revision_of(job: Job, source: str) -> str | None:
    """A plug-in backbone's `revision`, like its other keys, is its own affair."""
    spec = job.backbone
    if isinstance(spec, TransformerSpec) and _pinned_source(spec) in (source, None):
        return spec.revision
    return None


def head_options(job: Job, spec: HeadSpec) -> dict[str, Any]:
    """A head's options, where an `init_from` that is the backbone has the backbone's revision."""
    options = spec.head_options()
    if (source := options.get("init_from")) and (revision := revision_of(job, source)):
        options["init_from"] = str(hub.locate(source, revision=revision))
    return options


def resolved_revision(job: Job) -> dict[str, str]:
    """The backbone's key that names the commit in use, if it is from the hub."""
    spec = job.backbone
    if not isinstance(spec, TransformerSpec) or not (source := _pinned_source(spec)):
        return {}
    commit = hub.commit_of(source, spec.revision)
    return {"revision": commit} if commit else {}


def _pinned_source(spec: TransformerSpec) -> str | None:
    return spec.pretrained or spec.tokenizer
