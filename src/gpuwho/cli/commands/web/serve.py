"""Serve the board live, with the bill as JSON, and /metrics."""

import contextlib
import ipaddress
import logging
import socket
from functools import partial

from gpuwho import places
from gpuwho.cli.commands.web.metrics import measure
from gpuwho.cli.options import BillingOptions, flag, repeatable
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import warn, warn_once
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.extras import extra
from gpuwho.textfile import read_secret

_SHORTEST_TOKEN = 16
_LIMITS = {
    "threads": 8,
    "max_request_header_size": 16 << 10,
    "max_request_body_size": 1 << 10,
    "connection_limit": 900,
    "channel_timeout": 10,
    "cleanup_interval": 2,
    "asyncore_use_poll": True,
}


class Options(BillingOptions):
    host: str = flag(
        "--host", "listen here (default: 127.0.0.1); all but loopback need a token", "127.0.0.1", metavar="ADDRESS"
    )
    port: int = flag("--port", "listen on this port (default: 9477; 0: any)", 9477, type="port")
    allow_host: list[str] | None = repeatable("--allow-host", "answer under this name too; repeatable", metavar="NAME")
    token_file: str | None = flag("--token-file", "demand the token that is in this file", type="file")


def _token(options: Options) -> str | None:
    path = options.token_file or places.variable("GPUWHO_TOKEN_FILE")
    token = read_secret(path) if path else places.variable("GPUWHO_TOKEN")
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isprintable() and token == token.strip()):
        raise InputError(f"the token needs at least {_SHORTEST_TOKEN} printable characters: try `openssl rand -hex 16`")
    return token


def _listen(host: str, port: int, has_token: bool) -> tuple[socket.socket, bool]:
    """The socket, and whether only this machine can reach it."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        is_local = ipaddress.ip_address(address[0]).is_loopback
        if not (is_local or has_token):
            raise InputError(f"others can reach {host}, so it needs a token: give --token-file, or set GPUWHO_TOKEN")
        return socket.create_server(address, family=family), is_local
    except (OSError, UnicodeError) as error:
        raise GpuwhoError(f"cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}") from None


def main(options: Options) -> None:
    with extra("web"):
        import chartkick  # noqa: F401
        import prometheus_client  # noqa: F401
        from waitress.server import create_server

        from gpuwho.web.app import AccessPolicy, Application
        from gpuwho.web.present import present_snapshot

    token = _token(options)
    listener, is_local = _listen(options.host, options.port, bool(token))
    address, port = listener.getsockname()[:2]
    names = {"localhost", "127.0.0.1", "::1", address, options.host, *(options.allow_host or ())}
    names |= set() if is_local else {socket.gethostname(), socket.gethostname().partition(".")[0]}
    access = AccessPolicy(frozenset(name.lower().strip("[]") for name in names), not is_local, token)
    metrics, snapshot = partial(measure, options), lambda: present_snapshot(options.snapshotter())
    application = Application(access, options.sources, options.rate, metrics, snapshot, warn_once, options.simulated)
    logging.basicConfig(format="gpuwho: %(message)s", level=logging.ERROR)
    stop_like_interrupt()
    with contextlib.suppress(KeyboardInterrupt):
        # A bad source should fail now, not at the first request.
        application.board()
        server = create_server(application, sockets=[listener], ident="gpuwho", **_LIMITS)  # type: ignore[arg-type]
        warn(f"serving on http://{f'[{address}]' if ':' in address else address}:{port}/")
        server.run()
