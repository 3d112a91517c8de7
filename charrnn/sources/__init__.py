"""From paths, archives and URLs to text or rows, with one reader for each format."""
