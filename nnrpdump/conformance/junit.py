"""Verdicts as JUnit XML: a test case for each scenario."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dissectors.text import printable
from nnrpdump.conformance.report import details, located
from nnrpdump.conformance.verdicts import Outcome
from nnrpdump.output.terminal import Terminal

_CLASS = "nnrpdump.conformance"


def junit(outcome: Outcome, name: str) -> bytes:
    """What is not captured is an error: CI systems show a skipped test as green."""
    root = Element("testsuites", name="nnrpdump conformance")
    suite = SubElement(root, "testsuite", name=printable(name))
    for verdict in outcome.verdicts:
        case = SubElement(suite, "testcase", classname=_CLASS, name=printable(verdict.id))
        if verdict.verdict == "pass":
            part = SubElement(case, "system-out")
        else:
            tag, message = "failure" if verdict.verdict == "fail" else "error", located(verdict.reasons[0])
            part = SubElement(case, tag, type=verdict.verdict, message=printable(message))
        part.text = "\n".join(map(printable, details(verdict, Terminal())))
    for rule, message in outcome.warnings.items():
        case = SubElement(suite, "testcase", classname=_CLASS, name=rule)
        SubElement(case, "error", type="inconclusive", message=printable(message))
    for element in (root, suite):
        element.set("tests", str(len(suite)))
        for attribute, tag in (("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"
