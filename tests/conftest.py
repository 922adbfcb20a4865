"""Settings and fixtures for the whole suite."""

import os
from pathlib import Path

# The suite runs one process per core, so threads inside the libraries would oversubscribe the CPU.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of external data and reference cases. The test is skipped if it does not exist."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.exists():
        pytest.skip("../shared is absent")
    return directory


@pytest.fixture(scope="session")
def hub():
    """Skip the test unless pretrained models can be downloaded."""
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError:
        pytest.skip("pretrained models cannot be downloaded here")
