"""Moving a job's GPU state into host memory, so that its card is free, and bringing it back."""

from signal import SIGURG

# It tells a wrapper to look for a request. A process that does not expect it ignores it.
NUDGE_SIGNAL = SIGURG
