"""The Python API: one thin module for each command. The command line and nox call it too."""
