"""The calls that go through NVIDIA's own binding, which is slow to import. This module is a `Monitor`."""

from gpuwho.devices.nvidia.accounting import PERSISTENCE_ADVICE as PERSISTENCE_ADVICE
from gpuwho.devices.nvidia.accounting import accounting_mode as accounting_mode
from gpuwho.devices.nvidia.accounting import read_finished as read_finished
from gpuwho.devices.nvidia.listener import NvidiaListener
from gpuwho.devices.nvidia.session import within as within
from gpuwho.devices.nvidia.telemetry import read_activity as read_activity
from gpuwho.devices.nvidia.telemetry import read_counters as read_counters
from gpuwho.devices.nvidia.telemetry import read_errors as read_errors
from gpuwho.devices.nvidia.telemetry import read_gauges as read_gauges

listen = NvidiaListener
