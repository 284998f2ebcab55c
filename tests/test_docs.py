import re

import fsspec
import pytest

from tests.builders import ROOT
from tests.documents import blocks, furnish, run_examples
from tests.servers import s3_server

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
# The Ray page runs beside the cluster, in tests/planning.
WITH_EXAMPLES = [page for page in PAGES if (blocks(page, "python") or blocks(page, "bash")) and "/ray.md" not in page]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_pages_examples_run(page, cli, tmp_path, tmp_path_factory, monkeypatch):
    furnish(tmp_path, tmp_path_factory.getbasetemp() / "docs", page)
    if not page.endswith("/remote.md"):
        assert run_examples(page, cli)
        return
    with s3_server() as options:
        (store := fsspec.filesystem("s3", **options)).mkdir("bucket")
        store.put(str(tmp_path / "packed/train"), "bucket/train", recursive=True)
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        assert run_examples(page, cli)


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        assert not anchor or anchor in anchors_of(path)
    assert page == "README.md" or f"]({page})" in (ROOT / "README.md").read_text()
