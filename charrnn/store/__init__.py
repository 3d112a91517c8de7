"""What a run keeps on the disk. docs/formats.md describes each file."""
