"""The MkDocs hook: adds the pages that are not in docs/, and makes links follow them."""

import posixpath
import re
from pathlib import Path

from command_page import command_page
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
# The name in the site of each page that lies elsewhere in the repository.
OUTSIDE_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "benchmarks/README.md": "benchmarks.md",
}
_SOURCES = {name: source for source, name in OUTSIDE_PAGES.items()}
_LINK = re.compile(r"\[(?P<text>[^\[\]]*)\]\((?P<path>[\w./-]+)(?P<anchor>#[^)\s]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, name in OUTSIDE_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    files.append(File.generated(config, "commands.md", content=command_page()))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    source = _SOURCES.get(page.file.src_uri, f"docs/{page.file.src_uri}")
    return _LINK.sub(lambda link: _in_the_site(link, posixpath.dirname(source)), markdown)


def _in_the_site(link: re.Match[str], folder: str) -> str:
    """Rewrite a link that is relative to a folder of the repository.

    The site has no source files, so a link to one becomes its path. A broken link stays, for MkDocs
    to report.
    """
    path = posixpath.normpath(posixpath.join(folder, link["path"]))
    if not (ROOT / path).exists():
        return link[0]
    if path in OUTSIDE_PAGES or path.startswith("docs/"):
        name = OUTSIDE_PAGES.get(path, path.removeprefix("docs/"))
        return f"[{link['text']}]({name}{link['anchor'] or ''})"
    return link["text"] if path in link["text"] else f"{link['text']} (`{path}`)"
