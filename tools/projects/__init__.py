"""Takes real projects from their dependency file to their own imports, with envbuild and with plain uv."""
