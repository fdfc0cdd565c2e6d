import pytest

import golden


@pytest.fixture(autouse=True, scope="session")
def quiet_triton():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns unless it is set
        yield


@pytest.fixture
def gpu():
    with golden.virtual_gpu("H100") as gpu:
        yield gpu
