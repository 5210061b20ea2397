"""A simulated server for `gpuwho demo`. Nothing else imports this package."""

import os

SIMULATED_DRIVER = os.path.join(os.path.dirname(__file__), "libnvidia-ml.so.1")
