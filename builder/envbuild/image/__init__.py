"""From a lock to an image: the plan, and the Dockerfile and the native builder that both follow it."""
