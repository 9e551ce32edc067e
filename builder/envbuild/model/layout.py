"""Where things are in every image, and whose they are."""

VENV = "/opt/venv"
PYTHON = "/opt/python"
"""The prefix of a Python that is not Debian's."""
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
USER, UID = "envbuild", 1000
HOME = f"/home/{USER}"
WORKDIR = "/workspace"
DRIVER = "/usr/local/nvidia"
"""Where GKE, Kaggle and the sandbox put the host's NVIDIA driver."""
SUITE = f"{VENV}/bin/envbuild-smoke"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SETTINGS = "/etc/envbuild"


def site_packages(python: str) -> str:
    return f"{VENV}/lib/python{python}/site-packages"


def owner_of(path: str) -> int:
    """The venv belongs to the image's user, who can then install more into it."""
    return UID if path.startswith(VENV) else 0
