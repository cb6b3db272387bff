"""Building the page as a tree, so that a name from a model can only ever be text."""

from xml.etree.ElementTree import Element

Child = Element | str | None


def tag(spelling: str, *children: Child, **attributes: str) -> Element:
    """`tag("td.name.wide", "conv1", title="Conv")` is <td class="name wide" title="Conv">."""
    name, *classes = spelling.split(".")
    element = Element(name, {key.replace("_", "-"): value for key, value in attributes.items()})
    if any(classes):
        element.set("class", " ".join(filter(None, classes)))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element
