import pytest

from loop.runlog.prompts import CopyFinder
from loop.text import words


@pytest.mark.parametrize(
    "term", ["बिजली का बिल", "மின்சார கட்டணம் தவறு", "كَتَبَ الوَلَدُ", "می\u200cخواهم بروم", "it's ok"]
)
def test_words_are_whole_in_a_spaced_script(term):
    assert words(f"({term})!") == term.split()


@pytest.mark.parametrize(
    ("term", "rest"),
    [
        ("बिजली बिल भुगतान", " नहीं हो रहा है कृपया जल्दी मदद करें"),
        ("ชำระค่าไฟฟ้า", "ไม่ได้เลยตั้งแต่เมื่อวานนี้กรุณาช่วยตรวจสอบให้ด้วย"),
        ("クレジットカード", "がとどかないのでどうすればいいかおしえてください"),
    ],
)
def test_a_short_term_is_no_copy_but_its_row_is(term, rest):
    finder = CopyFinder([term + rest], "")
    assert not finder.find(f"- billing: {term}")
    assert finder.find(f"- billing: {term}{rest}")
