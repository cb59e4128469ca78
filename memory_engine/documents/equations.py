"""Conversion of Office Math (OMML) to linear text, such as `(a+b)/2`."""

from xml.etree.ElementTree import Element

MATH_NAMESPACE = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"


def format_equation(element: Element) -> str:
    """Return the text of an OMML element."""

    def format_child(name: str) -> str:
        child = element.find(MATH_NAMESPACE + name)
        return "" if child is None else format_equation(child)

    def format_operand(name: str, prefix: str = "") -> str:
        text = format_child(name).strip()
        is_atom = len(text) == 1 or text.isdecimal()
        return text and prefix + (text if is_atom else f"({text})")

    def get_property(name: str, default: str) -> str:
        child = element.find(f"{element.tag}Pr/{MATH_NAMESPACE}{name}")
        return default if child is None else child.get(MATH_NAMESPACE + "val", default)

    def join_children(name: str, separator: str) -> str:
        return separator.join(map(format_equation, element.findall(MATH_NAMESPACE + name)))

    match element.tag.removeprefix(MATH_NAMESPACE):
        case "t":
            return element.text or ""
        case "f":
            operator = " choose " if get_property("type", "") == "noBar" else "/"
            return f"({format_operand('num')}{operator}{format_operand('den')})"
        case "sSup" | "sSub" | "sSubSup":
            return format_child("e") + format_operand("sub", "_") + format_operand("sup", "^") + " "
        case "sPre":
            return format_operand("sub", "_") + format_operand("sup", "^") + " " + format_child("e")
        case "limLow":
            return format_child("e") + format_operand("lim", "_")
        case "limUpp":
            return format_child("e") + format_operand("lim", "^")
        case "nary":
            limits = format_operand("sub", "_") + format_operand("sup", "^")
            return f"{get_property('chr', '∫')}{limits} {format_child('e')}"
        case "rad":
            return f"{format_operand('deg', '^')}√({format_child('e')})"
        case "d":
            return (
                get_property("begChr", "(")
                + join_children("e", get_property("sepChr", "|"))
                + get_property("endChr", ")")
            )
        case "func":
            return f" {format_child('fName')} {format_child('e')}"
        case "acc":
            return format_child("e") + get_property("chr", "\u0302")
        case "m":
            return f"[{join_children('mr', '; ')}]"
        case "mr":
            return join_children("e", ", ")
        case "eqArr":
            return join_children("e", "; ")
    return "".join(map(format_equation, element))
