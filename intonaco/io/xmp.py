"""Edits an XMP packet by namespace, whatever prefixes and text encoding it uses."""

import json
from xml.dom import Node, minidom
from xml.sax.saxutils import escape

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "intonaco": "urn:intonaco:xmp:1/",
}
EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()
PACKET_HEADER, PACKET_TRAILER = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>', '<?xpacket end="w"?>'


class XmpPacket:
    def __init__(self, data: bytes | None) -> None:
        """Raise ValueError or ExpatError if `data` is not XMP."""
        data = data or EMPTY_PACKET
        text = data.decode(json.detect_encoding(data), "surrogateescape")  # UTF-8, UTF-16 or UTF-32, as in JSON.
        self.document = minidom.parseString(text[text.index("<") : text.rindex(">") + 1])
        self.root, *_ = self.document.getElementsByTagNameNS(NAMESPACES["rdf"], "RDF")

    def list_properties(self) -> list[minidom.Attr | minidom.Element]:
        descriptions = [node for node in self.root.childNodes if isinstance(node, minidom.Element)]
        nodes = [node for parent in descriptions for node in (*parent.attributes.values(), *parent.childNodes)]
        return [
            node
            for node in nodes
            if isinstance(node, minidom.Attr | minidom.Element)
            and node.namespaceURI not in (NAMESPACES["rdf"], "http://www.w3.org/2000/xmlns/")
        ]

    def find_properties(self, name: str) -> list[minidom.Attr | minidom.Element]:
        prefix, _, local_name = name.partition(":")
        key = (NAMESPACES[prefix], local_name)
        return [node for node in self.list_properties() if (node.namespaceURI, node.localName) == key]

    def remove_property(self, name: str) -> None:
        for node in self.find_properties(name):
            remove_node(node)

    def set_property(self, name: str, values: list[str], container: str | None = None) -> None:
        """`container` is Bag, Seq, Alt, or None for a single value."""
        texts = [escape("".join(c if c.isprintable() or c == "\n" else " " for c in value)) for value in values]
        language = ' xml:lang="x-default"' if container == "Alt" else ""
        items = "".join(f"<rdf:li{language}>{text}</rdf:li>" for text in texts)
        content = f"<rdf:{container}>{items}</rdf:{container}>" if container else texts[0]
        declarations = " ".join(f'xmlns:{prefix}="{NAMESPACES[prefix]}"' for prefix in ("rdf", name.partition(":")[0]))
        source = f'<rdf:Description {declarations} rdf:about=""><{name}>{content}</{name}></rdf:Description>'
        [element] = minidom.parseString(source).getElementsByTagName("rdf:Description")
        if list(map(format_node, self.find_properties(name))) != [child.toxml() for child in element.childNodes]:
            self.remove_property(name)
            self.root.appendChild(element)

    def merge_packet(self, other: "XmpPacket") -> None:
        for node in [node for node in other.root.childNodes if isinstance(node, minidom.Element)]:
            for ancestor in (other.root, other.document.documentElement):
                for key, value in ancestor.attributes.items() if ancestor else ():
                    if key.startswith("xmlns:") and not node.hasAttribute(key):
                        node.setAttribute(key, value)
            self.root.appendChild(node)

    def split_packet(self, max_length: int) -> "XmpPacket":
        """Move the longest properties to a new packet, until this one is at most `max_length` bytes long."""
        extension, length = XmpPacket(self.encode_packet()), len(self.encode_packet())
        pairs = zip(self.list_properties(), extension.list_properties(), strict=True)
        for node, duplicate in sorted(pairs, key=lambda pair: -len(format_node(pair[0]))):
            remove_node(node if length > max_length else duplicate)
            length -= len(format_node(node).encode())
        return extension

    def encode_packet(self, has_wrapper: bool = True) -> bytes:
        [element] = [node for node in self.document.childNodes if node.nodeType == Node.ELEMENT_NODE]
        return (f"{PACKET_HEADER}{element.toxml()}{PACKET_TRAILER}" if has_wrapper else element.toxml()).encode()


def format_node(node: minidom.Attr | minidom.Element) -> str:
    return node.value if isinstance(node, minidom.Attr) else node.toxml()


def remove_node(node: minidom.Attr | minidom.Element) -> None:
    if isinstance(node, minidom.Attr) and node.ownerElement:
        node.ownerElement.removeAttributeNode(node)
    elif isinstance(node, minidom.Element) and node.parentNode:
        node.parentNode.removeChild(node)
