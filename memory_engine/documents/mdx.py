"""Reader for MDX. Nothing is evaluated or imported."""

import re
from collections import Counter

from markdown_it import MarkdownIt

from memory_engine.documents.markdown import CODE_PATTERN, parse_markdown
from memory_engine.documents.outline import Outline

# MDX has no indented code blocks, so that the children of components can be indented.
_PARSER = MarkdownIt("commonmark").enable("table").disable(["inline", "text_join", "code"])
_EXPRESSION = r"\{(?:[^{}]++|\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\})*+\}"
_JSX = re.compile(
    rf"""{CODE_PATTERN}
    | (?P<module>(?:\A|(?<=\n\n))\n?(?:import|export)\ (?=[{{*"']|\w+(?:,|\ from\ )|const\ |let\ |default\ |function\ )
        (?:.+(?:\n|\Z))+)
    | (?P<comment>\{{\ *+/\*(?:[^*{{]++|\*(?!/)|\{{(?!\ */\*))*+\*/\ *+\}})
    | </?(?!(?:table|t[rdh]|thead|tbody|script|style)\b)(?P<tag>[A-Za-z][\w.]*+)?
        (?P<attributes>(?:\s++(?:[\w:-]++(?:=(?:"[^"]*+"|'[^']*+'|{_EXPRESSION}))?|{_EXPRESSION}))*+)\s*+(?P<void>/)?>
    """,
    re.VERBOSE | re.MULTILINE,
)
_TEXT_ATTRIBUTE = re.compile(
    r"""\s(?:title|label|header|heading|caption|summary|description|question|answer|text|alt|name|path|query|body)"""
    r"""=(?:"([^"]*)"|'([^']*)')"""
)


def read_mdx(text: str, *, name: str) -> Outline:
    """Parse `text` as an outline, without its JavaScript and JSX."""
    return parse_markdown(text, name, _PARSER, _remove_jsx)


def _remove_jsx(text: str, omissions: Counter[str]) -> str:
    """Remove imports, exports, comments and tags, and keep the children and the labels of components."""

    def replace_match(match: re.Match[str]) -> str:
        if match["code"] or match["module"] or match["comment"]:
            omissions["comments"] += bool(match["comment"])
            omissions["JavaScript exports"] += (match["module"] or "").count("export ")
            return match["code"] or ""
        if not (tag := match["tag"]) and match[0] not in ("<>", "</>"):
            return match[0]
        if tag and tag[0].isupper() and (match["void"] or "{[" in match["attributes"]):
            omissions[f"the output of the component {tag}"] += 1
        labels = [double or single for double, single in _TEXT_ATTRIBUTE.findall(match["attributes"])]
        return f"{': '.join(labels)} " if labels else " " * (tag == "br")

    return _JSX.sub(replace_match, text)
