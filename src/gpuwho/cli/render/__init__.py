"""Data to text. Nothing here writes."""
