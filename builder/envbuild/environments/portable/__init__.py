"""The installer that a bundle carries. It runs on machines that have only the standard library."""
