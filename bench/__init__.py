"""Benchmarks. They report each figure beside its target; a miss is printed, not raised."""
