import os
import sysconfig
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, one on each core, and must not see the developer's servers or mirror.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
for name in list(os.environ):
    if name.startswith(("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "PREFECT_API", "NMTFLOW_", "DVC_ROOT")):
        del os.environ[name]
if not Path("/dev/nvidiactl").exists():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is imported; the kernels then run on CPU tensors
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session")
def t5_small():
    """The directory of google-t5/t5-small. `.ci/run` downloads it, and there its absence is a failure."""
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache("google-t5/t5-small", "model.safetensors")
    if not isinstance(weights, str):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("google-t5/t5-small is not downloaded")
    return Path(weights).parent


@pytest.fixture(scope="session")
def phrasebook_model(tmp_path_factory):
    """The folder of a small model of the given architecture that translates the phrasebook fairly well."""
    from tests.helpers import train_on_phrasebook

    folders = {}

    def folder(architecture="transformer"):
        if architecture not in folders:
            folders[architecture] = train_on_phrasebook(tmp_path_factory.mktemp(architecture), architecture)
        return folders[architecture]

    return folder
