"""The page for trying a model: one document, the same for every model, that loads nothing else."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from starlette.responses import HTMLResponse


def page(status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    html, policy = _document()
    own = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"}
    return HTMLResponse(html, status, {**own, **(headers or {})})


@cache
def _document() -> tuple[str, str]:
    """The page, and a policy that allows its own style and script alone."""
    style, script = _read("style.css"), _read("answers.js") + _read("asking.js")
    html = _read("index.html").replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("<script></script>", f"<script>{script}</script>")
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    return html, policy


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
