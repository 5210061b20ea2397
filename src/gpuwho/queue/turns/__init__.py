"""Turns: a running job lends its lanes between passes of its work."""
