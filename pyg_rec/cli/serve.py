"""The ``serve`` command: its socket, its token and its log."""

import logging
import os
import socket
from ipaddress import ip_address
from typing import Annotated

from typer import Option

from pyg_rec._extras import missing_extra
from pyg_rec.cli import options
from pyg_rec.cli.startup import import_libraries

TOKEN_VARIABLE = "PYG_REC_TOKEN"
# Longer than the minute for which load balancers reuse a connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 20

_log = logging.getLogger(__name__)


def serve(
    model_file: options.ModelFile,
    *,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="The address to listen on. 0.0.0.0 accepts requests from other machines.",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 picks a free one."),
    ] = 8000,
    max_rows: Annotated[
        int,
        Option(min=10, metavar="N", help="The maximum number of rows that a request may ask for."),
    ] = 100_000,
    max_bytes: Annotated[
        int, Option(min=1, metavar="N", help="The maximum size of a request's body, in bytes.")
    ] = 8 * 2**20,
    device: options.Device = "cpu",
    plugins: options.Plugins = None,
) -> None:
    """Serve recommendations over HTTP.

    The model is reloaded whenever its file is replaced. If the environment variable PYG_REC_TOKEN
    is set, each request needs the header `Authorization: Bearer TOKEN`. The page /docs describes
    the routes.

    \b
    Example:
      pyg-rec serve shop.rec --port 8000
    """
    try:
        import fastapi  # noqa: F401
        import uvicorn
    except ImportError as error:
        raise missing_extra("serve", "pyg-rec serve") from error
    token = _read_token()
    # A port in use is reported before the slow start, but stays closed until the model is ready.
    _listen(host, port).close()
    import_libraries(plugins, pyg=False)
    from pyg_rec.cli.http_app import build_app
    from pyg_rec.cli.reloading import WatchedModel

    watched = WatchedModel(model_file, device)
    app = build_app(watched, token, max_rows=max_rows, max_bytes=max_bytes)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with _listen(host, port) as listener:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("pyg_rec").setLevel(logging.INFO)
        address, port = listener.getsockname()[:2]
        warn_if_exposed(address, token)
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        _log.info("serving %r at %s (the routes are at /docs)", watched.current.model, url)
        watched.start()
        uvicorn.Server(config).run([listener])


def warn_if_exposed(address: str, token: bytes | None) -> None:
    if token is None and not ip_address(address).is_loopback:
        _log.warning(
            "anyone who can reach %s can read every user's lists and history; set the environment "
            "variable %s to require a token",
            address,
            TOKEN_VARIABLE,
        )


def _read_token() -> bytes | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is None:
        return None
    if not token.strip():  # A secret that failed to arrive must not leave the server open.
        raise ValueError(f"{TOKEN_VARIABLE} is set but empty; give it a token, or unset it")
    return os.fsencode(token.strip())


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise OSError(
            f"cannot listen on {host!r}, port {port}: {cause}; choose another --port or --host"
        ) from error
    # Connections inherit it. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
