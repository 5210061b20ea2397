"""The usage files: a line a minute, and the gaps."""

from collections.abc import Iterator

from gpuwho.history import Warn
from gpuwho.history.store.lines import Progress, quietly, read_each_once
from gpuwho.history.store.months import USAGE, MonthFile, list_files, month_of
from gpuwho.history.store.records import Gap, Minute


class UsageFiles:
    """A month has two files if compressing it was interrupted, and none if its only minute is still in progress."""

    def __init__(self, state_dir: str, in_progress: Minute | None) -> None:
        self._in_progress = {month_of(in_progress.t): in_progress} if in_progress else {}
        self.files: dict[str, list[MonthFile]] = {month: [] for month in self._in_progress}
        for file in list_files(state_dir, USAGE):
            self.files.setdefault(file.month, []).append(file)
        self.months = sorted(self.files)

    def read(
        self, month: str, warn: Warn = quietly, progress: Progress = quietly, skipped_files: int = 0
    ) -> Iterator[Minute | Gap]:
        paths = [file.path for file in self.files[month][skipped_files:]]
        return read_each_once(paths, Minute | Gap, self._in_progress.get(month), warn, progress)

    def read_gaps(self, month: str) -> Iterator[Gap]:
        return read_each_once([file.path for file in self.files[month]], Gap, None, quietly, containing=b'"gap"')
