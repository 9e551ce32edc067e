"""The builder that needs no daemon: it writes layers straight from wheels and Debian packages."""
