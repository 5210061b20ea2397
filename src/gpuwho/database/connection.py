"""Connecting by URL, and turning whatever goes wrong into one line that holds no password."""

import ssl
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import md5
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql

from gpuwho import places
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.settings import load_settings
from gpuwho.textfile import read_secret

_FORM = "write it like mysql://user@host:3306/name"
_OPTIONS = ("tls", "tls-ca", "tls-cert", "tls-key", "socket")
_CONNECT_PATIENCE_S = 10
_QUERY_PATIENCE_S = 120
_LOCK_PATIENCE_S = 60


class Database:
    def __init__(self, connection: "pymysql.Connection[Any]", label: str) -> None:
        self._connection, self.label = connection, label
        self._cursor = connection.cursor()

    def ask(self, statement: str, *arguments: object) -> Sequence[tuple[Any, ...]]:
        self._cursor.execute(statement, arguments or None)
        rows: Sequence[tuple[Any, ...]] = self._cursor.fetchall()
        return rows

    def ask_for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        self._cursor.executemany(statement, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """After an error the connection is closed, which rolls it back."""
        self._connection.begin()
        yield
        self._connection.commit()

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        # Locks are shared by all of a server's databases, and their names are short.
        scoped = md5(f"gpuwho {self.ask('SELECT DATABASE()')[0][0]} {name}".encode(), usedforsecurity=False).hexdigest()
        if self.ask("SELECT GET_LOCK(%s, %s)", scoped, _LOCK_PATIENCE_S)[0][0] != 1:
            raise GpuwhoError(f"{self.label}: another push has been at work for over {_LOCK_PATIENCE_S} s; try later")
        yield
        self.ask("DO RELEASE_LOCK(%s)", scoped)


def _password() -> bytes:
    direct, path = places.variable("GPUWHO_DB_PASSWORD"), places.variable("GPUWHO_DB_PASSWORD_FILE")
    if not (direct or path):
        path = load_settings().database_password_file
    return places.encoded(direct or (read_secret(path) if path else ""))


def _tls(options: dict[str, str]) -> dict[str, Any]:
    mode = options.get("tls", "verify" if any(name.startswith("tls-") for name in options) else None)
    if mode not in (None, "verify", "off"):
        raise InputError("in a database URL, tls is verify or off")
    if mode != "verify":
        return {"ssl_disabled": mode == "off" or "socket" in options}
    try:
        context = ssl.create_default_context(cafile=options.get("tls-ca"))
        # MariaDB's own tools make certificates without the extensions that Python 3.13 came to insist on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if "tls-cert" in options:
            context.load_cert_chain(options["tls-cert"], options.get("tls-key"), password="")
    except OSError as error:
        raise InputError(f"cannot use the URL's tls-ca, tls-cert or tls-key: {error.strerror}") from None
    return {"ssl": context}


def _arguments(url: str) -> dict[str, Any]:
    """No message repeats the URL, which may hold a password by mistake."""
    try:
        parts = urlsplit(url)
        port, options = parts.port, dict(parse_qsl(parts.query, keep_blank_values=True))
    except ValueError:
        raise InputError(f"the database URL has a bad host or port: {_FORM}") from None
    name = unquote(parts.path[1:])
    if parts.password is not None:
        raise InputError("anyone can read a password in a URL: use GPUWHO_DB_PASSWORD or GPUWHO_DB_PASSWORD_FILE")
    if parts.scheme not in ("mysql", "mariadb") or not (parts.hostname and name) or set(name) & {"/", "@"}:
        raise InputError(f"that is no database URL: {_FORM}")
    if options.keys() - set(_OPTIONS):
        raise InputError(f"the database URL has an unknown option; there are {', '.join(_OPTIONS)}")
    user = unquote(parts.username) if parts.username else None
    place = {"host": parts.hostname, "port": port or 3306, "unix_socket": options.get("socket")}
    return place | {"user": user, "database": name} | _tls(options)


@contextmanager
def connect(url: str) -> Iterator[Database]:
    arguments = _arguments(url)
    label = f"the database {arguments['database']} at " + (
        arguments["unix_socket"] or f"{arguments['host']}:{arguments['port']}"
    )
    connection = pymysql.Connection(
        **arguments,
        password=_password(),
        charset="utf8mb4",
        autocommit=True,
        defer_connect=True,
        connect_timeout=_CONNECT_PATIENCE_S,
        read_timeout=_CONNECT_PATIENCE_S,
        write_timeout=_QUERY_PATIENCE_S,
        sql_mode="STRICT_ALL_TABLES",
    )
    try:
        try:
            connection.connect()
        except (RuntimeError, ValueError, LookupError, struct.error) as error:
            raise GpuwhoError(f"{label}: cannot log in: {error}") from None
        # Whatever else listens on a port may never answer, but a query deserves longer.
        connection._read_timeout = _QUERY_PATIENCE_S  # type: ignore[attr-defined]
        yield Database(connection, label)
    except pymysql.MySQLError as error:
        raise GpuwhoError(
            f"{label}: {error.args[-1] if error.args and error.args[-1] else 'the connection was lost'}"
        ) from None
    finally:
        if connection.open:
            connection.close()
