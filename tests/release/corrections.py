"""Released figures that were wrong, and by exactly how much. The recordings themselves are never edited."""

import re

# By release: the figures concerned, the changes allowed, and how far rounding may move those.
CORRECTIONS = {
    "0.2.0": [
        # The report's card-hours ran on for the 10 s since the last tick, on up to four cards. The bill's did not.
        (
            r"^\.(report (?!--bill)|in India: by day).*(card_hours|csv\[\d+\]\[[58]\])$",
            [-n / 360 for n in (1, 2, 3, 4)],
            1e-3,
        ),
        # An accounting record ends one job 25 s after its last tick. The report counted those, and the bill did not.
        (r"(\.hours|unmetered_hours|csv\[\d+\]\[3\])$", [25 / 3600], 1.5e-6),
        (r"gpu_user_history\[2\]\[9\]$", [25], 0),
        (r"gpu_user_(quarter_)?hours\[1\]\[8\]$", [25_000], 0),
    ]
}


def is_corrected(release, difference):
    figures = re.fullmatch(r'(.*) was "?([\d.]+)"?, and is "?([\d.]+)"?', difference)
    return bool(figures) and any(
        re.search(path, figures[1]) and abs(float(figures[3]) - float(figures[2]) - change) <= slack
        for path, changes, slack in CORRECTIONS.get(release, ())
        for change in changes
    )
