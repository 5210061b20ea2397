"""The commands that record, read and prune history."""
