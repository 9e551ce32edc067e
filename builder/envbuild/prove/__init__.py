"""Proving that a lock's packages import, and repairing it where they do not."""
