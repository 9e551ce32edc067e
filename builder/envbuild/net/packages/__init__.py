"""Finding locked files on whatever indexes and mirrors this machine is set up for."""
