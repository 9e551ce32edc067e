"""Running a command in an image, here or on a cluster, and the smoke suite's verdict on that image."""
