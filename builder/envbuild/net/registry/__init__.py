"""The OCI distribution protocol: pushing to registries and pulling from them, with no daemon."""
