from email.message import EmailMessage

import pytest

from sortgate.inputs import Columns, limits, read

LETTER = "Your claim for the broken window is settled, and the money follows on Friday."


def mails(tmp_path, data, name="a.eml", encoding=None):
    (tmp_path / name).write_bytes(data)
    return list(read(tmp_path / name, Columns(encoding=encoding)))


def declaring(charset, body):
    return f"Content-Type: text/plain; charset={charset}\n\n".encode() + body


@pytest.mark.parametrize(
    ("plain", "html"),
    [("View it at https://a.example/1", f"<p>{LETTER}"), (LETTER, "<img src=a>"), (LETTER, f"<b>{LETTER}")],
)
def test_stub_hides_neither_form_of_the_body(tmp_path, plain, html):
    mail = EmailMessage()
    mail.set_content(plain)
    mail.add_alternative(html, subtype="html")
    assert [r.text.strip() for r in mails(tmp_path, mail.as_bytes())] == [LETTER]


def test_attachments_are_named_in_the_note_and_never_in_the_text(tmp_path):
    mail, forwarded = EmailMessage(), EmailMessage()
    forwarded["Subject"] = "Earlier"
    mail.set_content(LETTER)
    mail.add_attachment("secret", filename="façade.txt")
    mail.add_attachment(b"x", "image", "png", disposition="inline")
    mail.add_attachment(forwarded)
    [record] = mails(tmp_path, mail.as_bytes())
    assert record.text.strip() == LETTER
    assert record.note == "Attachments were not read: façade.txt, one of type image/png, Earlier."


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("ISO-8859-1", "cp1252", "“€5”"),
        ("windows-874", "cp874", "น้ำ"),
        ("gb2312", "gbk", "镕"),
        ("ks_c_5601-1987", "cp949", "똠"),
        ("iso-8859-8-i", "iso8859-8", "מים"),
    ],
)
def test_charset_means_what_it_does_on_the_web(tmp_path, label, codec, text):
    subject = f"Subject: =?{label}?q?{''.join(f'={byte:02X}' for byte in text.encode(codec))}?=\n"
    [record] = mails(tmp_path, subject.encode() + declaring(label, text.encode(codec)))
    assert record.text == f"{text}\n{text}"


def test_mail_that_claims_ascii_is_read_as_one_that_declares_nothing(tmp_path):
    assert mails(tmp_path, declaring("us-ascii", "façade".encode()))[0].text == "façade"
    windows = declaring("us-ascii", "façade".encode("cp1252"))
    assert "mail declares the charset us-ascii" in mails(tmp_path, windows)[0].problem.detail
    assert mails(tmp_path, windows, encoding="windows-1252")[0].text == "façade"


@pytest.mark.parametrize("charset", ["utf-8", "klingon"])
def test_wrong_charset_is_named(tmp_path, charset):
    assert charset in mails(tmp_path, declaring(charset, b"\xe7a"))[0].problem.detail


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.mbox", "From a@b.example Mon Jan  1 09:00:00 2024"),
        ("a.mbox", "From a@b.example"),
        ("a.mbox", "From "),
        ("Inbox", "From - Mon Jan 01 09:00:00 2024"),
    ],
)
def test_mailbox_gives_a_record_for_each_mail(tmp_path, name, start):
    box = "".join(f"{start}\nSubject: {n}\n\nFrom now on\nNote: a\n>From here\n\n" for n in range(3))
    assert [(r.id[-2:], r.text.strip()) for r in mails(tmp_path, box.encode(), name)] == [
        (f":{n + 1}", f"{n}\nFrom now on\nNote: a\nFrom here") for n in range(3)
    ]


@pytest.mark.parametrize("limit", ["BYTES", "LINES", "PARTS", "HEADER_CHARS"])
def test_mail_over_a_limit_is_oversized(tmp_path, monkeypatch, limit):
    mail = EmailMessage()
    mail.add_attachment("a")
    monkeypatch.setattr(limits, f"MAX_MAIL_{limit}", 1)
    assert mails(tmp_path, mail.as_bytes())[0].problem.reason == "oversized"
