"""Prefect flows over the stages that DVC lists, and other work on a whole project."""

import os

SERVER_START_SECONDS = 600
# Prefect gives its temporary server 20 s, which a busy machine needs for making the database alone.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", str(SERVER_START_SECONDS))
