"""The dashboard: static files that call the same routes as any other client."""

from importlib.resources import files

from starlette.responses import Response

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Trusted Types make the browser itself refuse to turn any text into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def pages() -> dict[str, Response]:
    """Each file, by its path."""
    found = {
        f"/dashboard/{file.name}": Response(file.read_bytes(), 200, _HEADERS, media_type)
        for file in files(__name__).iterdir()
        if (media_type := _TYPES.get(file.name.rpartition(".")[2]))
    }
    found["/"] = found.pop("/dashboard/index.html")
    return found
