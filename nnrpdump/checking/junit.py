"""A report as JUnit XML: a test case for each rule, so that a CI system can follow each from run to run."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dissectors.findings import RULES
from dissectors.text import printable
from nnrpdump.checking.report import Group, Report, is_hang, is_inconclusive
from nnrpdump.checking.text import case
from nnrpdump.output.terminal import Terminal


def junit(report: Report, name: str, no_frames: str | None) -> bytes:
    """What fails the check is a failure, and what leaves it inconclusive an error, so the file agrees with the exit."""
    root = Element("testsuites", name="nnrpdump check")
    suite = SubElement(root, "testsuite", name=printable(name))
    readable = SubElement(suite, "testcase", classname="nnrpdump", name="has NNRP frames")
    if no_frames:
        SubElement(readable, "error", type="inconclusive", message=printable(no_frames))
    if report.masked_hangs:
        hung = SubElement(suite, "testcase", classname="nnrpdump", name="has no hang behind an ignored error")
        SubElement(hung, "error", type="inconclusive", message="a request was never answered after an ignored error")
    groups = report.groups
    for rule in sorted(report.rules):
        testcase = SubElement(suite, "testcase", classname=f"nnrpdump.{rule.partition('.')[0]}", name=rule)
        if broken := [group for group in groups if group.rule == rule]:
            _add_outcome(testcase, report, broken)
    for element in (root, suite):
        element.set("tests", str(len(suite)))
        for attribute, tag in (("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _add_outcome(testcase: Element, report: Report, groups: list[Group]) -> None:
    gravest = groups[0].finding
    if report.fails(gravest):
        outcome = SubElement(testcase, "failure", type=gravest.severity, message=printable(gravest.message))
    elif is_inconclusive(gravest) or is_hang(gravest):
        outcome = SubElement(testcase, "error", type="inconclusive", message=printable(gravest.message))
    else:
        outcome = SubElement(testcase, "system-out")
    lines = [line for group in groups for line in case(group, Terminal())]
    # XML cannot hold most control characters at all, not even escaped.
    outcome.text = "\n".join(map(printable, [*lines, RULES[gravest.rule].explanation]))
