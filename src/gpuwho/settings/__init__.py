"""The administrator's settings, with their defaults. docs/settings.md describes each."""

from gpuwho import places, textfile
from gpuwho.errors import InputError


class Settings:
    driver_timeout_s: float = 10.0
    unattributed_limit_bytes: int = 256 << 20
    check_health: bool = True
    idle_after_s: float = 1800.0
    vendors: tuple[str, ...] = ()
    host_lists: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    stored_commands: str = "auto"
    home_parents: tuple[str, ...] = ("/home",)
    subuid_file: str = "/etc/subuid"
    owner_rules: tuple[dict[str, str], ...] = ()
    queue_lanes: tuple[int, ...] = (1,)
    queue_aging_s: float = 600.0
    queue_order: str = "turns"
    queue_max_gpus_per_user: int = 0
    queue_keep_s: float = 30 * 86400.0
    queue_grace_s: float = 10.0
    queue_linger_s: float = 60.0
    queue_min_run_factor: int = 10
    queue_indices: bool | None = None
    """None: only for the launchers that need them."""
    queue_admin_group: str | None = None
    queue_budget_s: float = 0.0
    queue_stall_s: float = 0.0
    queue_mem_max_bytes: int = 0
    queue_vram_max_bytes: int = 0
    queue_mem_max_by: str = "auto"
    server_name: str | None = None
    currency: str = ""
    rate: str = "0.04"
    card_hour_rate: str = "0"
    kwh_rate: str = "0"
    rates: tuple[dict[str, str], ...] = ()
    groups: tuple[dict[str, object], ...] = ()
    board_title: str = "GPU use and charges"
    board_planned: tuple[dict[str, object], ...] = ()
    database_url: str | None = None
    database_password_file: str | None = None
    alert_idle_after_s: float = 7200.0
    alert_idle_min_bytes: int = 1 << 30
    alert_exempt_users: tuple[str, ...] = ()
    alert_exempt_commands: tuple[str, ...] = ()
    alert_collector_after_s: float = 120.0
    alert_min_free_bytes: int = 1 << 30


_DEFAULTS = Settings()
_latest: tuple[object, Settings] = (None, _DEFAULTS)
_salvaged: tuple[object, tuple[Settings, str]] | None = None


def load_settings() -> Settings:
    """The settings as the file stands now. Costs one stat while the file is unchanged."""
    global _latest
    path = places.settings_file()
    fingerprint = textfile.fingerprint(path)
    if fingerprint is None:
        return _DEFAULTS
    seen, settings = _latest
    if seen != fingerprint:
        settings = _read(path)
        _latest = fingerprint, settings
    return settings


def salvage_settings() -> tuple[Settings, str | None]:
    """For what must work despite a mistake in the file: its sound keys over those last read, and the mistake."""
    global _salvaged
    path, fingerprint = places.settings_file(), None
    try:
        fingerprint = textfile.fingerprint(path)
        return _salvaged[1] if _salvaged and fingerprint and _salvaged[0] == fingerprint else (load_settings(), None)
    except InputError as error:
        settings = Settings()
        _salvaged = fingerprint, (settings, str(error))
    from gpuwho.settings.cache import read_last_sound

    vars(settings).update(vars(_latest[1]) if _latest[0] else read_last_sound(path))
    try:
        from gpuwho.settings.schema import parse

        vars(settings).update(parse(textfile.read_text(path), path, skip_mistakes=True))
    except InputError:
        pass
    return _salvaged[1]


def _read(path: str) -> Settings:
    text = textfile.read_text(path)
    if all(line.strip()[:1] in ("", "#") for line in text.split("\n")):
        return _DEFAULTS
    from gpuwho.settings import cache

    values = cache.read(text)
    if values is None:
        from gpuwho.settings.schema import parse

        values = parse(text, path)
        cache.write(text, values, path)
    settings = Settings()
    vars(settings).update(values)
    return settings
