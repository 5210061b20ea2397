"""The runtime directory: the queue's leases, and what the collector publishes."""
