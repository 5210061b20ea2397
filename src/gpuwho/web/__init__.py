"""The board, the bill over HTTP, and Prometheus metrics. Needs the `web` extra."""
