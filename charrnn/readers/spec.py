"""What the readers are asked to do."""

from dataclasses import dataclass

from charrnn.strings import Condition


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Most of these are the values of the flags with the same names."""

    names: tuple[str, ...] = ()  # paths, globs and URLs
    members: tuple[str, ...] = ()
    format: str | None = None
    encoding: str = "utf-8"
    verbatim: bool = False
    allows_nulls: bool = False  # Otherwise a file that has null bytes counts as binary.

    records: str | None = None
    record_separator: str | None = None
    record_start: str | None = None
    chat: bool = False
    fields: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    label_field: str | None = None
    label_by: str | None = None
    strip_html: bool = False

    # A model's own way of cutting text, or its field, applies only to the files that it suits.
    cut_is_optional: bool = False
    field_is_optional: bool = False

    @property
    def reads_raw(self) -> bool:
        return self.format == "text" or self.records == "none" or self.encoding == "bytes"

    @property
    def cuts_text(self) -> bool:
        """Labels need records, so they cut any plain text."""
        return self._has_cut or bool(self.label_by and not (self.records or self.chat))

    @property
    def _has_cut(self) -> bool:
        has_marks = self.record_separator or self.record_start
        return self.records not in (None, "none") or bool(has_marks)

    @property
    def cut_flag(self) -> str | None:
        """The flag that requires plain text to cut."""
        if self.cut_is_optional or not self._has_cut:
            return None
        return next(filter(vars(self).get, ("records", "record_separator", "record_start")))

    @property
    def requires_field(self) -> bool:
        return bool(self.fields) and not self.field_is_optional

    @property
    def field_flag(self) -> str | None:
        """The flag that requires a table."""
        if self.requires_field:
            return "field"
        has_label = self.label_field and not self.field_is_optional
        return "label_field" if has_label else "where" if self.where else None
