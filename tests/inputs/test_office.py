"""Word, PowerPoint, OpenDocument and RTF."""

import tracemalloc

import pytest

from sortgate.inputs import Columns, read
from tables import zipped

TRANSITIONAL, STRICT = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
LETTER = "The window broke. " * 40


def read_one(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    [record] = read(tmp_path / name, Columns())
    return record


def links(*triples):
    listed = (f'<Relationship Id="{id}" Type="{STRICT}/{kind}" Target="{to}"/>' for id, kind, to in triples)
    return f"<Relationships>{''.join(listed)}</Relationships>"


def paragraph(text, properties=""):
    return f"<p><r><rPr>{properties}</rPr><t>{text}</t></r></p>"


def docx(body, *linked, schema=TRANSITIONAL, **parts):
    return zipped(
        {
            "_rels/.rels": links(("a", "officeDocument", "word/document.xml")),
            "word/_rels/document.xml.rels": links(*linked),
            "word/document.xml": f'<document xmlns="{schema}/main" xmlns:w="{schema}/main">{body}</document>',
            **{f"word/{name}": content for name, content in parts.items()},
        }
    )


def odt(body):
    return zipped({"content.xml": f'<body xmlns:svg="svg">{body}</body>'})


@pytest.mark.parametrize("schema", [TRANSITIONAL, STRICT])
def test_docx_is_read_in_either_form_and_despite_a_lost_picture(tmp_path, schema):
    data = docx(paragraph("Paid") + paragraph("no", "<vanish/>"), ("b", "image", "../NULL"), schema=schema)
    assert read_one(tmp_path, "a.docx", data).text == "Paid"


@pytest.mark.parametrize(
    ("part", "content", "text"),
    [
        ("a.html", "<p>Body", "Cover\nBody"),
        ("a.rtf", r"{\rtf1 Body}", "Cover\nBody"),
        ("a.docx", docx(paragraph("Body")), "Cover\nBody"),
        ("a.bin", "Body", ""),
    ],
    ids=["html", "rtf", "docx", "unknown"],
)
def test_embedded_document_is_read_or_the_whole_is_unreadable(tmp_path, part, content, text):
    data = docx(paragraph("Cover") + '<altChunk w:id="c"/>', ("c", "aFChunk", part), **{part: content})
    record = read_one(tmp_path, "a.docx", data)
    assert (record.text, bool(record.problem)) == (text, not text)


def test_docx_is_never_held_as_a_tree(tmp_path):
    data = docx(paragraph("a") * 5000)
    read_one(tmp_path, "a.docx", docx(""))
    tracemalloc.start()
    try:
        assert len(read_one(tmp_path, "a.docx", data).text.split()) == 5000
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_pptx_gives_the_slides_that_are_shown_in_their_order(tmp_path):
    order = "".join(f'<sldId r:id="{name}"/>' for name in "cab")
    parts = {
        "_rels/.rels": links(("a", "officeDocument", "ppt/presentation.xml")),
        "ppt/_rels/presentation.xml.rels": links(*((name, "slide", f"{name}.xml") for name in "abc")),
        "ppt/presentation.xml": f'<presentation xmlns:r="r">{order}</presentation>',
        **{f"ppt/{name}.xml": f'<sld show="{int(name != "b")}">{paragraph(name)}</sld>' for name in "abc"},
    }
    assert read_one(tmp_path, "a.pptx", zipped(parts)).text == "c\na"


def test_odt_gives_its_text_without_comments_and_deletions(tmp_path):
    body = (
        "<tracked-changes><p>no</p></tracked-changes><h>Claim</h><p>paid<s/>in<annotation>no</annotation></p>"
    )
    assert read_one(tmp_path, "a.odt", odt(body)).text == "Claim\npaid in"


@pytest.mark.parametrize("name", ["a.rtf", "a.doc", "a.txt"])
def test_rtf_gives_its_text_whatever_its_suffix(tmp_path, name):
    data = rb"{\rtf1\ansi\ansicpg1251{\fonttbl{\f0 Arial;}}\'e4\'e0 \u-10179?\u-8704?\par}"
    assert read_one(tmp_path, name, data).text == "да 😀"


PICTURED = {
    "a.docx": lambda n, text: docx(
        f'<extent cx="{n * 914_400}" cy="{n * 914_400}"/><blip/>{paragraph(text)}'
    ),
    "old.docx": lambda n, text: docx(
        f'<shape style="width:{n * 72}pt;height:{n}in"><imagedata/></shape>{paragraph(text)}'
    ),
    "a.odt": lambda n, text: odt(
        f'<frame svg:width="{n}in" svg:height="{n}in"><image/></frame><p>{text}</p>'
    ),
    "a.rtf": lambda n, text: rf"{{\rtf1{{\pict\picwgoal{n * 1440}\pichgoal{n * 1440} 00}}{text}}}".encode(),
}


@pytest.mark.parametrize("name", PICTURED)
@pytest.mark.parametrize(
    ("inches", "text", "reason"),
    [(8, "Received 3 May", "scanned"), (1, "", "scanned"), (1, "Paid", None), (8, LETTER, None)],
    ids=["stamp", "no text", "logo", "illustration"],
)
def test_picture_with_only_a_stamp_is_a_scan(tmp_path, name, inches, text, reason):
    problem = read_one(tmp_path, name, PICTURED[name](inches, text)).problem
    assert (problem and problem.reason) == reason


@pytest.mark.parametrize(
    ("name", "named"),
    [("a.msg", "Outlook"), ("a.doc", "Word 97"), ("a.ppt", "PowerPoint 97"), ("a", "Office")],
)
def test_older_format_is_refused_by_its_name(tmp_path, name, named):
    assert named in read_one(tmp_path, name, bytes.fromhex("d0cf11e0a1b11ae1") + bytes(512)).problem.detail
