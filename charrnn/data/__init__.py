"""From text files to token ids: reading, cleaning, tokenizers, the cache and the splits."""
