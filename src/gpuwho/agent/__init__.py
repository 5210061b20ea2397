"""The agent: a process that holds the driver, and answers the launcher on a Unix socket. See docs/agent.md."""
