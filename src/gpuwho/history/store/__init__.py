"""The files of a state directory. docs/formats.md describes them."""
