"""Sphinx's settings. The pages are plain Markdown, so that they also read well on a Git host."""

import re
from importlib import metadata

from docutils import nodes
from latex2mathml.converter import convert

project = "jigo"
release = metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
myst_fence_as_directive = ["math"]
smartquotes_action = "D"

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"jigo {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_copy_source = False
html_show_copyright = False


def add_navigation(app, page, source):
    """Make each section of the front page, with its list of links, a section of the sidebar."""
    if page != "index":
        return
    for caption, section in re.findall(r"^## (.+)\n([^#]+)", source[0], re.MULTILINE):
        entries = "".join(
            f"{title} <{target}>\n" for title, target in re.findall(r"- \[(.+)\]\((.+?)\)", section)
        )
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def escape_prose(app, kind, name, value, options, lines):
    """Outside backticks, `|z|`, `*arms` and `mean_` are plain text, not reStructuredText."""
    pattern = re.compile(r"(`+[^`]*`+|\*\*.+?\*\*)|(\||\*(?=\w)|(?<=\w)_\b)")
    lines[:] = [pattern.sub(lambda found: found[1] or "\\" + found[2], line) for line in lines]


def skip_foreign(app, kind, name, value, skip, options):
    """Leave out what scikit-learn adds to an estimator."""
    return skip or (getattr(value, "__module__", None) or "").startswith("sklearn")


def write_mathml(writer, node):
    """Browsers draw MathML themselves, so formulas need no script and no network."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    mathml = convert(node.astext(), display=display)
    if "\\" in mathml:
        raise ValueError(f"latex2mathml does not know a command in {node.astext()}")
    writer.body.append(mathml)
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", escape_prose, priority=600)
    app.connect("autodoc-skip-member", skip_foreign)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
