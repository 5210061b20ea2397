"""Whose turn it is: a queue with no daemon. docs/queue.md says what it does, and docs/development.md how."""
