"""Other servers, asked through the system's ssh. Each stays the only judge of its cards."""
