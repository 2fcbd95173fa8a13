import io
from email.message import EmailMessage

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from sortgate.inputs import Columns, limits, read

PICTURE = b"BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
WORDS = b"BT /F1 12 Tf (Claim paid) Tj ET"


def read_one(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    [record] = read(tmp_path / name, Columns(title="title"))
    return record


def pdf(*pages, password=None):
    writer, out = PdfWriter(), io.BytesIO()
    for content in pages:
        page, stream = writer.add_blank_page(200, 200), StreamObject()
        font = {
            NameObject("/Subtype"): NameObject("/Type1"),
            NameObject("/BaseFont"): NameObject("/Helvetica"),
        }
        page["/Resources"][NameObject("/Font")] = DictionaryObject(
            {NameObject("/F1"): DictionaryObject(font)}
        )
        stream.set_data(content)
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(out)
    return out.getvalue()


def saved(document):
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.txt", "a.md", "LICENSE", "mit.RULE"])
def test_text_file_is_passed_on_verbatim_without_its_name(tmp_path, name):
    record = read_one(tmp_path, name, "\ufeff Zoë\r\n".encode())
    assert (record.id, record.filename) == (str(tmp_path / name), name)
    assert (record.text, record.title, record.problem) == (" Zoë\r\n", "", None)


def test_html_gives_what_a_reader_sees(tmp_path):
    page = (
        '<meta charset="windows-1252"><title>a.htm</title><style>p {}</style><script>go()</script><!-- x -->'
        "<h1>Café</h1><p><b>W</b>ater &amp; fire<br>paid</p><table><td>1</td><td>2</td></table>"
    )
    assert read_one(tmp_path, "a.HTM", page.encode("cp1252")).text == "Café\nWater & fire\npaid\n1\n2"


@pytest.mark.parametrize(
    ("page", "words"),
    [("", 0), ("<p><font>word" * 5000, 5000), ("<?xml version='1.0'?><body>in</body></html> after", 2)],
    ids=["empty", "unclosed tags", "text after the end"],
)
def test_sloppy_html_loses_no_text(tmp_path, page, words):
    record = read_one(tmp_path, "a.html", page.encode())
    assert (len(record.text.split()), record.problem) == (words, None)


@pytest.mark.parametrize("plain", ["Café paid", " "])
def test_email_gives_its_subject_and_one_body(tmp_path, plain):
    message = EmailMessage()
    message["Subject"] = "Zoë's claim"
    message.set_content(plain, charset="latin-1")
    message.add_alternative("<p>Café paid</p>", subtype="html")
    message.add_attachment("attached", filename="invoice.txt")
    assert read_one(tmp_path, "a.eml", message.as_bytes()).text.strip() == "Zoë's claim\nCafé paid"


def test_docx_gives_tables_insertions_and_headers(tmp_path):
    document = docx.Document()
    paragraph = document.add_paragraph("Claim\t")._element
    paragraph.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>denied</w:delText></w:r></w:del>"))
    paragraph.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>paid</w:t></w:r></w:ins>"))
    document.add_table(1, 1).cell(0, 0).text = "cell"
    document.add_paragraph("Regards")
    document.sections[0].header.paragraphs[0].text = "Acme"
    assert read_one(tmp_path, "a.docx", saved(document)).text == "Claim\tpaid\ncell\nRegards\nAcme"


@pytest.mark.parametrize("password", [None, ""])
def test_pdf_that_opens_without_a_password_gives_every_page(tmp_path, password):
    assert read_one(tmp_path, "a.pdf", pdf(WORDS, WORDS, password=password)).text == "Claim paid\nClaim paid"


def lines(count, height, mode=0):
    return b"BT /F1 2 Tf %d Tr 9 %d Td %s ET" % (mode, height, b"(The claim is paid in full. ) Tj " * count)


FULL_PAGE = b"q 200 0 0 200 0 0 cm " + PICTURE + b" "


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (FULL_PAGE + lines(2, 100), "scanned"),
        (FULL_PAGE + lines(30, 5), "scanned"),
        (FULL_PAGE + lines(2, 100, mode=3), None),
        (FULL_PAGE + lines(30, 100), None),
        (b"q 20 0 0 20 0 0 cm " + PICTURE + b" " + lines(1, 100), None),
    ],
    ids=["stamp", "long footer", "OCR", "letterhead", "logo"],
)
def test_pdf_is_a_scan_if_its_only_text_is_a_stamp_or_a_footer(tmp_path, page, reason):
    problem = read_one(tmp_path, "a.pdf", pdf(page, page)).problem
    assert (problem and problem.reason) == reason


def test_a_few_scanned_pages_are_named(tmp_path):
    record = read_one(tmp_path, "a.pdf", pdf(WORDS, FULL_PAGE, WORDS))
    assert (record.problem, record.note) == (None, "Scanned pages were not read: 2.")


BAD = {
    "photo.png": (b"\x89PNG\r\n", "unreadable"),
    "zeros": (b"ab\0\0", "unreadable"),
    "latin.txt": ("café".encode("cp1252"), "unreadable"),
    "cut.pdf": (pdf(WORDS)[:100], "unreadable"),
    "cut.docx": (b"PK\x03\x04", "unreadable"),
    "locked.pdf": (pdf(WORDS, password="secret"), "encrypted"),
    "locked.docx": (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(512), "encrypted"),
    "locked.eml": (b"Content-Type: application/pkcs7-mime\n\nMIAG", "encrypted"),
    "scan.pdf": (pdf(PICTURE), "scanned"),
    "scan-with-cover.pdf": (pdf(WORDS, PICTURE, PICTURE), "scanned"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_document_is_a_record_with_its_reason(tmp_path, name):
    data, reason = BAD[name]
    record = read_one(tmp_path, name, data)
    assert (record.problem.reason, record.text, record.filename) == (reason, "", name)


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("MAX_DOCUMENT_BYTES", "a.txt"),
        ("MAX_TEXT_CHARS", "a.txt"),
        ("MAX_PDF_PAGES", "a.pdf"),
        ("MAX_PDF_OBJECTS", "a.pdf"),
        ("MAX_PDF_STREAM_BYTES", "a.pdf"),
        ("MAX_PDF_UNPACKED_BYTES", "a.pdf"),
        ("MAX_HTML_BYTES", "a.html"),
        ("MAX_HTML_DEPTH", "a.html"),
        ("MAX_HTML_TAGS", "a.html"),
        ("MAX_RTF_BYTES", "a.rtf"),
        ("MAX_RTF_GROUPS", "a.rtf"),
        ("MAX_DOCX_UNPACKED_BYTES", "a.docx"),
    ],
)
def test_document_over_a_limit_is_oversized(tmp_path, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 1)
    data = (
        saved(docx.Document()) if name == "a.docx" else pdf(WORDS, WORDS) if name == "a.pdf" else b"<p>{{<p>"
    )
    assert read_one(tmp_path, name, data).problem.reason == "oversized"
