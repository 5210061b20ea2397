"""The names of a card's gauges and counters. Their order is that of the stored rows."""

# A figure, or else the reason why there is none.
Reading = float | str

UNSUPPORTED, DENIED, FAILED, NOT_SAMPLED = "unsupported", "denied", "failed", "not sampled"

GAUGES = (
    *("power_w", "sm_util", "mem_util", "sm_clock_mhz", "mem_clock_mhz", "temperature_c"),
    *("pcie_tx_mb_s", "pcie_rx_mb_s"),
)
# In the driver's order of policies. Each counts milliseconds.
SLOWDOWNS = ("power", "thermal", "sync_boost", "board_limit", "low_utilization", "reliability")
ERRORS = ("ecc_corrected", "ecc_uncorrected", "pcie_replays")
# Energy counts millijoules. All count from when the driver was loaded.
COUNTERS = ("energy", *ERRORS, *SLOWDOWNS)
