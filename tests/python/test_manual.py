"""The manual is true: its examples run, its links lead somewhere, and its references are whole."""

import os
import re
import shutil

import manual_files
import public_api
import pytest
from manual import PAGES, ROOT, RUNNABLE, Block, Reader, blocks, prose

LANGUAGES = (*RUNNABLE, "text", "json", "yaml", "cmake", "mermaid")
FOLDERS = ("apps", "backends", "bench", "cmake", "examples", "include", "python", "scripts")
FOLDERS += ("src", "tests")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    manual_files.write(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def reader(executable, native_environment, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "page", copy_function=os.link)
    with Reader(executable, folder, native_environment) as reader:
        yield reader
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def sources():
    paths = (path for name in FOLDERS for path in (ROOT / name).rglob("*"))
    return "\n".join(path.read_text() for path in paths if path.suffix in (".c", ".h", ".py"))


@each_page
def test_the_examples_run_and_print_what_is_shown(page, reader):
    for block in blocks(page):
        try:
            assert block.language in LANGUAGES, "it needs a language"
            assert re.fullmatch(r"|(not run:|from|save as) .+", block.mark)
            reader.follow(block)
        except AssertionError as error:
            error.add_note(f"in the block at {block.place}; see docs/contributing.md")
            raise


@pytest.mark.parametrize(
    ("language", "code", "mark", "output", "message"),
    [
        ("python", "1 / 0", "", None, "ZeroDivisionError"),
        ("python", "print(1)", "", "2\n", "it printed"),
        ("sh", "cat absent\ntrue", "", None, "absent"),
        ("sh", "make all", "", None, "not run"),
        ("sh", "echo localhost:8000", "", None, "no server"),
        ("console", "$ echo 1\n2\n", "", None, "it printed"),
        ("console", "$ sluice run absent.onnx\n...\n", "", None, "absent.onnx"),
        ("c", "int main(void) { sl_absent(); }", "", None, "sl_absent"),
        ("c", "sl_absent();", "from examples/eager.c", None, "does not go on"),
    ],
)
def test_a_wrong_example_is_noticed(reader, language, code, mark, output, message):
    with pytest.raises(AssertionError, match=message):
        reader.follow(Block("", language, code, mark, output))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https://)([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


@each_page
def test_the_links_lead_somewhere(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


@each_page
def test_the_files_targets_and_c_names_exist(page, sources):
    text = page.read_text()
    paths = re.findall(rf"`((?:{'|'.join(FOLDERS)})/[\w./*-]*)`", text)
    assert [path for path in paths if not any(ROOT.glob(path))] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z][\w-]*)(?=`| +[#A-Z]|$)", text, re.M)) <= set(targets)
    assert [name for name in set(re.findall(r"\b(?:sl|SL)_\w+", text)) if name not in sources] == []


def test_the_readme_lists_every_page_and_the_sources_cite_no_other(sources):
    pages = {f"docs/{page.name}" for page in PAGES[1:]}
    assert pages <= set(links(PAGES[0]))
    assert set(re.findall(r"\bdocs/[\w-]+\.md", sources)) <= pages


def code_words(page):
    """The words in backquotes under each second-level heading."""
    _, *parts = re.split(r"^## (.*)$", prose(ROOT / "docs" / page), flags=re.MULTILINE)
    return {
        heading: set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]*)`", text))))
        for heading, text in zip(parts[::2], parts[1::2], strict=True)
    }


def test_the_c_reference_has_every_function_under_its_header():
    listed = code_words("c.md")
    for header in (ROOT / "include" / "sluice").glob("*.h"):
        declared = re.findall(r"^SL_API [^(;]*?(\w+)[(;]", header.read_text(), re.MULTILINE)
        if header.name != "sluice.h":
            assert set(declared) - listed[header.name] == set(), header.name


def test_the_python_reference_has_every_name_and_keyword_under_its_module():
    listed = code_words("python.md")
    listed["sluice"] = set().union(*(listed[key] for key in listed if "sluice." not in key))
    missing = []
    for name in public_api.names():
        section = ".".join(name.module.split(".")[:2])
        words = [name.path.rpartition(".")[2]]
        if section not in ("sluice.ort", "sluice.backend"):  # which have others' keywords
            words += re.findall(r"(\w+)=", name.form)
        if not name.form.endswith("module") and "__" not in name.path:
            missing += [f"{word} of {name}" for word in words if word not in listed[section]]
    assert missing == []
