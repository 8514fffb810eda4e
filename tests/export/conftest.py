import sys

import pytest

from palm.export.bundle import export_model
from tests.export import bundles


@pytest.fixture(scope="session")
def every_head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-head")
    return bundles.save_scrambled(bundles.job_of_every_head(folder), folder / "scrambled")


@pytest.fixture(scope="session")
def bundle_of_every_head(every_head):
    """Made without paddle2onnx, which nothing built in may need."""
    made = {}

    def bundle(format):
        if format not in made:
            made[format] = every_head.with_name(format)
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(sys.modules, "paddle2onnx", None)
                export_model(every_head, made[format], format=format)
        return made[format]

    return bundle


@pytest.fixture(scope="session")
def onnx_bundle(bundle_of_every_head):
    return bundle_of_every_head("onnx")
