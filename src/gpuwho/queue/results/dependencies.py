"""The jobs that a submission must wait for."""

from gpuwho.errors import GpuwhoError
from gpuwho.queue.results.lookup import Lookup
from gpuwho.queue.results.targets import Target
from gpuwho.queue.submitted.journal import Plan


class Dependencies:
    def __init__(self, plan: Plan, lookup: Lookup) -> None:
        self._left = dict.fromkeys(plan.after_any, False) | dict.fromkeys(plan.after, True)
        self._lookup, self._targets = lookup, dict[str, Target]()

    def awaited(self) -> str | None:
        """The id of one that has not ended. Raises GpuwhoError if one that had to succeed has not."""
        for job_id, must_succeed in list(self._left.items()):
            try:
                target = self._targets[job_id] = self._targets.get(job_id) or self._lookup.find(job_id)
                if not target.is_done():
                    continue
                failure = target.outcome() if target.failures() else None
            except (GpuwhoError, FileNotFoundError):
                failure = f"the result of job {job_id} is no longer known"
            if failure and must_succeed:
                raise GpuwhoError(failure)
            del self._left[job_id]
        return next(iter(self._left), None)
