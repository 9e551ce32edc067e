"""What every other package builds on: errors, files, settings, the cache and threads."""
