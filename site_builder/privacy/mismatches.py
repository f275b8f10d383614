"""A failed verification may quote a row, so a private page gives only its place."""

from loop.analysis.verification import Mismatch, Verification


def without_quotation(verification: Verification) -> Verification:
    mismatch = verification.mismatch
    if mismatch:
        field = mismatch.field.partition(".")[0]
        mismatch = Mismatch(mismatch.line, field, "it does not follow from the rest")
    return Verification(mismatch, verification.checked, verification.unchecked)
