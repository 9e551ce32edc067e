"""conda-forge: where it is, which of its packages go together, and their files."""
