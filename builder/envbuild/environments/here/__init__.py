"""Deciding what to change in a platform's own Python, and the lock that remembers it."""
