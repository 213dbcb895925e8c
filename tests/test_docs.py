"""The manual's examples run, and print what it shows. scripts/examples.py has the conventions."""

import re

import pytest

from scripts.examples import BLOCK, PAGES, ROOT, prepare, refreshed, updated
from streamreg.settings import FIELDS, description_of


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_print_what_the_page_shows(page, tmp_path):
    prepare(tmp_path)
    text = page.read_text()
    remedy = f"To refresh it: python -m scripts.examples {page.relative_to(ROOT)}"
    assert refreshed(text, tmp_path) == text, remedy


@pytest.mark.parametrize(
    ("shown", "printed"),
    [
        ("x  1.2346\n", "x 1.2345\n"),
        ("2.9474637969983806\n", "2.94746379699\n"),
        ("bias 0\n", "bias -3.1e-15\n"),
        ("Done in 0.4 s.\n", "Done in 12 s.\n"),
        ("a\n…\nd\n…\n", "streamreg: Compiling kernels; later runs reuse them.\na\nb\nc\nd\ne\n"),
    ],
)
def test_output_may_differ_in_what_does_not_matter(shown, printed):
    assert updated(shown, printed) == shown


@pytest.mark.parametrize(
    ("shown", "printed", "new"),
    [
        ("", "a\n", "a\n"),
        ("x 1.25\n", "x 1.28\n", "x 1.28\n"),
        ("x 1.25\n", "x -1.25\n", "x -1.25\n"),
        ("120,000 rows\n", "120,001 rows\n", "120,001 rows\n"),
        ("a\n", "a\nb\n", "a\nb\n"),
        ("…\nMSE 1.5\n…\n", "terms 4\nMSE 2.5\nAIC 1.5\n", "…\nMSE 2.5\n…\n"),
    ],
)
def test_stale_output_is_replaced(shown, printed, new):
    assert updated(shown, printed) == new


def test_an_example_may_fail_only_if_the_page_shows_its_error(tmp_path):
    example = "```sh\nstreamreg show absent.json\n```\n"
    with pytest.raises(RuntimeError, match="status 1"):
        refreshed(example, tmp_path)
    page = refreshed(f"{example}```output\nstreamreg: error:\n```\n", tmp_path)
    assert "streamreg: error: There is no file absent.json." in page


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.name, page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    assert links
    assert [
        (source, target.name, anchor)
        for source, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ] == []


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    assert [page.name for page in manual if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_settings_page_is_current():
    rows = dict(
        re.findall(
            r"^\| `(\w+)` \| .* \| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
        )
    )
    assert rows == {name: description_of(name) for name in FIELDS}
