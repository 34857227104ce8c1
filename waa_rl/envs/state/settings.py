"""A settings file as keys: INI and GTK's keyfile, JSON, Xfce's XML, LibreOffice's registry, Chromium's bookmarks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element

from waa_rl.envs.state.bounded import DAMAGED, MAX_ELEMENTS, Parts, Unreadable, decoded, parse_xml

OOR = "{http://openoffice.org/2001/registry}"

_MAX_KEY_LENGTH = 2000
_GLIB_TYPE = re.compile(r"^(u?int(16|32|64)|byte|@[a-z]+) ")

Pairs = Iterator[tuple[str, str]]


def plain_setting(value: str) -> str:
    """The value without its quotes, and without the type that GLib writes before some values."""
    return _GLIB_TYPE.sub("", value.strip()).strip("'\"")


def read_settings(data: bytes) -> Parts:
    text = decoded(data).lstrip()
    if text.startswith("{"):
        content = json.loads(text)
        is_bookmarks = "checksum" in content and isinstance(content.get("roots"), dict)
        pairs = _bookmarks(content["roots"]) if is_bookmarks else _json(content, "")
    elif text.startswith("<"):
        root = parse_xml(data)
        pairs = _libreoffice(root) if root.tag == f"{OOR}items" else _xfce(root, "")
    else:
        pairs = _ini(text)
    return dict(islice(pairs, MAX_ELEMENTS))


def are_settings(path: str, data: bytes) -> bool:
    """Whether this is a hidden file all of which `read_settings` can read."""
    if not path.startswith((".", "~/AppData/")):
        return False
    try:
        text = decoded(data, "strict").strip()
        if text.startswith("<"):
            return parse_xml(data).tag in ("channel", f"{OOR}items")
        lines = (line.strip() for line in text.split("\n"))
        is_ini = all("=" in line or line[:1] in ("", "[", "#", ";") for line in lines)
        return (is_ini or text.startswith("{")) and bool(read_settings(data))
    except DAMAGED:
        return False


def _joined(prefix: str, name: str) -> str:
    if len(prefix) > _MAX_KEY_LENGTH:  # It would be copied for every key below it.
        raise Unreadable("it has a key that is too long")
    return f"{prefix}/{name}" if prefix else name


def _json(content: dict[str, Any], prefix: str) -> Pairs:
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _json(value, _joined(prefix, name))
        elif value is not None:
            yield _joined(prefix, name), value if isinstance(value, str) else json.dumps(value)


def _bookmarks(roots: dict[str, Any]) -> Pairs:
    """Each bookmark's address is a key, and its name the value. The names of several for one address are joined."""
    names: dict[str, list[str]] = {}
    folders = list(roots.values())
    for folder in folders:
        if not isinstance(folder, dict):
            continue
        for entry in folder.get("children", []):
            if isinstance(entry, dict):
                names.setdefault(str(entry.get("url", "folders")).strip("/"), []).append(str(entry.get("name")))
                folders.append(entry)
    return ((address, ", ".join(found)) for address, found in names.items())


def _xfce(holder: Element, prefix: str) -> Pairs:
    for child in holder:
        if "name" in child.attrib:
            key = _joined(prefix, child.attrib["name"])
            if child.get("type") == "array":
                yield key, ",".join(item.get("value", "") for item in child)
            elif "value" in child.attrib:
                yield key, child.attrib["value"]
            yield from _xfce(child, key)


def _libreoffice(root: Element) -> Pairs:
    for item in root:
        yield from registry_values(item, item.get(f"{OOR}path", "").strip("/"))


def registry_values(holder: Element, prefix: str) -> Pairs:
    """The values below an element of LibreOffice's registry, whether of a profile or of the installed defaults."""
    for child in holder:
        key = _joined(prefix, child.get(f"{OOR}name", ""))
        if child.tag != "prop":
            yield from registry_values(child, key)
            continue
        value = ",".join(text for element in child.findall("value")[:1] for text in element.itertext())
        if value:
            yield key, value


def _ini(text: str) -> Pairs:
    section = ""
    for line in text.split("\n"):  # configparser takes quadratic time on some lines.
        name, equals, value = (part.strip() for part in line.partition("="))
        if name.startswith("[") and name.endswith("]") and not equals:
            section = name[1:-1]
        elif name and not name.startswith(("#", ";")):
            yield _joined(section, name), plain_setting(value)
