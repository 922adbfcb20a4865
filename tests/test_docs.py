"""The manual's code blocks, links and API pages, and the examples in the docstrings."""

import doctest
import importlib
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import whyso

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORY = ROOT / "src"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API_PAGES = sorted((ROOT / "docs" / "api").glob("*.md"))
DOCTEST_PATHS = [path for path in sorted(SOURCE_DIRECTORY.rglob("*.py")) if ">>> " in path.read_text("utf-8")]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTIONAL_DEPENDENCIES = ("dask", "jax", "pyspark", "skimage", "torch", "transformers")
PUBLIC_MODULES = (
    "frameworks",
    "pruning",
    "maskers",
    "methods",
    "surrogates",
    "trees",
    "hmil",
    "llm",
    "distributed",
    "plot",
    "core.masks",
)
# `make test` runs these tests, so a make command is only checked with --dry-run.
SHELL_COMMANDS = {"whyso": [sys.executable, "-m", "whyso"], "make": ["make", "--dry-run", "-C", ROOT]}


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def require_dependencies(code):
    """Skip the test if `code` names an optional dependency that is not installed."""
    words = set(re.findall(r"\w+", code))
    if "hmil" in words:
        words.add("torch")
    for name in words.intersection(OPTIONAL_DEPENDENCIES):
        pytest.importorskip(name)


def split_without_decimals(text):
    """Return the words of `text` without its decimal numbers, which depend on the libraries' versions."""
    return re.sub(r"\d*\.\d+", "", text).split()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def get_module_name(path):
    parts = path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def import_module_or_skip(module_name):
    """Import a module of whyso. Only a missing optional dependency skips the test."""
    require_dependencies(module_name)
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_DEPENDENCIES:
            raise
        pytest.skip(f"{error.name} is not installed")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_blocks_run_and_print_the_documented_output(page, tmp_path, capsys, request):
    blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
    code = "".join(content for _, content in blocks)
    require_dependencies(code)
    if "transformers" in code:
        request.getfixturevalue("hub")
    for name in re.findall(r"nhanes_\w.csv", code):
        data_directory = request.getfixturevalue("shared") / "data"
        (tmp_path / name).symlink_to(data_directory / name)

    namespace = {}
    for language, content in blocks:
        if language == "python":
            capsys.readouterr()
            exec(compile(content, str(page), "exec"), namespace)
        elif language == "text":
            assert split_without_decimals(capsys.readouterr().out) == split_without_decimals(content)
        else:
            assert language == "sh"
            for line in content.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                subprocess.run([*SHELL_COMMANDS[program], *arguments], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8")):
        target, _, anchor = link.partition("#")
        path = page.parent / target if target else page
        assert path.exists(), link
        if anchor:
            assert anchor in list_anchors(path), link


def test_site_navigation_lists_every_page():
    site_config = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))
    navigation = str(site_config["project"]["nav"])
    paths = [page.relative_to(ROOT).as_posix() for page in [*PAGES, *API_PAGES]]
    unlisted_paths = [path for path in paths if repr(path) not in navigation]
    assert unlisted_paths == []


def test_api_reference_covers_every_public_name():
    text = "".join(page.read_text("utf-8") for page in API_PAGES)
    documented_names = re.findall(r"^(?::::| +heading:) whyso\.(\S+)", text, re.MULTILINE)
    expected_names = {*whyso.__all__, "configure", "load", *PUBLIC_MODULES}
    assert expected_names.difference(documented_names) == set()


@pytest.mark.parametrize("path", DOCTEST_PATHS, ids=get_module_name)
def test_docstring_examples_pass(path):
    example_lines = re.findall(r">>> .*", path.read_text("utf-8"))
    require_dependencies("\n".join(example_lines))
    module = import_module_or_skip(get_module_name(path))
    results = doctest.testmod(module, verbose=False, optionflags=doctest.ELLIPSIS)
    assert results.failed == 0
