"""One reader for each kind of file. Each has `read(path)`, which returns a `Declared` and runs no code."""
