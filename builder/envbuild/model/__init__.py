"""Profiles and locks, and how they are stored. Nothing here uses the network."""
