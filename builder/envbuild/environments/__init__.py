"""The locked stack with no image: in a venv, in place on a notebook platform, or in a bundle."""
