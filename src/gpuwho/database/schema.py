"""The tables, and bringing a database up to their present version."""

import time

from gpuwho.database.connection import Database
from gpuwho.errors import GpuwhoError

# MariaDB's and MySQL's. In both, names that differ in case or in trailing spaces are different users.
_COLLATIONS = ("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
_ENDING = "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE={collation}"
_ACCESS = "VARCHAR(9) CHARACTER SET ascii NOT NULL"

# The seconds that a row covers. Some zones' midnights cut an hour, but none cuts a quarter of one.
ROLL_UPS = {"gpu_user_hours": 3600, "gpu_user_quarter_hours": 900}
_ROLL_UP = f"""
    `timestamp` DATETIME NOT NULL, server_id INT NOT NULL, gpu_id INT NOT NULL, user_id INT NOT NULL,
    access {_ACCESS}, active_ms INT NOT NULL, metered_ms INT NOT NULL, guessed_ms INT NOT NULL,
    byte_minutes BIGINT NOT NULL, peak_bytes BIGINT NOT NULL,
    PRIMARY KEY (server_id, `timestamp`, gpu_id, user_id, access)"""

_TABLES = {
    "users": "user_id INT PRIMARY KEY AUTO_INCREMENT, username VARCHAR(255) NOT NULL UNIQUE",
    "servers": """
        server_id INT PRIMARY KEY AUTO_INCREMENT, identity CHAR(32) NOT NULL UNIQUE,
        hostname VARCHAR(255) NOT NULL, gpu_model VARCHAR(255), gpu_count INT,
        cores INT, threads INT, memory_bytes BIGINT,
        observed_until DOUBLE, open_stays LONGTEXT""",
    "gpus": """
        gpu_id INT PRIMARY KEY AUTO_INCREMENT, server_id INT NOT NULL, uuid VARCHAR(96) NOT NULL,
        gpu_index INT NOT NULL, model VARCHAR(255), mem_total_bytes BIGINT, present BOOL NOT NULL DEFAULT FALSE,
        UNIQUE (server_id, uuid)""",
    "gpu_user_history": f"""
        `timestamp` DATETIME NOT NULL, server_id INT NOT NULL, gpu_id INT NOT NULL, user_id INT NOT NULL,
        vram_bytes BIGINT, peak_bytes BIGINT, active_seconds DECIMAL(9, 3) NOT NULL,
        metered_seconds DECIMAL(9, 3) NOT NULL, guessed_seconds DECIMAL(9, 3) NOT NULL,
        access {_ACCESS}, access_split JSON,
        PRIMARY KEY (server_id, `timestamp`, gpu_id, user_id), KEY (`timestamp`)""",
    **dict.fromkeys(ROLL_UPS, _ROLL_UP),
    "unmetered_use": f"""
        server_id INT NOT NULL, since DATETIME NOT NULL, until DATETIME NOT NULL, gpu_index INT NOT NULL,
        pid BIGINT NOT NULL, user_id INT NOT NULL, access {_ACCESS},
        PRIMARY KEY (server_id, since, gpu_index, pid)""",
    "gaps": """
        server_id INT NOT NULL, since DATETIME(3) NOT NULL, until DATETIME(3) NOT NULL, gpu_index INT NOT NULL,
        reason VARCHAR(255) NOT NULL, PRIMARY KEY (server_id, since, gpu_index)""",
    "push_progress": """
        server_id INT NOT NULL, month CHAR(7) NOT NULL, first_minute BIGINT NOT NULL, line_count INT NOT NULL,
        size_bytes BIGINT NOT NULL, reaches DOUBLE NOT NULL, resume_from BIGINT, PRIMARY KEY (server_id, month)""",
}

# Each entry takes the schema one version on. The server commits each statement, so each must be safe to repeat.
_MIGRATIONS = [[f"CREATE TABLE IF NOT EXISTS {name} ({columns}) {_ENDING}" for name, columns in _TABLES.items()]]
VERSION = len(_MIGRATIONS)


def utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(moment))


def epoch(column: str) -> str:
    """SQL for a UTC column's epoch seconds, whatever the session's zone and past 2038."""
    return f"(TO_SECONDS({column}) - 62167219200)"


def _table_names(database: Database) -> set[str]:
    return {name for (name,) in database.ask("SHOW TABLES")}


def version_of(database: Database) -> int:
    """0 if nothing has been pushed to it."""
    if "gpuwho_schema" not in _table_names(database):
        return 0
    version: int = database.ask("SELECT COALESCE(MAX(version), 0) FROM gpuwho_schema")[0][0]
    if version > VERSION:
        raise GpuwhoError(
            f"{database.label} has schema {version}, which needs a newer gpuwho; this one knows {VERSION}"
        )
    return version


def migrate(database: Database) -> None:
    if version_of(database) == VERSION:
        return
    with database.lock("schema"):
        present = _table_names(database)
        if "gpuwho_schema" not in present and (taken := sorted(present & _TABLES.keys())):
            raise GpuwhoError(f"{database.label} has a table `{taken[0]}` that is not gpuwho's: use an empty database")
        offered = {row[0] for row in database.ask("SHOW COLLATION")}
        if not (collation := next((name for name in _COLLATIONS if name in offered), None)):
            raise GpuwhoError(f"{database.label} is too old: it takes MariaDB 10.2 or MySQL 8.0.17")
        ending = _ENDING.format(collation=collation)
        database.ask(f"CREATE TABLE IF NOT EXISTS gpuwho_schema (version INT PRIMARY KEY) {ending}")
        for version in range(version_of(database), VERSION):
            for statement in _MIGRATIONS[version]:
                database.ask(statement.format(collation=collation))
            database.ask("INSERT INTO gpuwho_schema VALUES (%s)", version + 1)
