import pytest

from palm.export.bundle import export_model
from tests.export import bundles


@pytest.fixture(scope="session")
def every_head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-head")
    return bundles.save_scrambled(bundles.job_of_every_head(folder), folder / "scrambled")


@pytest.fixture(scope="session")
def bundle_of_every_head(every_head):
    made = {}

    def bundle(format):
        bundles.require(format)
        if format not in made:
            made[format] = every_head.with_name(format)
            export_model(every_head, made[format], format=format)
        return made[format]

    return bundle


@pytest.fixture(scope="session")
def onnx_bundle(bundle_of_every_head):
    return bundle_of_every_head("onnx")
