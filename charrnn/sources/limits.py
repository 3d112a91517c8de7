"""The most that we read. docs/data.md states these."""

MAX_RECORD_CHARS = 10_000_000
MAX_LABELS = 2000
MAX_VOCAB_SIZE = 200_000  # more than Unicode has characters
# Text packs about 4 to 1, and logs 50 to 1. Small archives may expand as they like.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 64_000_000
# For a file that is read whole: each cap, and what a megabyte of the file adds to it.
CONFINED_CAPS = (
    (600, 100),  # megabytes of memory
    (10, 2),  # seconds of the processor in which nothing is read
    (15, 60),  # seconds in all
)
