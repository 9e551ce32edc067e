"""Installing into a platform's own Python: what to change, and the lock that remembers it."""
