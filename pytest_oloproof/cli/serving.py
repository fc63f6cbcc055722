"""`ui`: serving the pages on a local port, behind a token."""

import argparse
import secrets
import socket
import threading
import webbrowser
from contextlib import suppress

from pytest_oloproof.errors import ConfigError


def ui(options: argparse.Namespace) -> int:
    try:
        import starlette  # noqa: F401
        import uvicorn
    except ImportError:
        raise ConfigError("the UI needs an extra: pip install 'pytest-oloproof[ui]'") from None
    from pytest_oloproof.ui.server import application

    if not options.folder.is_dir():
        raise ConfigError("there is no such folder", file=options.folder)
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {options.port}: {error}", key="--port") from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    config = uvicorn.Config(
        application(options.folder, port, token),
        log_level="warning",  # an access log would repeat the token
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    address = f"http://127.0.0.1:{port}/{token}/"
    print(f"Open {address}\nThe address is the key, so keep it private. Ctrl-C stops.", flush=True)
    if not options.no_browser:  # a text browser returns only when it is closed
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    return 0
