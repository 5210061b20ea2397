"""Submitted jobs and sweeps, which run later and without a terminal. docs/development.md says how."""
