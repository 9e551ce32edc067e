"""Diagnosis: from versions, a machine and an error to the cause and the smallest fix."""
