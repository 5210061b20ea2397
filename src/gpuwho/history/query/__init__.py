"""Reading history back, and summing it."""
