"""One module a format. Each has `read(source, options)`, and notes what it drops."""
