"""The text of a PDF, page by page."""

import unicodedata
from collections.abc import Iterator

import pypdf

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import mend_halves
from charrnn.sources.source import Source

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def read(source: Source, options: DataOptions) -> Iterator[str]:
    with source.on_disk() as path, path.open("rb") as file:
        try:
            pages, blank = pypdf.PdfReader(file).pages, 0
            for page in pages:
                text = mend_halves(page.extract_text()).translate(_LIGATURES).strip()
                blank += not text
                yield text and text + "\n"
        except pypdf.errors.FileNotDecryptedError as error:
            raise CharRNNError(f"{source.name} has a password. Save a copy without it.") from error
        except pypdf.errors.DependencyError as error:
            if "cryptography" not in str(error):
                raise
            raise ModuleNotFoundError(name="cryptography") from error
        advice = "Pictures of text, such as scans, need text recognition (OCR) first."
        if blank == len(pages):
            raise CharRNNError(f"{source.name} has no text. {advice}")
        if blank:
            source.note(f"there is no text on {blank:,} of its {len(pages):,} pages. {advice}")
