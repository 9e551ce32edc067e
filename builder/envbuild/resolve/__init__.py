"""From a profile to a lock: uv, apt, source builds, and the folder that holds the result."""
