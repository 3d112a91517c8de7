"""The files that a run stores. docs/formats.md describes each of them."""
