"""Mailboxes and chats give records."""

import mailbox
from contextlib import closing
from email.message import EmailMessage

import pytest
from helpers import corpus_of, records_of, text_of, write


def test_a_mailbox():
    mails = [EmailMessage() for _ in range(4)]
    mails[0].set_content("Café\nFrom here on", charset="latin-1", cte="quoted-printable")
    mails[1].set_content("plain\nFrom me", cte="7bit")
    mails[1].add_alternative("<p>rich</p>", subtype="html")
    mails[1].add_attachment("attached", filename="a.txt")
    mails[2].set_content("<p>only &amp; rich</p>", subtype="html", cte="base64")
    mails[3].add_attachment(b"\0", "image", "png")
    with closing(mailbox.mbox("t.mbox")) as box:
        for mail in mails:
            mail["Subject"], mail["From"] = "Thé", "a@example.com"
            box.add(mail)
    assert records_of("t.mbox") == ["Café\nFrom here on", "plain\nFrom me", "only & rich"]
    assert records_of("t.mbox", field="subject") == ["Thé"] * 4
    assert corpus_of("t.mbox", label_field="from").tokenizer.labels == ("a@example.com",)


@pytest.mark.parametrize(
    ("opening", "missing"),
    [
        ("3/1/24, 9:01\u202fAM - ", "<Media omitted>"),
        ("01.03.24, 21:01 - ", "<Medien ausgeschlossen>"),
        ("01/03/2024 21:01 - ", "IMG-1.jpg (file attached)"),
        ("1/3/24, 9:01 p. m. - ", "This message was deleted"),
        ("[01/03/2024, 21:01:05] ", "\u200eimage omitted"),
        ("\u200e[3/1/24, 9:01:05 PM] ", "\u200e<attached: 1.jpg>"),
    ],
)
def test_a_whatsapp_chat(opening, missing):
    lines = ['Ann named it "a: b"', "Ann: at 7: sharp", f"Bo: {missing}", "Bo: one\n\ntwo"]
    path = write("choir.txt", content := "".join(f"{opening}{line}\n" for line in lines))
    assert records_of(path) == ["at 7: sharp", "one\n\ntwo"]
    assert corpus_of(path, label_field="sender").tokenizer.labels == ("Ann", "Bo")
    assert text_of(path, format="text") == content
    assert len(records_of(path, records="line")) == 5


@pytest.mark.parametrize("line", ["[2024-03-01 12:00:00] db: up\n", "01/03/24 12:00 - INFO: up\n"])
def test_a_log_is_no_chat(line):
    assert text_of(write("t.txt", line)) == line
    assert records_of("t.txt", format="whatsapp") == ["up"]
