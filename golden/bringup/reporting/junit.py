"""Results as JUnit XML, which CI servers and regression managers read."""

from typing import NamedTuple
from xml.etree import ElementTree

from emu.errors import printable


class JunitCase(NamedTuple):
    name: str
    failure: str | None  # in one line
    text: str


def junit_document(suite: str, cases: list[JunitCase]) -> str:
    counts = {"tests": str(len(cases)), "failures": str(sum(bool(case.failure) for case in cases)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    parent = ElementTree.SubElement(root, "testsuite", counts, name=printable(suite))
    for name, failure, text in cases:
        case = ElementTree.SubElement(parent, "testcase", classname="wavemu", name=printable(name))
        if failure:
            details = ElementTree.SubElement(case, "failure", message=printable(failure))
        else:
            details = ElementTree.SubElement(case, "system-out")
        details.text = "\n".join(map(printable, text.split("\n")))  # XML cannot hold control characters
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"
