"""Reader for reStructuredText. docutils parses it, and its nodes are converted to HTML.

Sphinx's directives and roles are unknown to docutils, which returns their source in error nodes. They are read
from there, because registering them would change docutils for the whole process.
"""

import copy
import re
import textwrap
import threading
from collections import Counter
from html import escape

from docutils import frontend, nodes, utils
from docutils.parsers.rst import Parser

from memory_engine.core.errors import InputError
from memory_engine.core.validation import MAX_DOCUMENT_CHARS, check_size
from memory_engine.documents.html import extract_html_parts, parse_html
from memory_engine.documents.outline import Outline, build_outline, format_omissions

_MAX_LINE_CHARS = 10_000  # docutils's default limit
_MAX_URL_CHARS = 500
_PARSER_LOCK = threading.Lock()  # docutils shares its state machines between parsers
_SETTINGS = frontend.get_default_settings(Parser)  # reads no configuration file
vars(_SETTINGS).update(
    file_insertion_enabled=False, raw_enabled=False, report_level=5, halt_level=5, syntax_highlight="none"
)

_DIRECTIVE = re.compile(
    r"\.\. +(?P<name>[\w:.+-]+?) ?::(?P<argument>.*)(?P<options>(?:\n +:[\w-]+:(?: .*)?)*)(?P<body>(?s:.*))"
)
_ROLE = re.compile(r"(?s):(?P<name>[\w:.+-]+):`(?P<text>.*?)(?: *(?<=\s)<[^<>]*>)?`")
_CODE_DIRECTIVES = {
    "code",
    "code-block",
    "sourcecode",
    "doctest",
    "testcode",
    "testoutput",
    "math",
    "mermaid",
}
_SETTING_DIRECTIVES = {
    "toctree",
    "contents",
    "index",
    "highlight",
    "module",
    "currentmodule",
    "tabularcolumns",
}
_EXTERNAL_DIRECTIVES = {"include", "literalinclude", "raw", "image"}
_PROSE_ROLES = {"ref", "doc", "term", "guilabel", "menuselection", "abbr", "dfn", "download", "numref"}
_DIRECTIVE_LABELS = {
    "versionadded": "Added in version",
    "versionchanged": "Changed in version",
    "versionremoved": "Removed in version",
    "deprecated": "Deprecated since version",
    "seealso": "See also:",
}
_HTML_TAGS = {
    node_name: tag
    for tag, node_names in {
        "p": "paragraph caption rubric line attribution title subtitle",
        "pre": "literal_block doctest_block math_block",
        "code": "literal math",
        "ul": "bullet_list",
        "ol": "enumerated_list",
        "li": "list_item",
        "dl": "definition_list field_list option_list line_block",
        "div": "term definition field option_group description block_quote",
        "table": "table",
        "tr": "row",
        "td": "entry",
        "sup": "superscript",
    }.items()
    for node_name in node_names.split()
}


def read_rst(text: str, *, name: str) -> Outline:
    """Parse `text` as an outline. Included files and URLs are not read, and are listed in the notes."""
    line_chars = max(map(len, text.expandtabs().split("\n")))
    check_size(name, line_chars, _MAX_LINE_CHARS, "characters in a line", "Wrap the line.")
    converter = _HtmlConverter(name)
    try:
        document = _parse_document(text)
        metadata = _pop_metadata(document)
        html = converter.convert_document(document)
    except RecursionError:
        raise InputError(f"{name}: the markup is nested too deeply. Flatten it.") from None
    parts = list(extract_html_parts(parse_html(html, name), converter.omissions))
    return build_outline(parts, metadata.pop("title", None), format_omissions(converter.omissions), metadata)


def _parse_document(text: str) -> nodes.document:
    document = utils.new_document("document", copy.copy(_SETTINGS))
    with _PARSER_LOCK:
        Parser().parse(text, document)
    return document


def _pop_metadata(document: nodes.document) -> dict[str, str]:
    """Remove and return the field list before the title, which is reStructuredText's front matter."""
    first = next((child for child in document.children if not isinstance(child, nodes.Invisible)), None)
    if not isinstance(first, nodes.field_list) or first is document.children[-1]:
        return {}
    document.remove(first)
    return {field.children[0].astext(): field.children[1].astext() for field in first.children}


class _HtmlConverter:
    def __init__(self, name: str) -> None:
        self.omissions = Counter[str]()
        self._name = name
        self._substitutions: dict[str, nodes.substitution_definition] = {}
        self._urls: dict[str, str] = {}
        self._substituted_chars = 0
        self._level = 0

    def convert_document(self, document: nodes.document) -> str:
        self._substitutions |= document.substitution_defs
        for target in document.findall(nodes.target):
            self._urls |= dict.fromkeys(target["names"], target.get("refuri", "")[:_MAX_URL_CHARS])
        return self._convert_children(document)

    def _convert_children(self, node: nodes.Element) -> str:
        return "".join(map(self._convert_node, node.children))

    def _convert_node(self, node: nodes.Node) -> str:
        if not isinstance(node, nodes.Element):
            return escape(node.astext())
        match node:
            case nodes.section():
                self._level += 1
                html = self._convert_children(node)
                self._level -= 1
                return f'<section id="{escape("".join(node["ids"][:1]))}">{html}</section>'
            case nodes.title() if isinstance(node.parent, nodes.section):
                return f"<h{min(self._level, 6)}>{self._convert_children(node)}</h{min(self._level, 6)}>"
            case nodes.title() if isinstance(node.parent, nodes.table):
                return f"<caption>{self._convert_children(node)}</caption>"
            case nodes.system_message() if "line too short" in node.children[0].astext():
                return ""  # the title is parsed despite its short underline
            case nodes.system_message():
                return "".join(
                    self._convert_source(block.astext()) for block in node.findall(nodes.literal_block)
                )
            case nodes.problematic() if role := _ROLE.fullmatch(node.astext()):
                text = role["text"].lstrip("!")
                text = escape(text.rpartition(".")[2] if text.startswith("~") else text.removeprefix("."))
                return text if role["name"] in _PROSE_ROLES else f"<code>{text}</code>"
            case nodes.substitution_reference():
                return self._expand_substitution(node["refname"])
            case nodes.comment():
                self.omissions["comments"] += 1
                return ""
            case nodes.target() if not isinstance(node.parent, nodes.section | nodes.document):
                return self._convert_children(node)
            case nodes.Invisible():
                return ""
            case nodes.topic() if "contents" in node["classes"]:
                return ""
            case nodes.image():
                return f'<img alt="{escape(node["alt"])}">' if node.get("alt") else "<img>"
            case nodes.reference() if url := node.get("refuri") or self._urls.get(node.get("refname")):
                return f'<a href="{escape(url)}">{self._convert_children(node)}</a>'
            case nodes.footnote_reference() | nodes.citation_reference() | nodes.label():
                return f"[{escape(node.astext() or node.get('refname', '*'))}] "
            case nodes.field():
                body = self._convert_node(node.children[1]).removeprefix("<p>").replace("</p>", "<br>", 1)
                return f"<div>{escape(node.children[0].astext())}: {body}</div>"
            case nodes.option_group():
                return f"<div>{escape(node.astext())}</div>"
            case nodes.Admonition() if not isinstance(node, nodes.admonition):
                return self._convert_children(node).replace("<p>", f"<p>{node.tagname.title()}: ", 1)
        if not (tag := _HTML_TAGS.get(node.tagname)):
            return self._convert_children(node)
        if tag == "td" and isinstance(node.parent.parent, nodes.thead):
            tag = "th"
        attributes = f' start="{node["start"]}"' if "start" in node else ""
        if "morerows" in node or "morecols" in node:
            attributes = f' rowspan="{node.get("morerows", 0) + 1}" colspan="{node.get("morecols", 0) + 1}"'
        return f"<{tag}{attributes}>{self._convert_children(node)}</{tag}>"

    def _expand_substitution(self, name: str) -> str:
        """Return the text of the substitution `name`. Substitutions within it are not expanded."""
        if not (definition := self._substitutions.get(name)):
            return escape(f"|{name}|")
        text = definition.astext()
        self._substituted_chars += len(text)
        check_size(self._name, self._substituted_chars, MAX_DOCUMENT_CHARS, "characters", "Split the file.")
        return escape(text)

    def _convert_source(self, source: str) -> str:
        """Convert markup that docutils rejected: a Sphinx directive, a disabled one, or a malformed block."""
        if not (match := _DIRECTIVE.fullmatch(source)):
            return f"<pre>{escape(source)}</pre>"
        name, argument = match["name"].lower().removeprefix("py:"), match["argument"].strip()
        body = textwrap.dedent(match["body"]).strip("\n")
        if name in _SETTING_DIRECTIVES:
            return ""
        if name in _EXTERNAL_DIRECTIVES or (name == "csv-table" and not body):
            self.omissions[f"the content of the {name} directive {argument!r}"] += 1
            return ""
        if name in _CODE_DIRECTIVES:
            caption = re.search(r":caption: (.*)", match["options"])
            return (
                f"<p>{escape(caption[1]) + ':' if caption else ''}</p><pre>{escape(body or argument)}</pre>"
            )
        if name.startswith("auto"):
            self.omissions["docstrings that Sphinx generates"] += 1
        label = _DIRECTIVE_LABELS.get(name, "")
        introduction = f"{label} {argument}".strip()
        options = "".join(f"<div>{escape(line.strip(' :'))}</div>" for line in match["options"].split("\n"))
        html = self.convert_document(_parse_document(body)) if body else ""
        options = "" if name.startswith("auto") else options
        if label:
            return (
                html.replace("<p>", f"<p>{escape(introduction.rstrip(':'))}: ", 1)
                or f"<p>{escape(introduction)}</p>"
            )
        return f"<dl><dt class=sig>{escape(introduction)}</dt><dd>{options}{html}</dd></dl>"
