"""Installing conda's packages into a folder, for both builders and for venvs."""
