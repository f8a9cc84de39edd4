"""Gives the site the pages that aren't in docs/: the README, the reference, and linked source files."""

import os
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
HEADER = ROOT / "cpp" / "include" / "fp8mm.h"
SUBMODULES = ("torch", "torch.functional", "transformers", "jax", "reference")
MODULES = ("fp8mm", *(f"fp8mm.{name}" for name in SUBMODULES))
# The pages whose source is outside docs/.
MOVED = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)#\s]+")


class ArgumentLists(griffe.Extension):
    """Docstrings explain an argument as "name: meaning", which Markdown would run into one paragraph."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^([a-z]\w*(?:, \w+)*): ", r"- `\1`: ", obj.docstring.value)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {name: path.read_text() for path, name in MOVED.items()}
    pages["reference/c.md"] = _header_page()
    pages |= {f"reference/{module}.md": f"::: {module}\n" for module in MODULES}
    for source in (*MOVED, *DOCS.glob("*.md")):
        for link in LINK.findall(source.read_text()):
            target = (source.parent / link).resolve()
            if not target.exists():
                raise PluginError(f"{source.name} links to {link}, which doesn't exist")
            if (name := _page_of(target)).startswith("source/"):
                pages[name] = _source_page(target)
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Links are written for the repository, so those that leave docs/ get their page in the site."""
    name = page.file.src_uri
    if "/" in name:
        return markdown
    folder = ROOT if name in MOVED.values() else DOCS
    return LINK.sub(lambda link: _page_of((folder / link[0]).resolve()), markdown)


def _page_of(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return os.path.relpath(path, DOCS)
    return "reference/c.md" if path == HEADER else MOVED.get(path, f"source/{path.relative_to(ROOT)}.md")


def _source_page(path: Path) -> str:
    files = sorted(each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
    return "".join(
        f"# {each.relative_to(ROOT)}\n\n````{each.suffix[1:]}\n{each.read_text()}````\n\n" for each in files
    )


def _header_page() -> str:
    """fp8mm.h, with a heading for each of its sections."""
    first, *rest = re.split(r"/\* ---- (.*) ---- \*/", HEADER.read_text())
    sections = zip(["Conventions", *rest[::2]], [first, *rest[1::2]], strict=True)
    return "# fp8mm.h\n" + "".join(f"\n## {title}\n\n```c\n{code.strip()}\n```\n" for title, code in sections)
