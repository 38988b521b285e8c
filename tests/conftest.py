import sys

import pytest
from hypothesis import HealthCheck, Phase, settings
from images import FIXTURES
from tiny_models import build_tiny_models

from intonaco import InterruptedDenoisePipeline, LosslessGuidedInpaintPipeline, SketchGuidedGANPipeline

settings.register_profile(
    "seeded", derandomize=True, phases=[Phase.generate], deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that is skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


def disable_progress_bar(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    return build_tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def mural(tiny_models):
    return disable_progress_bar(LosslessGuidedInpaintPipeline.from_pretrained(tiny_models["mural"]))


@pytest.fixture(scope="session")
def cleaner(mural):
    return disable_progress_bar(InterruptedDenoisePipeline(**mural.components))


@pytest.fixture(scope="session")
def building(tiny_models):
    return disable_progress_bar(SketchGuidedGANPipeline.from_pretrained(tiny_models["building"]))


@pytest.fixture(scope="session")
def legacy_mural():
    return disable_progress_bar(LosslessGuidedInpaintPipeline.from_pretrained(FIXTURES / "format-1/mural"))


@pytest.fixture(scope="session")
def legacy_building():
    return disable_progress_bar(SketchGuidedGANPipeline.from_pretrained(FIXTURES / "format-1/building"))


@pytest.fixture(params=["mural", "building"])
def inpaint_pipeline(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def working_directory(tmp_path, monkeypatch, tiny_models):
    """An empty current directory, with the tiny models as the defaults."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INTONACO_MODELS", ",".join(map(str, tiny_models.values())))
    return tmp_path


@pytest.fixture
def cli(working_directory, monkeypatch, capsys):
    """Runs the command in this process, and returns its exit status or error message, and its output."""
    from intonaco.cli import main

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["intonaco", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        return exit_info.value.code, captured.out + captured.err

    return run_command
