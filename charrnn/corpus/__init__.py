"""From text to batches of ids: cleaning, tokens, the cache and the splits."""
