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
def test_a_log_is_not_a_chat(line):
    assert text_of(write("t.txt", line)) == line
    assert records_of("t.txt", format="whatsapp") == ["up"]


def dated(*entries):
    return "".join(f"12/03/2021, 10:{n:02} - {entry}\n" for n, entry in enumerate(entries))


@pytest.mark.parametrize("name", ["t.txt", "chateau.txt", "chat.txt", "whatsapp ideas.txt"])
def test_a_diary_is_not_a_chat(name):
    diary = dated("Woke late", "To do: buy string", "Ann left", "Rain again")
    assert text_of(write(name, diary)) == diary


@pytest.mark.parametrize(
    "diary", [dated("To do: a", "Mood: b"), dated("Woke late", "To do: a", "Mood: b", "To do: c")]
)
def test_a_diary_with_headings_is_not_a_chat(diary):
    assert text_of(write("t.txt", diary)) == diary


def test_an_entry_with_no_sender_is_kept_unless_the_file_is_known_to_be_an_export():
    path = write("t.txt", dated(*["Ann: a", "Bo: b"] * 29, "Bo left", "Woke late"))
    assert records_of(path)[-2:] == ["b", "Woke late"]
    assert records_of(path, format="whatsapp")[-2:] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "notices"),
    [
        ("t.txt", ["Messages and calls are end-to-end encrypted.", "Your code changed", "Cy left"]),
        ("t.txt", ["Nachrichten und Anrufe sind Ende-zu-Ende-verschlüsselt."]),
        ("t.txt", ['Ann created group "Choir"', "Ann added you", "Ann added Bo"]),
        ("Czat WhatsApp z Ann.txt", ["Wiadomości są szyfrowane."]),
        ("t.txt", ["Choir: \u200eMessages and calls are end-to-end encrypted."]),
    ],
)
def test_an_export_loses_only_its_system_messages(name, notices):
    chat = dated(*notices, "Ann: a", 'Bo "Bass" Lee: b') + "\ufeff" + dated("Ann: c", "Ann: d")
    assert records_of(write(name, chat)) == ["a", "b", "c", "d"]


def mbox(*mails, name="t.mbox"):
    """Each mail is its headers, an empty line and its body, with one character for each byte."""
    start = "From a@example.com Mon Jan  1 10:00:00 2024\nTo: b@example.com\n"
    return write(name, "".join(f"{start}{mail}\n\n" for mail in mails).encode("latin-1"))


@pytest.mark.parametrize(
    "header",
    [
        "X-Gmail-Labels: Spam,Unread",
        "X-Gmail-Labels: Opened,\n Trash",
        "X-Gmail-Labels: =?UTF-8?Q?Ge=C3=B6ffnet,Papierkorb?=",
        "X-Status: AD",
        "X-Mozilla-Status: 0009",
        "X-Mozilla-Status2: 00200000",
        "X-Keywords: $Junk",
        "X-Spam-Flag: YES",
    ],
)
def test_spam_and_trash_are_skipped(header):
    kept = 'X-Gmail-Labels: Inbox,"Eggs, Spam",Spam recipes\nX-Spam-Flag: YES\n\na'
    path = mbox(kept, f"{header}\n\ncaf\xe9", "X-Mozilla-Status: 0001\nX-Keywords: NonJunk\n\nb")
    assert records_of(path) == ["a", "b"]


def test_spam_and_trash_folders_are_read_only_when_they_are_named():
    for name in "Inbox", "Trash", "Junk.mbox/mbox":
        mbox(f"\n{name}", name=f"mail/{name}")
    assert records_of("mail") == ["Inbox"]
    assert records_of("mail/Trash") == ["Trash"]


WROTE = "On Mon, 1 Jan 2024 at 10:15, Ann Lee <a@example.com> wrote:"
ESCAPED = WROTE.replace("<", "&lt;")
OUTLOOK = "From: Ann Lee\nSent: Monday\nTo: Bo\nSubject: Tea\n\ntheirs"
HTML = "Content-Type: text/html\n"


@pytest.mark.parametrize(
    "mail",
    [
        f"\none\ntwo\n\n{WROTE}\n\n> theirs\n>\n>> older",
        f"\none\n{WROTE.replace(' wrote', chr(10) + 'wrote')}\n> theirs\n\ntwo",
        f"\n{WROTE}\n>theirs\none\n> more\ntwo".replace("\n", "\r\n"),
        "\none\nAm 01.01.24 um 10:15 schrieb Ann Lee:\n> theirs\ntwo",
        "\nAnn Lee writes:\n\n> theirs\n\none\ntwo",
        f"Subject: Re: Tea\n\none\ntwo\n\n{WROTE}\n\ntheirs",
        f"\none\ntwo\n\n-----Original Message-----\n{OUTLOOK}",
        f"\none\ntwo\n\n{'_' * 32}\n{OUTLOOK}",
        f"\none\ntwo\n\n---------- Forwarded message ---------\n{OUTLOOK}",
        f'{HTML}\none<div class="gmail_quote"><div class="gmail_attr">{ESCAPED}<br></div>'
        '<blockquote class="gmail_quote">a<blockquote>b</blockquote>c</blockquote>two</div>',
        f'{HTML}\none<br><blockquote type="cite">{ESCAPED}<br>theirs</blockquote>two',
        f"{HTML}\n<p>one<p>{ESCAPED}<blockquote>theirs</blockquote><blockquote>two</blockquote>",
        f'{HTML}\none<br>two<hr><div id="divRplyFwdMsg">Od: Ann</div><div>theirs</div>',
        f"{HTML}\n<p>one<p>two<p>{OUTLOOK.replace(chr(10), '<br>')}",
        f'{HTML}\none<br>two<div class="yahoo_quoted"><div>{ESCAPED}</div>theirs</div>',
    ],
)
def test_quoted_replies_are_left_out(mail):
    assert records_of(mbox(mail))[0].split() == ["one", "two"]


@pytest.mark.parametrize(
    "text",
    [
        "Try this:\n>>> 1 + 1\n2",
        "On 1 May at 10:15 I sat down and wrote:\nA poem.",
        "From: the quay\nTo: the island\nDate: 1 May",
    ],
)
def test_text_that_only_resembles_a_quotation_is_kept(text):
    assert records_of(mbox(f"\n{text}")) == [text]


def test_the_sender_s_line_above_a_quotation_is_kept():
    assert records_of(mbox("\nHere is what you wrote:\n> theirs")) == ["Here is what you wrote:"]


@pytest.mark.parametrize("charset", ["", "; charset=us-ascii", "; charset=unknown-8bit"])
def test_a_mail_with_an_undeclared_encoding_is_refused(refused, charset):
    path = mbox("\nfine", f"Content-Type: text/plain{charset}\n\ncaf\xe9")
    assert "mail 2" in refused("prepare", "--data", path)
    assert records_of(path, encoding="cp1252") == ["fine", "café"]


def test_a_wrong_charset_is_refused_only_in_a_field_that_is_read(refused):
    path = mbox("Subject: th\xe9\n\nfine")
    assert records_of(path) == ["fine"]
    assert "'subject' field" in refused("prepare", "--data", path, "--field", "subject")
    assert records_of(path, field="subject", encoding="cp1252") == ["thé"]
    path = mbox("Subject: fine\nContent-Type: text/plain; charset=utf-8\n\ncaf\xe9")
    assert records_of(path, field="subject") == ["fine"]
    assert "'text' field" in refused("prepare", "--data", path)


@pytest.mark.parametrize(
    ("charset", "codec", "text"), [("iso-8859-1", "cp1252", "it’s"), ("gb2312", "gbk", "書")]
)
def test_a_charset_means_what_it_does_to_mail_programs(charset, codec, text):
    body = text.encode(codec).decode("latin-1")
    assert records_of(mbox(f"Content-Type: text/plain; charset={charset}\n\n{body}")) == [text]


def test_a_single_mail_is_read_like_a_mailbox():
    mail = (
        "Received: from 192.0.2.7\r\nFrom: a@example.org\r\n"
        "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n"
        "\r\ncaf=C3=A9 au l=\r\nait\r\nFrom here on\r\n"
    )
    assert records_of(write("t.eml", mail)) == ["café au lait\nFrom here on"]
    odd = mail.replace("l=", "l= ").replace("\r\n", "\r")
    assert records_of(write("u.eml", odd)) == records_of("t.eml")
    assert records_of(write("t.txt", mail), format="mbox", field="from") == ["a@example.org"]


@pytest.mark.parametrize(("parameter", "expected"), [("", "one two"), ("; DelSp=Yes", "onetwo")])
def test_flowed_lines_are_joined(parameter, expected):
    header = f"Content-Type: text/plain; format=flowed{parameter}"
    path = write("t.eml", f"{header}\n\none \ntwo\n From me\n-- \nAnn\n")
    assert records_of(path) == [f"{expected}\nFrom me\n-- \nAnn"]


def test_saved_mails_lose_their_junk_folder_and_keep_text_around_pictures():
    parts = ["text/plain\n\none", "image/png\n\nx", "text/plain\n\ntwo"]
    body = "".join(f"--b\nContent-Type: {part}\n" for part in parts)
    write("all/Inbox/Spam.eml", f"Content-Type: multipart/mixed; boundary=b\n\n{body}--b--\n")
    write("all/Junk/2.eml", "Subject: Buy\n\nnow")
    assert records_of("all") == ["one\ntwo"]
