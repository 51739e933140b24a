"""What MkDocs calls during a build. It adds all that is not kept in the repository."""

import re
import sys
from pathlib import Path

import formulas
import nbformat
from drawings import use_site_style
from installing import WHEEL, build_wheel, install_line
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import Files
from mkdocs.structure.pages import Page
from notebooks import notebook, visible_code
from searching import improve_index

_HOW_TO_RUN = """
<details class="info" data-search-exclude markdown>
<summary>To run this page's code</summary>

Install with Python 3.14 or newer, then run the blocks in order, or the
<a href="{notebook}" download>notebook</a>.

```{{ .sh .install }}
{install}
```

</details>
"""
_BUTTON = """
<p data-search-exclude>
<a class="md-button" href="{}" download>Download this page as a notebook</a>
</p>
"""
# Names and spaces in listings, which have the text's own colour, and types that link nowhere.
_PLAIN_SPAN = re.compile(r'<span (?:class="[nw]"|title="[\w.]+")>([^<]*)</span>')
_UNUSED_CLASS = re.compile(r' class="(?:doc-section-item field-body|autorefs autorefs-internal)"')


def _address(config: MkDocsConfig) -> str:
    """Where the site is. If it turns out to be elsewhere, site.js corrects what readers copy."""
    return config.site_url or "http://127.0.0.1:8000/"


@event_priority(100)  # ahead of the plugins, which take copies of the list of extensions
def on_config(config: MkDocsConfig) -> None:
    sys.path.append(str(Path(__file__).parent))  # the pages' hidden blocks import from here
    use_site_style()
    config.markdown_extensions.append(formulas.Formulas())
    fences = config.mdx_configs.setdefault("pymdownx.superfences", {}).setdefault(
        "custom_fences", []
    )
    fences.append({"name": "math", "class": "math", "format": formulas.fence})


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    site, path = _address(config), page.file.src_uri
    markdown = markdown.replace("{{ wheel }}", site + WHEEL)
    if not (code := visible_code(markdown)):
        return markdown
    target = Path(config.site_dir, path).with_suffix(".ipynb")
    target.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook(markdown, path, site), target)
    link = target.name if page.is_index else f"../{target.name}"
    if not page.is_homepage:  # which has its own install line
        title, _, rest = markdown.partition("\n")
        box = _HOW_TO_RUN.format(notebook=link, install=install_line("\n".join(code), site))
        markdown = f"{title}\n{box}{rest}"
    return markdown + _BUTTON.format(link)


def on_post_page(html: str, page: Page, config: MkDocsConfig) -> str:
    """Drop indentation and unused markup. The reference's templates leave a great deal."""
    html = _PLAIN_SPAN.sub(r"\1", _UNUSED_CLASS.sub("", html))
    return re.sub(r"(?s)(<pre.*?</pre>)|\n\s+", lambda m: m[1] or "\n", html)


@event_priority(-100)  # after the search index is written
def on_post_build(config: MkDocsConfig) -> None:
    site = Path(config.site_dir)
    build_wheel(config.site_dir)
    improve_index(site / "search" / "search_index.json")
    formulas.write_font(site / "assets" / "math.woff")
