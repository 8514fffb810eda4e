"""The server's pages. Each is one document, the same for every model, that loads nothing else."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from starlette.responses import HTMLResponse

PAGES = {
    "/": ("asking.html", "answers.js", "asking.js"),
    "/docs": ("reference.html", "reference.js"),
}
"""By route: what goes into the shared frame, and the scripts that follow the shared one."""


def page(route: str, status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    html, policy = _document(*PAGES[route])
    own = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"}
    return HTMLResponse(html, status, {**own, **(headers or {})})


@cache
def _document(content: str, *scripts: str) -> tuple[str, str]:
    """The page, and a policy that allows its own style and script alone."""
    style, script = _read("style.css"), "".join(map(_read, ["frame.js", *scripts]))
    html = _read("frame.html").replace("<main></main>", _read(content))
    html = html.replace("<style></style>", f"<style>{style}</style>")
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
